"""Trials with many callers: overload, spoiled requests, and a server that is stopped or half killed under load."""

import json
import os
import random
import signal
import threading
import time
from collections import Counter
from contextlib import AbstractContextManager
from functools import partial

import numpy as np

from benchmarks.servers import BOXWRIGHT, RAY_ALONE, Server, serving
from benchmarks.trials.callers import Bench, Rows, connected, probing, tally, together
from benchmarks.wire_forms import NAME, OPTIONS, Form
from boxwright import BoxwrightError
from boxwright.operations import OPERATIONS
from boxwright_client import Client

_OVERLOAD_CALLERS = 64
_OVERLOAD_REQUESTS = 1000
_MIXED_CALLERS = 8
_MIXED_ROUNDS = 5
_MIXED_REQUESTS_EACH = 500
_SPLICES = (b"-", b"0", b"9" * 9, b"[", b'"', b"\xff" * 4, b"null", b"1e38")
_EXAMPLES = [
    Form(operation.path, {}, json.dumps(example).encode())
    for operation in OPERATIONS
    for example in operation.examples.values()
]


def overload_rows(bench: Bench) -> Rows:
    """Yield a table of what 64 callers see when they share 1,000 large requests."""
    yield "Form", "Responses", "Slowest health check, s", "Peak memory, MiB"
    yield _overload(bench, "Base64")
    yield _overload(bench, "Base64", "--max-requests 16")
    yield _overload(bench, "Nested lists")


def mixed_rows(bench: Bench) -> Rows:
    """Yield a table of the server's memory through 20,000 requests in every form, half of them spoiled."""

    def caller(turn: int, number: int) -> list[str]:
        dice = random.Random(turn * _MIXED_CALLERS + number)
        outcomes = []
        with connected(server) as send:
            for _ in range(_MIXED_REQUESTS_EACH):
                forms = dice.choice([list(bench.forms.values()), _EXAMPLES, _EXAMPLES])
                form = dice.choice(forms)
                if dice.random() < 0.5:
                    form = _spoil(form, dice)
                outcomes.append(bench.judge(form, send(form)))
        return outcomes

    yield "Requests", "Memory, MiB", "Responses so far"
    outcomes: Counter[str] = Counter()
    with bench.serving() as server:
        for turn in range(_MIXED_ROUNDS):
            outcomes += together(_MIXED_CALLERS, partial(caller, turn))
            yield f"{outcomes.total():,}", f"{server.mebibytes('VmRSS'):.0f}", tally(outcomes)
    assert not outcomes.keys() & {"500", "WRONG"}, outcomes


def stop_rows(bench: Bench) -> Rows:
    """Yield a table of what callers see when the server gets SIGTERM under load."""
    yield "SIGTERM: workers", "Accepted, by the log", "Callers saw", "Exit status"
    yield _stop(bench, workers=1)
    yield _stop(bench, workers=2)


def kill_rows(bench: Bench) -> Rows:
    """Yield a table of what the SDK's callers see when one of two processes is killed under load."""
    yield "Killed", "SDK callers saw", "Slowest call, s"
    yield "One of two workers", *_kill(bench, bench.serving("--workers 2"))
    yield "One of two Ray replicas", *_kill(bench, serving([*BOXWRIGHT, "serve-ray", *bench.flags], None, **RAY_ALONE))


def _overload(bench: Bench, form_name: str, flags: str = "") -> tuple[str, ...]:
    def caller(number: int) -> list[str]:
        outcomes = []
        with connected(server) as send:
            for _ in range(number, _OVERLOAD_REQUESTS, _OVERLOAD_CALLERS):
                response = send(form)
                outcomes.append(bench.judge(form, response))
                if response.status == 503:
                    time.sleep(1)  # Its Retry-After asks for this.
        return outcomes

    form = bench.forms[form_name]
    with bench.serving(flags) as server, probing(server) as checks:
        outcomes = together(_OVERLOAD_CALLERS, caller)
        peak = server.mebibytes("VmHWM")
    assert outcomes.keys() <= {"right", "503"}, outcomes
    title = f"{form_name} `{flags}`" if flags else form_name
    return title, tally(outcomes), f"{max(checks):.2f}", f"{peak:,.0f}"


def _spoil(form: Form, dice: random.Random) -> Form:
    """Most changes fall among the first bytes, where the structure is."""
    reach = dice.choice([400, 400, 2**30])
    start = dice.randrange(1, min(len(form.body), reach))
    splice = dice.choice(_SPLICES)
    end = start + dice.choice([0, len(splice), len(splice), len(form.body)])
    return form._replace(body=form.body[:start] + splice + form.body[end:], boxes=None)


def _stop(bench: Bench, workers: int) -> tuple[str, ...]:
    def caller(_: int) -> list[str]:
        outcomes = []
        with connected(server) as send:
            try:
                while True:
                    outcomes.append(bench.judge(form, send(form)))
            except OSError as error:
                return [*outcomes, "turned away" if isinstance(error, ConnectionRefusedError) else "reset"]

    form = bench.forms["Base64"]
    with bench.serving(f"--workers {workers} --drain-seconds 1") as server:
        threading.Timer(5, server.process.terminate).start()
        outcomes = together(64, caller)
        status = server.process.wait()
        accepted = server.log.read_text().count('"path": "/v1/detect"')
    assert (accepted, status) == (outcomes["right"], 0), outcomes
    return str(workers), f"{accepted:,}", tally(outcomes), str(status)


def _kill(bench: Bench, started: AbstractContextManager[Server]) -> tuple[str, ...]:
    def caller(_: int) -> list[str]:
        outcomes = []
        with Client(server.url) as client:
            while time.monotonic() < end:
                start = time.monotonic()
                try:
                    (found,) = client.detect(NAME, bench.workload.heads, None, OPTIONS)
                    outcomes.append("right" if np.array_equal(found.boxes, bench.boxes) else "WRONG")
                except BoxwrightError as error:
                    outcomes.append(error.code)
                seconds.append(time.monotonic() - start)
        return outcomes

    seconds: list[float] = []
    with started as server:
        while len(server.workers()) < 2:
            with Client(server.url) as client:
                client.info()
        end = time.monotonic() + 20
        threading.Timer(4, os.kill, (server.workers()[0], signal.SIGKILL)).start()
        outcomes = together(16, caller)
    assert outcomes.keys() == {"right"}, outcomes
    return tally(outcomes), f"{max(seconds):.2f}"
