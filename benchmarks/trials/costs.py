"""Measure what each costly request takes, and hold it to the bounds that docs/serving.md gives."""

import json
import re
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.servers import Server
from benchmarks.trials.callers import Bench, Rows, connected, probing
from benchmarks.trials.costly import Requests, large_requests, small_requests
from benchmarks.wire_forms import Form

_SMALL = 10**6


class Cost(NamedTuple):
    outcome: str
    seconds: float
    mebibytes: float
    """Beyond the body, and what the server had before."""
    slowest_health_check: float


def measure(server: Server, form: Form) -> Cost:
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # which resets the peak
    before = server.mebibytes("VmRSS")
    with probing(server) as checks, connected(server) as send:
        start = time.perf_counter()
        (status, body), seconds = send(form), time.perf_counter() - start
    assert status in (200, 413, 422), body
    outcome = f"`{re.findall(r'max_[a-z_]+(?=[)])', json.loads(body)['error'])[0]}`" if status == 413 else str(status)
    return Cost(outcome, seconds, server.mebibytes("VmHWM") - before - len(form.body) / 2**20, max(checks))


def _rows(bench: Bench, requests: Requests, backend: str) -> Rows:
    yield "Request", "Bytes", "Status, or the limit that refused it", "Seconds", "MiB", "Slowest health check, s"
    for what, form in requests:
        with bench.serving(f"--backend {backend}") as server:  # a new one, which has no freed memory to use again
            outcome, seconds, mebibytes, check = measure(server, form)
        is_over = check > 1 or mebibytes > 1024 or (len(form.body) < _SMALL and (seconds > 2 or mebibytes > 512))
        figures = f"{seconds:.2f}", f"{max(mebibytes, 0):.0f}", f"{check:.2f}" + ", **over a bound**" * is_over
        yield what, f"{len(form.body):,}", outcome, *figures


def tables(bench: Bench, backend: str = "native") -> list[Rows]:
    return [_rows(bench, requests, backend) for requests in (small_requests(), large_requests())]
