"""Time calls to a server in another process, on loopback, and print Markdown tables."""

import asyncio
import json
import logging
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import httpx
import numpy as np

from benchmarks import workloads
from benchmarks.chart import draw_load
from benchmarks.load import Load, as_http, call_once, measure_load
from benchmarks.measure import keep_freed_memory, milliseconds
from benchmarks.races import paddle_yolo, same_boxes
from benchmarks.servers import BOXWRIGHT, serving
from benchmarks.tables import print_table, race_cells
from benchmarks.wire_forms import NAME, OPTIONS, Form, wire_forms
from benchmarks.workloads import Workload
from boxwright import Detector
from boxwright_client import Client

_CALLERS = (1, 8, 64)
_CHART = Path("build/load.png")


def _beside_paddle(workload: Workload, url: str, socket_url: str) -> Iterator[tuple[str, ...]]:
    peer, scale = paddle_yolo(workload)

    def race(name: str, client: Client, threshold: float, target: float | None = None) -> tuple[str, ...]:
        with client:
            ours = partial(client.detect, NAME, workload.heads, None, OPTIONS, score_threshold=threshold)
            same_boxes(scale, ours(), peer(threshold))
            mine, theirs = milliseconds(ours, partial(peer, threshold), turns=40)
        return name, *race_cells(mine, theirs, target)

    yield "`Client.detect`", "Boxwright, ms", "Paddle in process, ms", "Times faster", "Target"
    yield race("Threshold 0.25", Client(url), 0.25, 6)
    yield race("Threshold 0.001", Client(url), 0.001, 2)
    yield race("Threshold 0.25, on a Unix socket", Client(socket_url), 0.25)
    yield race("Threshold 0.25, `sparse=False`", Client(url, sparse=False), 0.25)
    keep_freed_memory()
    yield race("Threshold 0.25, Paddle's memory kept", Client(url), 0.25)
    yield race("Threshold 0.001, Paddle's memory kept", Client(url), 0.001)


def _bytes_sent(workload: Workload, url: str) -> Iterator[tuple[str, ...]]:
    yield "Bytes", "Sent", "In the tensors", "Times fewer", "Target"
    sent: list[httpx.Request] = []
    with Client(url, event_hooks={"request": [sent.append]}) as client:
        for threshold, target in ((0.25, 100), (0.001, None)):
            client.detect(NAME, workload.heads, None, OPTIONS, score_threshold=threshold)
            size, dense = len(sent[-1].read()), sum(head.nbytes for head in workload.heads)
            yield f"Threshold {threshold}", f"{size:,}", f"{dense:,}", *race_cells(size, dense, target)[2:]


def _beside_pydantic(form: Form, url: str, peer_url: str) -> Iterator[tuple[str, ...]]:
    yield "JSON", "Boxwright, ms", "Pydantic, ms", "Times faster", "Target"
    ours, theirs = (partial(call_once, server, as_http(form)) for server in (url, peer_url))
    assert form.boxes
    np.testing.assert_array_equal(form.boxes(ours()), form.boxes(theirs()))
    mine, peers = milliseconds(ours, theirs, turns=2)
    yield "Nested lists", *race_cells(mine, peers, 3)


def _under_load(workload: Workload, forms: dict[str, Form], url: str, peer_url: str) -> Iterator[tuple[str, ...]]:
    yield "Form", "Bytes", *(f"{what} at {count}" for count in _CALLERS for what in ("A second", "p50", "p99"))
    (wanted,) = Detector(**workload.spec).detect(workload.heads, None, OPTIONS)
    loads: dict[str, dict[int, Load]] = {}
    for name, form in {"An empty FastAPI route": Form("/empty", {}, b""), **forms}.items():
        server, request = url if form.boxes else peer_url, as_http(form)
        if form.boxes:
            np.testing.assert_array_equal(form.boxes(call_once(server, request)), wanted.boxes)
        loads[name] = {count: asyncio.run(measure_load(server, request, count)) for count in _CALLERS}
        figures = (figure for load in loads[name].values() for figure in load)
        yield name, f"{len(form.body):,}", *(f"{figure:{',.0f' if figure >= 20 else '.1f'}}" for figure in figures)
    _CHART.parent.mkdir(exist_ok=True)
    draw_load(loads, _CHART)


def main() -> None:
    workload = workloads.from_command_line(__doc__)[1].large
    logging.getLogger().setLevel(logging.WARNING)  # Paddle lowers it, and httpx would then log every call
    with tempfile.TemporaryDirectory() as folder:
        (detectors := Path(folder, "detectors.json")).write_text(json.dumps({NAME: workload.spec}))
        command = [*BOXWRIGHT, "serve", "--backend", "native", "--detectors", str(detectors)]
        command += ["--max-bytes-in-flight", str(2**32)]  # so that the largest forms queue, and are not refused
        with (
            serving(command) as server,
            serving(command, uds=Path(folder, "socket")) as sidecar,
            serving([sys.executable, "-m", "benchmarks.peer_server"]) as peer,
        ):
            print_table(_beside_paddle(workload, server.url, sidecar.url))
            print_table(_bytes_sent(workload, server.url))
            forms = wire_forms(workload)
            print_table(_beside_pydantic(forms["Nested lists"], server.url, peer.url))
            print_table(_under_load(workload, forms, server.url, peer.url))
    print(f"\nThe chart is {_CHART}.")


if __name__ == "__main__":
    main()
