"""Each head family as Boxwright decodes it and as hand-written NumPy with OpenCV does, beside the least it can take."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from benchmarks.equality import assert_same_rows
from benchmarks.measure import milliseconds
from benchmarks.opencv_peer import find_peer
from benchmarks.tables import race_cells
from benchmarks.workloads import Workload
from boxwright import Detector
from boxwright.postprocess import native
from boxwright.postprocess.plan import plan_detect
from boxwright.specs.options import Options

_TARGETS = {0.25: 2, 0.001: 4}
_END_TO_END_TARGET = 0.333  # its peer is one line


def family_rows(workloads: Mapping[str, Workload], peer: str) -> Iterator[tuple[str, ...]]:
    yield "Families", "Boxwright, ms", f"{peer}, ms", "Times faster", "Target", "One pass, ms", "Passes"
    for name, (fields, heads) in workloads.items():
        detector = Detector(**fields, labels=None)  # the peer names no classes
        family, passes = detector.spec.family, _list_passes(detector, heads)
        for threshold, target in _TARGETS.items():
            if name == "PicoDet" and threshold < 0.25:  # most of its scores pass, and the peer takes minutes
                continue
            ours = partial(detector.detect, heads, score_threshold=threshold, multi_label=True, clip=False)
            theirs = partial(find_peer(detector.spec, heads), detector.spec, heads, threshold)
            assert_same_rows(ours()[0], np.column_stack(theirs()))
            our_time, their_time, *pass_times = milliseconds(ours, theirs, *passes, turns=20)
            cells = race_cells(our_time, their_time, _END_TO_END_TARGET if family == "end_to_end" else target)
            yield (
                f"{name}, threshold {threshold}",
                *cells,
                f"{min(pass_times):.4f}",
                f"{our_time / min(pass_times):.1f}",
            )


def _list_passes(detector: Detector, heads: list[object]) -> list[Callable[[], object]]:
    """Return two ways to read the gate's values once: NumPy's `max`, and the core's gate alone."""
    plan, arrays = plan_detect(detector.spec, heads, Options())  # type: ignore[arg-type]
    spans = [level.objectness or level.classes for level in plan.layout.levels]
    views = [plan.heads[span.head].view(arrays[span.head], 0, span) for span in spans]
    return [lambda: [view.max() for view in views], partial(native.filter_rows, plan, arrays)]
