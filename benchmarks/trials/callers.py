"""What the trials share: a server to try, and callers that never retry."""

import http.client
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.servers import BOXWRIGHT, Server, serving
from benchmarks.wire_forms import OPTIONS, Form, wire_forms
from benchmarks.workloads import Workload
from boxwright import Detector

Rows = Iterator[tuple[str, ...]]


class Response(NamedTuple):
    """What a server sent back."""

    status: int
    body: bytes


class Bench:
    """A workload in every form, the boxes that it should give, and the flags of a server that has its detector."""

    def __init__(self, workload: Workload, detectors: Path) -> None:
        self.workload = workload
        self.forms = wire_forms(workload)
        self.boxes = Detector(**workload.spec).detect(workload.heads, None, OPTIONS)[0].boxes
        self.flags = ["--backend", "native", "--detectors", str(detectors)]

    def serving(self, flags: str = "") -> AbstractContextManager[Server]:
        """Start a server, with any further flags, for the length of a `with` block."""
        return serving([*BOXWRIGHT, "serve", *self.flags, *flags.split()])

    def judge(self, form: Form, response: Response) -> str:
        """Return "right" or "WRONG" for a response whose boxes are known, and otherwise its status."""
        if response.status == 200 and form.boxes:
            return "right" if np.array_equal(form.boxes(response.body), self.boxes) else "WRONG"
        return str(response.status)


@contextmanager
def connected(server: Server) -> Iterator[Callable[[Form], Response]]:
    """Open one connection, and give a function that sends a request on it."""
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=120)) as connection:

        def send(form: Form) -> Response:
            connection.request("POST" if form.body else "GET", form.path, form.body or None, form.headers)
            with connection.getresponse() as response:
                return Response(response.status, response.read())

        yield send


def together(callers: int, caller: Callable[[int], list[str]]) -> Counter[str]:
    """Run so many callers at once, each given its number, and count the outcomes that they return."""
    with ThreadPoolExecutor(callers) as pool:
        return Counter(outcome for outcomes in pool.map(caller, range(callers)) for outcome in outcomes)


def tally(outcomes: Mapping[str, int]) -> str:
    """Return the counts of some outcomes as a table's cell."""
    return "; ".join(f"{name}: {count:,}" for name, count in sorted(outcomes.items()))


@contextmanager
def probing(server: Server) -> Iterator[list[float]]:
    """Check health all the while, on a new connection each time, as Kubernetes does. Give each check's seconds."""
    seconds: list[float] = []

    def probe() -> None:
        while not seconds or not done.wait(0.05):
            start = time.perf_counter()
            with connected(server) as send:
                assert send(Form("/readyz", {}, b"")).status == 200
            seconds.append(time.perf_counter() - start)

    with ThreadPoolExecutor(1) as pool:
        done = threading.Event()
        prober = pool.submit(probe)
        try:
            yield seconds
        finally:
            done.set()
        prober.result()
