"""64 callers share 1,000 requests."""

import time

from benchmarks.trials.callers import Bench, Rows, connected, probing, tally, together

_CALLERS, _REQUESTS = 64, 1000


def _row(bench: Bench, name: str, flags: str = "") -> tuple[str, ...]:
    def caller(number: int) -> list[str]:
        outcomes = []
        with connected(server) as send:
            for _ in range(number, _REQUESTS, _CALLERS):
                outcomes.append(outcome := bench.verdict(form, send(form)))
                time.sleep(outcome == "503")  # as its Retry-After asks
        return outcomes

    form = bench.forms[name]
    with bench.serving(flags) as server, probing(server) as checks:
        outcomes, peak = together(_CALLERS, caller), server.mebibytes("VmHWM")
    assert outcomes.keys() <= {"right", "503"}, outcomes
    return f"{name} {flags and f'`{flags}`'}".strip(), tally(outcomes), f"{max(checks):.2f}", f"{peak:,.0f}"


def rows(bench: Bench) -> Rows:
    yield "Form", "Answers", "Slowest health check, s", "Peak memory, MiB"
    yield _row(bench, "Base64")
    yield _row(bench, "Base64", "--max-requests 16")
    yield _row(bench, "Nested lists")
