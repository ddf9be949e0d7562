"""Check that decoded keypoints are in the unit that the spec says, which need not be their boxes' unit."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from boxwright.core.tensors import Array
from boxwright.postprocess.checks.findings import (
    HIGH,
    MAX_FRACTION,
    MAX_OFFSET,
    Check,
    Finding,
    find_positions,
    read_rows,
    spread_rows,
)
from boxwright.postprocess.heads import Stored
from boxwright.postprocess.plan import Plan
from boxwright.specs.layout import Span


def list_keypoint_checks(plan: Plan, arrays: Sequence[Stored]) -> Iterator[Check]:
    """Yield the check of the keypoints' unit, if the spec has a field for that and the first level has rows."""
    has_decoded_keypoints = plan.layout.levels[0].keypoints and plan.layout.keypoints_normalized is not None
    if has_decoded_keypoints and plan.count_rows(arrays)[0]:
        yield _Keypoints(plan, arrays).check


class _Keypoints:
    """The first level's keypoints in the first image, or those that a sparse head has."""

    def __init__(self, plan: Plan, arrays: Sequence[Stored]) -> None:
        self.layout = plan.layout
        self.heads = plan.heads
        self.span = cast(Span, plan.layout.levels[0].keypoints)
        self.head = plan.heads[self.span.head]
        self.are_fractions = plan.layout.keypoints_normalized
        self.probe = [self.span.first]
        if not self.head.is_sparse:
            array = arrays[self.span.head]
            rows = np.linspace(0, self.head.count_rows(array) - 1, 2).astype(int)
            self.probe = find_positions(self.head, array, rows, self.span.first).tolist()

    def check(self, arrays: Sequence[Any]) -> Finding | None:
        """Probe the first keypoint's x in the first row and the last, of which the larger shows the unit."""
        head = self.head
        array = arrays[self.span.head]
        stored = array.values if head.is_sparse else array
        if not stored.size:
            return None
        first = stored.item(self.probe[0])
        last = stored.item(self.probe[-1])
        largest = head.dequantize_one(first if first > last else last)  # This is twice as quick as `max`.
        is_usual = 0 < largest <= HIGH if self.are_fractions else largest > MAX_FRACTION
        return None if is_usual else self._explain(arrays)

    def _explain(self, arrays: Sequence[Any]) -> Finding | None:
        boxes, points = self._sample(arrays)
        if not len(boxes) or not len(points):
            return None
        # Boxes that are not in their own unit have a finding of their own, whose fix may move the keypoints too.
        box_size = np.median(boxes.max(axis=1))
        are_boxes_right = box_size <= MAX_FRACTION if self.layout.normalized else box_size > MAX_OFFSET
        if not are_boxes_right:
            return None
        subject = f"The keypoints in {self.head.field}"
        if self.are_fractions and np.median(points) > MAX_FRACTION:
            message = f"{subject} are read as fractions of the input size, but reach {points.max():.3g}."
            return Finding("keypoint_units", message, is_proof=True)
        if not self.are_fractions and points.max() <= MAX_FRACTION and (points % 1).any():
            message = f"{subject} are read as pixels, but all lie in about [0, 1], as fractions do."
            return Finding("keypoint_units", message, is_proof=True)
        return None

    def _sample(self, arrays: Sequence[Any]) -> tuple[Array, Array]:
        """Return some `[rows, 4]` boxes that are not padding, and their keypoints' coordinates that are over 0."""
        array = arrays[self.span.head]
        rows = spread_rows(len(array.values) if self.head.is_sparse else self.head.count_rows(array))
        box = self.layout.levels[0].box
        boxes = read_rows(self.heads[box.head], arrays[box.head], box, rows)
        is_real = np.isfinite(boxes).all(axis=1) & (boxes > 0).any(axis=1)
        shape = cast(tuple[int, int], self.layout.keypoint_shape)
        points = read_rows(self.head, array, self.span, rows[is_real]).reshape(-1, *shape)[..., :2]
        return boxes[is_real], points[np.isfinite(points) & (points > 0)]
