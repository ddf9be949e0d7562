"""How time and memory grow with the batch, the candidates, the threads and the true boxes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from benchmarks import loss_workloads
from benchmarks.measure import milliseconds, peak_megabytes
from benchmarks.scenes import SCENES
from benchmarks.workloads import Workloads
from boxwright import Detector, ops
from boxwright.backends.startup import BackendName

_FEW_BOXES, _MANY_BOXES = 5000, 50_000
_CALLS_A_THREAD = 500

_held_calls: list[Callable[[], object]] = []
"""Each process has its own, so that no heads are sent while the clock runs."""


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
    backends: tuple[BackendName, ...] = ("native", "numpy")
    columns = (f"ms at {_FEW_BOXES:,}", f"ms at {_MANY_BOXES:,}", "Growth", "MB")
    yield "`nms`, all wanted", "Kept", *(f"`{backend}`, {column}" for backend in backends for column in columns)
    for name, make_scene in SCENES.items():
        scenes, cells, kept = (
            [make_scene(np.random.default_rng(0), count) for count in (_FEW_BOXES, _MANY_BOXES)],
            list[str](),
            set(),
        )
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


def thread_rows(workloads: Workloads) -> Iterator[tuple[str, ...]]:
    """Each thread has heads of its own, and they share a detector. Two processes show what the machine allows."""
    yield "`detect` on threads", "Calls a second on 1", "Growth on 2", "Growth on 2 processes"
    for name, workload, batch, threshold in (
        ("640 px", workloads.large, 1, 0.25),
        ("640 px", workloads.large, 1, 0.001),
        ("640 px, batch 4", workloads.large, 4, 0.25),
        ("320 px", workloads.small, 1, 0.25),
    ):
        detect = partial(Detector(**workload.spec).detect, score_threshold=threshold, multi_label=True, clip=False)
        calls = [partial(detect, [head.repeat(batch, axis=0) for head in workload.heads]) for _ in range(2)]
        _hold_calls(calls)
        with (
            ProcessPoolExecutor(2, initializer=_hold_calls, initargs=(calls,)) as processes,
            ThreadPoolExecutor(2) as threads,
        ):
            on_processes, one, two = milliseconds(
                *(partial(_call_at_once, pool, count) for pool, count in ((processes, 2), (threads, 1), (threads, 2))),
                turns=4,
            )
        rate, growths = 1000 * _CALLS_A_THREAD / one, (f"{2 * one / time:.2f}" for time in (two, on_processes))
        yield f"{name}, threshold {threshold}", f"{rate:,.0f}", *growths


def _hold_calls(calls: Sequence[Callable[[], object]]) -> None:
    _held_calls[:] = calls


def _repeat_call(position: int) -> None:
    for _ in range(_CALLS_A_THREAD):
        _held_calls[position]()


def _call_at_once(pool: Executor, count: int) -> None:
    list(pool.map(_repeat_call, range(count)))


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
