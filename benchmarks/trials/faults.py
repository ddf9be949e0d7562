"""Under load, stop the server, or kill half of it."""

import os
import signal
import threading
import time
from contextlib import AbstractContextManager

import numpy as np

from benchmarks.servers import BOXWRIGHT, RAY_ALONE, Server, serving
from benchmarks.trials.callers import Bench, Rows, connected, tally, together
from benchmarks.wire_forms import NAME, OPTIONS
from boxwright import BoxwrightError
from boxwright_client import Client


def _stop(bench: Bench, workers: int) -> tuple[str, ...]:
    def caller(_: int) -> list[str]:
        outcomes = []
        with connected(server) as send:
            try:
                while True:
                    outcomes.append(bench.verdict(form, send(form)))
            except OSError as error:
                return [*outcomes, "turned away" if isinstance(error, ConnectionRefusedError) else "reset"]

    form = bench.forms["Base64"]
    with bench.serving(f"--workers {workers} --drain-seconds 1") as server:
        threading.Timer(5, server.process.terminate).start()
        outcomes, status = together(64, caller), server.process.wait()
        accepted = server.log.read_text().count('"path": "/v1/detect"')
    assert (accepted, status) == (outcomes["right"], 0), outcomes
    return str(workers), f"{accepted:,}", tally(outcomes), str(status)


def stop_rows(bench: Bench) -> Rows:
    yield "SIGTERM: workers", "Accepted, by the log", "Callers saw", "Exit status"
    yield from (_stop(bench, workers) for workers in (1, 2))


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


def kill_rows(bench: Bench) -> Rows:
    yield "Killed", "SDK callers saw", "Slowest call, s"
    yield "One of two workers", *_kill(bench, bench.serving("--workers 2"))
    yield "One of two Ray replicas", *_kill(bench, serving([*BOXWRIGHT, "serve-ray", *bench.flags], None, **RAY_ALONE))
