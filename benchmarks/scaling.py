"""How time and memory grow with the batch, the candidates and the ground-truth boxes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import loss_workloads
from benchmarks.measure import milliseconds, peak_megabytes
from benchmarks.scenes import SCENES
from benchmarks.tile_races import make_tiles
from benchmarks.workloads import Workloads
from boxwright import Detector, ops
from boxwright.backends import BackendName

_FEW_BOXES = 5000
_MANY_BOXES = 50_000


def batch_rows(workloads: Workloads) -> Iterator[tuple[str, ...]]:
    """Yield a table of how `detect` grows with ten times the images, and merging with ten times the tiles."""
    yield "Batch 1 and batch 10", "ms at 1", "ms at 10", "Growth", "MB at 1", "MB at 10", "Growth"
    for name, workload, threshold in (
        ("640 px", workloads.large, 0.25),
        ("640 px", workloads.large, 0.001),
        ("SSD", workloads.ssd, 0.01),
    ):
        detect = partial(Detector(**workload.spec).detect, score_threshold=threshold, multi_label=True, clip=False)
        small, large = (partial(detect, [head.repeat(batch, axis=0) for head in workload.heads]) for batch in (1, 10))
        yield f"`detect`, {name}, threshold {threshold}", *_compare(small, large, turns=10)
    small, large = (partial(crops.merge, results, 0.5, False) for crops, results in map(make_tiles, (20, 63)))
    yield "Merging 400 tiles, and 3,969", *_compare(small, large, turns=3)


def nms_rows() -> Iterator[tuple[str, ...]]:
    """Yield a table of how `nms` grows with ten times the boxes, for each scene and each CPU back end."""
    backends: tuple[BackendName, ...] = ("native", "numpy")
    columns = (f"ms at {_FEW_BOXES:,}", f"ms at {_MANY_BOXES:,}", "Growth", "MB")
    yield "`nms`, all wanted", "Kept", *(f"`{backend}`, {column}" for backend in backends for column in columns)
    for name, make_scene in SCENES.items():
        scenes = [make_scene(np.random.default_rng(0), count) for count in (_FEW_BOXES, _MANY_BOXES)]
        cells: list[str] = []
        kept = set()
        for backend in backends:
            few, many = (
                partial(ops.nms, boxes[None], scores[None, :, None], max_detections=_MANY_BOXES, backend=backend)
                for boxes, scores in scenes
            )
            kept.add(many()[0].scores.tobytes())
            cells += (
                *_growth(*milliseconds(few, many, turns=10 if backend == "native" else 2)),
                f"{peak_megabytes(many):.1f}",
            )
        assert len(kept) == 1, "the back ends differ"
        yield name, f"{len(many()[0]):,}", *cells


def loss_rows() -> Iterator[tuple[str, ...]]:
    """Yield a table of how the losses grow with ten times the images, or ten times the ground-truth boxes."""
    yield "From batch 8 with 20 ground-truth boxes", "ms", "ms at tenfold", "Growth", "MB", "MB at tenfold", "Growth"
    cases: tuple[tuple[str, Callable[..., object], Callable[..., dict[str, Any]]], ...] = (
        ("yolo_loss", ops.yolo_loss, loss_workloads.yolo_loss),
        ("multibox_target", partial(ops.multibox_target, negative_mining_ratio=3), loss_workloads.multibox_target),
    )
    for name, operator, workload in cases:
        for what, size in (("batch", {"batch": 80}), ("ground-truth boxes", {"boxes": 200})):
            small = partial(operator, **workload())
            large = partial(operator, **workload(**size))
            yield f"`{name}`, ten times the {what}", *_compare(small, large, turns=5)


def _compare(small: Callable[[], object], large: Callable[[], object], turns: int) -> tuple[str, ...]:
    """Return the cells for two calls' times, and then for their peak memory."""
    times = milliseconds(small, large, turns=turns)
    return *_growth(*times), *_growth(peak_megabytes(small), peak_megabytes(large))


def _growth(small: float, large: float) -> tuple[str, ...]:
    return f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"
