"""Go past each limit, on a server that may have only 1 GiB."""

import gzip
import json
import resource
import time
from collections.abc import Iterator
from itertools import repeat
from typing import Any, cast

import numpy as np

from benchmarks.trials.callers import Bench, Rows, connected
from benchmarks.trials.costly import frame, heap
from benchmarks.wire_forms import Form

_CAP, _MIB = 2**30, 2**20


def _requests() -> Iterator[tuple[str, str, Form]]:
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
    label, logits = np.dstack([np.zeros((1, 10**5), "f2"), heap(1, 10**5)]), np.zeros((1, 2, 10**5), "f2")
    yield (
        "max_box_pairs",
        "100,000 true boxes by as many anchors",
        frame("multibox_target", anchor=heap(10**5), label=label, cls_pred=logits),
    )


def rows(bench: Bench) -> Rows:
    yield "Limit", "Request", "Seconds to the 413", "Peak memory, MiB"
    for limit, what, form in _requests():
        with bench.serving() as server, connected(server) as send:
            resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (_CAP, _CAP))
            start = time.perf_counter()
            answer, seconds = send(form), time.perf_counter() - start
            assert (answer.status, limit in json.loads(answer.body)["error"]) == (413, True), answer
            assert bench.verdict(good := bench.forms["Base64"], send(good)) == "right"
            yield f"`{limit}`", what, f"{seconds:.2f}", f"{server.mebibytes('VmHWM'):.0f}"
