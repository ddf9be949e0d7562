"""Each head family as Boxwright decodes it and as hand-written NumPy with OpenCV does."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from benchmarks.equality import assert_same_rows
from benchmarks.measure import Race
from benchmarks.opencv_peer import PEERS
from benchmarks.workloads import Workload
from boxwright import Detections, Detector

_TARGETS = {("yolov8_decoded", 0.25): 1, ("yolov8_decoded", 0.001): 2}


def family_races(workloads: Mapping[str, Workload]) -> Iterator[Race]:
    for name, (fields, heads) in workloads.items():
        detector = Detector(**fields, labels=None)  # the peer names no classes
        family = detector.spec.family
        for threshold in (0.25, 0.001):
            ours = partial(detector.detect, heads, score_threshold=threshold, multi_label=True, clip=False)
            theirs = partial(PEERS[family], detector.spec, heads, threshold)
            yield Race(f"{name}, threshold {threshold}", _TARGETS.get((family, threshold)), ours, theirs, _same_boxes)


def _same_boxes(ours: list[Detections], theirs: Any) -> None:
    (found,) = ours
    assert_same_rows(found, np.column_stack(theirs))
