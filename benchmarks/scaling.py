"""How time and memory grow with the batch, the candidates and the true boxes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import loss_workloads
from benchmarks.measure import milliseconds, peak_megabytes
from benchmarks.workloads import Workloads, scattered_boxes
from boxwright import Detector, ops

_CANDIDATES = 100_000


def batch_rows(workloads: Workloads) -> Iterator[tuple[str, ...]]:
    yield "Batch 1 and batch 10", "ms at 1", "ms at 10", "Growth", "MB at 1", "MB at 10", "Growth"
    for name, workload, threshold in (
        ("640 px", workloads.large, 0.25),
        ("640 px", workloads.large, 0.001),
        ("SSD", workloads.ssd, 0.01),
    ):
        detect = partial(Detector(**workload.spec).detect, score_threshold=threshold, multi_label=True, clip=False)
        one, ten = (partial(detect, [head.repeat(batch, axis=0) for head in workload.heads]) for batch in (1, 10))
        times, peaks = milliseconds(one, ten, turns=10), [peak_megabytes(one), peak_megabytes(ten)]
        yield f"`detect`, {name}, threshold {threshold}", *_growth(*times), *_growth(*peaks)


def _growth(one: float, ten: float) -> tuple[str, ...]:
    return f"{one:.2f}", f"{ten:.2f}", f"{ten / one:.1f}"


def nms_rows() -> Iterator[tuple[str, ...]]:
    yield f"`nms`, {_CANDIDATES:,} candidates of one class", "`max_detections`", "Kept", "ms", "MB"
    random = np.random.default_rng(0)
    scores = random.uniform(0.3, 1, (1, _CANDIDATES, 1)).astype(np.float32)
    small, large = scattered_boxes(random, _CANDIDATES, 0.004), scattered_boxes(random, _CANDIDATES, 0.4)
    for name, boxes, most in (
        ("Small and scattered", small, 300),
        ("Small and scattered", small, _CANDIDATES),
        ("Large and crowded", large, _CANDIDATES),
        ("All the same", large[:1].repeat(_CANDIDATES, axis=0), _CANDIDATES),
    ):
        nms = partial(ops.nms, boxes[None], scores, max_detections=most)
        (time,) = milliseconds(nms, turns=1)
        yield name, f"{most:,}", f"{len(nms()[0]):,}", f"{time:.0f}", f"{peak_megabytes(nms):.1f}"


def loss_rows() -> Iterator[tuple[str, ...]]:
    yield "From batch 8 with 20 true boxes", "ms", "ms at tenfold", "Growth", "MB", "MB at tenfold", "Growth"
    cases: tuple[tuple[str, Callable[..., object], Callable[..., dict[str, Any]]], ...] = (
        ("yolo_loss", ops.yolo_loss, loss_workloads.yolo_loss),
        ("multibox_target", partial(ops.multibox_target, negative_mining_ratio=3), loss_workloads.multibox_target),
    )
    for name, operator, workload in cases:
        for what, size in (("batch", {"batch": 80}), ("true boxes", {"boxes": 200})):
            one, ten = partial(operator, **workload()), partial(operator, **workload(**size))
            times, peaks = milliseconds(one, ten, turns=5), [peak_megabytes(one), peak_megabytes(ten)]
            yield f"`{name}`, ten times the {what}", *_growth(*times), *_growth(*peaks)
