"""Trials of single requests: go past each limit, and hold costly requests to the bounds that docs/serving.md gives."""

import gzip
import json
import re
import resource
import time
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from benchmarks.servers import Server
from benchmarks.trials.callers import Bench, Rows, connected, probing
from benchmarks.trials.costly import Requests, frame, heap
from benchmarks.wire_forms import Form

_MIB = 2**20
_MAX_SERVER_BYTES = 2**30
_SMALL_BODY_BYTES = 10**6


class Cost(NamedTuple):
    """What one request took of a server."""

    outcome: str
    seconds: float
    mebibytes: float
    """The memory beyond the body, and beyond what the server had before."""
    slowest_health_check: float


def limit_rows(bench: Bench) -> Rows:
    """Yield a table of how a server that may have only 1 GiB rejects a request over each limit, and then goes on."""
    yield "Limit", "Request", "Seconds to the 413", "Peak memory, MiB"
    valid_form = bench.forms["Base64"]
    for limit, title, form in _over_each_limit():
        with bench.serving() as server, connected(server) as send:
            resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (_MAX_SERVER_BYTES, _MAX_SERVER_BYTES))
            start = time.perf_counter()
            response = send(form)
            seconds = time.perf_counter() - start
            assert response.status == 413, response
            assert limit in json.loads(response.body)["error"], response
            assert bench.judge(valid_form, send(valid_form)) == "right"
            yield f"`{limit}`", title, f"{seconds:.2f}", f"{server.mebibytes('VmHWM'):.0f}"


def cost_rows(bench: Bench, requests: Requests, backend: str = "native") -> Rows:
    """Yield a table of what each request takes of a new server, which has no freed memory to use again."""
    yield "Request", "Bytes", "Status, or the limit that rejected it", "Seconds", "MiB", "Slowest health check, s"
    for title, form in requests:
        with bench.serving(f"--backend {backend}") as server:
            cost = measure(server, form)
        health = f"{cost.slowest_health_check:.2f}"
        if _is_over_a_bound(cost, len(form.body)):
            health += ", **over a bound**"
        yield title, f"{len(form.body):,}", cost.outcome, f"{cost.seconds:.2f}", f"{max(cost.mebibytes, 0):.0f}", health


def measure(server: Server, form: Form) -> Cost:
    """Send one request while checking the server's health, and return what it took."""
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # This resets the peak.
    before = server.mebibytes("VmRSS")
    with probing(server) as checks, connected(server) as send:
        start = time.perf_counter()
        status, body = send(form)
        seconds = time.perf_counter() - start
    assert status in (200, 413, 422), body
    outcome = str(status)
    if status == 413:
        limit = re.findall(r"max_[a-z_]+(?=[)])", json.loads(body)["error"])[0]
        outcome = f"`{limit}`"
    return Cost(outcome, seconds, server.mebibytes("VmHWM") - before - len(form.body) / _MIB, max(checks))


def _is_over_a_bound(cost: Cost, body_bytes: int) -> bool:
    if cost.slowest_health_check > 1:
        return True
    if body_bytes < _SMALL_BODY_BYTES:
        return cost.seconds > 2 or cost.mebibytes > 512
    return cost.mebibytes > 1024


def _over_each_limit() -> Iterator[tuple[str, str, Form]]:
    """Yield a limit's name, a request's title, and that request, which is over the limit."""
    yield "max_body_bytes", "300 MiB, declared", Form("/v1/nms", {}, bytes(300 * _MIB))
    yield "max_body_bytes", "300 MiB, chunked", Form("/v1/nms", {}, cast(bytes, repeat(bytes(_MIB), 300)))
    bomb = gzip.compress(bytes(1024 * _MIB))
    yield "max_body_bytes", "1 GiB, as 1 MB of gzip", Form("/v1/nms", {"Content-Encoding": "gzip"}, bomb)
    yield "max_json_depth", "A million `[`", Form("/v1/nms", {}, b"[" * 10**6)
    yield "max_json_values", "80 million `0`", Form("/v1/nms", {}, b'{"boxes":[' + b"0," * 80_000_000)
    yield "max_loose_values", "4 million `{}`", Form("/v1/nms", {}, b"[" + b"{}," * 4_000_000)
    yield "max_loose_bytes", "80 million `[]`", Form("/v1/nms", {}, b"[" + b"[]," * 80_000_000)
    yield "max_list_items", "2 million `classes`", frame("nms", options={"classes": [0] * 2_000_000})
    yield "max_heads", "500,000 heads", frame("inspect", heads=[[1]] * 500_000)
    yield "max_batch", "100 million empty images", frame("nms", boxes=heap(10**8, 0), scores=np.ones((10**8, 0, 1)))
    yield (
        "max_answer_values",
        "100,000 boxes by as many",
        frame("box_coder", prior_box=heap(10**5), target_box=heap(10**5)),
    )
    options: dict[str, Any] = {"multi_label": True}
    scores = np.ones((1, 500_000, 80), "f2")
    yield (
        "max_candidates",
        "40 million scores of 1",
        frame("nms", boxes=heap(1, 500_000), scores=scores, options=options),
    )
    options = {"iou_threshold": 1, "max_detections": 10**6}
    scores = np.ones((1, 10**6, 1), "f2")
    yield (
        "max_nms_pairs",
        "A million boxes in a heap, all kept",
        frame("nms", boxes=heap(1, 10**6), scores=scores, options=options),
    )
    label = np.dstack([np.zeros((1, 10**5), "f2"), heap(1, 10**5)])
    logits = np.zeros((1, 2, 10**5), "f2")
    yield (
        "max_box_pairs",
        "100,000 ground-truth boxes by as many anchors",
        frame("multibox_target", anchor=heap(10**5), label=label, cls_pred=logits),
    )
