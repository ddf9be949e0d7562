"""Check that boxes are what the spec says: decoded or codes, in pixels or in fractions, and inside the input."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from boxwright.core.images import Canvas
from boxwright.core.tensors import Array
from boxwright.postprocess.checks.findings import (
    HIGH,
    LOW,
    MAX_FRACTION,
    MAX_OFFSET,
    MIN_ROWS,
    Check,
    Finding,
    find_positions,
    read_rows,
    spread_rows,
)
from boxwright.postprocess.checks.sizes import find_followed_size
from boxwright.postprocess.heads import Stored
from boxwright.postprocess.plan import Plan
from boxwright.specs.layout import Coding

_MARGIN = 1.1  # A center may lie a little outside the input.
_MIN_SAMPLE = MIN_ROWS // 2  # A share of fewer boxes than this proves nothing.
_MIN_MEDIAN_CORNER = 0.1  # Offsets lie around 0, and corners all over the input.
_MIN_BOXES_FOR_UNIT = 10  # Fewer only make their unit doubtful.
_MIN_SIDE = 32  # In a smaller input, pixels could pass for fractions.


def list_box_checks(plan: Plan, arrays: Sequence[Stored]) -> Iterator[Check]:
    """Yield the check for decoded boxes or the one for codes. Codes can be judged only if there are many."""
    layout = plan.layout
    span = layout.levels[0].box
    head = plan.heads[span.head]
    rows = head.count_rows(arrays[span.head])
    has_many_rows = rows >= MIN_ROWS or plan.whole_table is not None
    has_plain_codes = layout.coding in (Coding.OFFSET_EXP, Coding.DISTANCES) and span.length == 4
    if rows and not layout.priors:
        yield _DecodedBoxes(plan, arrays[span.head], has_many_rows=has_many_rows).check
    elif has_many_rows and has_plain_codes and not head.shape.anchors:
        yield _Codes(plan, arrays[span.head]).check


class _Boxes:
    """The first level's boxes in the first image, or those that a sparse head has."""

    def __init__(self, plan: Plan, array: Stored, probed_rows: int) -> None:
        self.layout = plan.layout
        self.span = plan.layout.levels[0].box
        self.head = plan.heads[self.span.head]
        if not self.head.is_sparse:
            rows = np.linspace(0, self.head.count_rows(array) - 1, probed_rows).astype(int)
            self.positions = find_positions(self.head, array, rows[:, None], self.span.first + np.arange(4)).ravel()

    def probe(self, array: Any) -> list[float]:
        """Return the four values of each of a few rows, from the first to the last."""
        values: list[float] = []
        if not self.head.is_sparse:
            values = array.flat[self.positions].tolist()
        elif len(array.values):
            columns = slice(self.span.first, self.span.first + 4)
            values = array.values[0, columns].tolist() + array.values[-1, columns].tolist()
        quantization = self.head.quantization
        if quantization is None:
            return values
        return [(value - quantization.zero_point) * quantization.scale for value in values]

    def sample(self, array: Any) -> tuple[Array, Array]:
        """Return the numbers of some rows whose boxes are finite, and those boxes as `[rows, 4]` with x first."""
        rows = spread_rows(len(array.values) if self.head.is_sparse else self.head.count_rows(array))
        boxes = read_rows(self.head, array, self.span, rows)
        if self.layout.y_first:
            boxes = boxes[:, [1, 0, 3, 2]]
        is_finite = (np.abs(boxes) < np.finfo(np.float32).max).all(axis=1)
        return rows[is_finite], boxes[is_finite]


class _DecodedBoxes(_Boxes):
    def __init__(self, plan: Plan, array: Stored, *, has_many_rows: bool) -> None:
        super().__init__(plan, array, 4 if plan.layout.normalized else 2)
        self.has_many_rows = has_many_rows
        self.canvas = cast(Canvas, plan.canvas)
        self.sides = self.canvas[:2]
        self.limits = [side * _MARGIN for side in (self.sides[::-1] if self.layout.y_first else self.sides)]
        self.are_corners = self.layout.coding == Coding.CORNERS
        self.is_filtered = self.head.is_sparse and not plan.whole_table
        self.subject = f"The boxes in {self.head.field}"

    def check(self, arrays: Sequence[Any]) -> Finding | None:
        array = arrays[self.span.head]
        values = self.probe(array)
        if not values:
            return None
        if self.are_corners:
            is_usual_order = values[0] <= values[2] and values[-4] <= values[-2]
        else:  # Corners would be in order. The last of many boxes is seldom as large as its distance from the origin.
            is_usual_order = values[-2] <= values[-4] or values[-1] <= values[-3] or self.is_filtered
        if self.layout.normalized:
            values.sort()
            is_usual = values[0] >= (LOW if self.are_corners else 0) and values[-1] <= HIGH
        else:
            x, y, third_value, _, last_x, last_y, _, _ = values
            max_x, max_y = self.limits
            is_inside = x <= max_x and last_x <= max_x and y <= max_y and last_y <= max_y
            is_usual = is_inside and (third_value > MAX_OFFSET or last_x > MAX_OFFSET)
        return None if is_usual and is_usual_order else self._explain(array)

    def _explain(self, array: Any) -> Finding | None:
        _, boxes = self.sample(array)
        is_padding = ((boxes == 0) | (boxes == -1)).all(axis=1)
        boxes = boxes[~is_padding]
        if not len(boxes):
            return None
        if not self.has_many_rows:  # A few boxes could have any sizes and places, but they do show their unit.
            return self._explain_units(array, boxes)
        return (
            self._explain_sizes(boxes)
            or self._explain_units(array, boxes)
            or self._explain_corners(boxes)
            or self._explain_reach(array, boxes)
        )

    def _explain_sizes(self, boxes: Array) -> Finding | None:
        inverted = (boxes[:, 2:] < (boxes[:, :2] if self.are_corners else 0)).any(axis=1).mean()
        are_offsets = not self.are_corners and boxes.max() < MAX_OFFSET and (boxes[:, :2] < 0).mean() > 0.05
        if inverted <= (0 if are_offsets else 0.25):
            return None
        reading = "corners" if self.are_corners else "decoded"
        message = f"{self.subject} are read as {reading}, but {inverted:.0%} have a negative size."
        return Finding("not_decoded", message, is_proof=len(boxes) >= _MIN_SAMPLE)

    def _explain_units(self, array: Any, boxes: Array) -> Finding | None:
        median = np.median(boxes)
        are_enough = self.has_many_rows or len(boxes) >= _MIN_BOXES_FOR_UNIT
        if self.layout.normalized and median > HIGH:
            message = f"{self.subject} are read as fractions of the input size, but reach {boxes.max():.3g}."
            return Finding("not_normalized", message, is_proof=are_enough and bool(median > MAX_FRACTION))
        may_be_fractions = not self.layout.normalized and 0 < median <= 1 and (boxes % 1).any()
        if may_be_fractions and self._find_largest(array) <= MAX_FRACTION:
            message = f"{self.subject} are read as pixels, but all lie in about [0, 1], as fractions do."
            return Finding("already_normalized", message, is_proof=are_enough and min(self.sides) >= _MIN_SIDE)
        return None

    def _explain_corners(self, boxes: Array) -> Finding | None:
        """Corners that are read as a position and a size are always in order, and often reach far out of the input."""
        if self.are_corners or len(boxes) < _MIN_SAMPLE or (boxes[:, 2:] > boxes[:, :2]).all(axis=1).mean() < 0.99:
            return None
        boxes = boxes if self.layout.normalized else boxes / np.tile(self.sides, 2)
        starts = boxes[:, :2] - boxes[:, 2:] / 2 if self.layout.coding == Coding.CENTER_SIZE else boxes[:, :2]
        ends = starts + boxes[:, 2:]
        overhanging = ((starts < 1 - _MARGIN) | (ends > _MARGIN)).any(axis=1).mean()
        is_one_object = self.is_filtered or boxes.std(axis=0).max() < 0.05
        if overhanging < 0.2 or is_one_object:
            return None
        message = f"{self.subject} are read with a size, but their values are always in order, as corners are."
        return Finding("box_format", message, is_proof=True)

    def _explain_reach(self, array: Any, boxes: Array) -> Finding | None:
        outside = (boxes[:, :2] > np.multiply(self.sides, _MARGIN)).any(axis=1).mean()
        if self.layout.normalized or not outside:
            return None
        size = find_followed_size(self.layout, self.head, array, self.canvas)
        if size is None and outside <= 0.2:
            return None
        x, y = boxes[:, :2].max(axis=0)
        width, height = self.sides
        message = f"{self.subject} reach x = {x:.0f} and y = {y:.0f}, but the input is {width} wide by {height} high."
        return Finding("input_size", message, is_proof=True, input_size=size)

    def _find_largest(self, array: Any) -> float:
        if self.head.is_sparse:
            return self.head.dequantize_one(array.values[:, self.span.first : self.span.first + 4].max().item())
        return self.head.dequantize_one(self.head.view(array, 0, self.span).max().item())


class _Codes(_Boxes):
    def __init__(self, plan: Plan, array: Stored) -> None:
        super().__init__(plan, array, 4)
        self.real = plan.real

    def check(self, arrays: Sequence[Any]) -> Finding | None:
        array = arrays[self.span.head]
        values = self.probe(array)
        if not values:
            return None
        values.sort()
        may_be_pixels = values[-1] > MAX_OFFSET
        may_be_fractions = values[0] >= LOW and 0 < values[-1] <= HIGH
        if not may_be_pixels and not may_be_fractions:
            return None
        rows, codes = self.sample(array)
        evidence = self._find_evidence(rows, codes) if len(rows) else None
        if evidence is None:
            return None
        message = f"The boxes in {self.head.field} are read as codes to decode, but {evidence}."
        return Finding("already_decoded", message, is_proof=True)

    def _find_evidence(self, rows: Array, codes: Array) -> str | None:
        are_offsets = self.layout.coding == Coding.OFFSET_EXP
        if are_offsets and np.median(codes[:, :2]) * self.layout.code_scales[0] > MAX_OFFSET:
            return f"they reach {codes.max():.3g}, as pixels do"
        if len(rows) < _MIN_SAMPLE:
            return None
        are_fractions = codes.min() >= LOW and codes.max() <= HIGH
        is_in_order = (codes[:, 2:] > codes[:, :2]).mean() > 0.99
        if are_offsets and are_fractions and is_in_order and np.median(codes[:, :2]) > _MIN_MEDIAN_CORNER:
            return "they are corners in order"
        if self.head.is_sparse:
            return None
        points = self.layout.priors.table(self.real)[rows, :2]
        with np.errstate(all="ignore"):
            correlations = np.corrcoef(codes.T, points.T)[:4, 4:]
        # The distances to the edges of one huge object follow their places too, but the far ones then fall.
        if (correlations[:2].max(axis=0) > 0.9).all() and not (correlations[2:] < -0.5).any():
            return "they follow their places in the input"
        return None
