"""Check that boxes are what the spec says: decoded or codes, in pixels or in fractions, and inside the input."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from boxwright.base.arrays import Array
from boxwright.diagnosis.evidence import LARGEST_OFFSET
from boxwright.diagnosis.notices import HIGH, LOW, Check, Notice, find_positions, read_rows, spread_rows
from boxwright.plan import Plan
from boxwright.results.images import Canvas
from boxwright.specs.heads import Stored
from boxwright.specs.layout import Coding

_FEWEST_ROWS = 100  # fewer could be anything by chance
_MARGIN = 1.1  # a centre may lie a little outside the input


def list_box_checks(plan: Plan, arrays: Sequence[Stored]) -> Iterator[Check]:
    layout, span = plan.layout, plan.layout.levels[0].box
    head = plan.heads[span.head]
    if head.count_rows(arrays[span.head]) < _FEWEST_ROWS and not plan.export:
        return
    if not layout.priors:
        yield _DecodedBoxes(plan, arrays[span.head]).check
    elif layout.coding in (Coding.OFFSET_EXP, Coding.DISTANCES) and span.length == 4 and not head.shape.anchors:
        yield _Codes(plan, arrays[span.head]).check


class _Boxes:
    """The first level's boxes in the first image, or those that a sparse head has."""

    def __init__(self, plan: Plan, array: Stored, probed: int) -> None:
        self.layout, self.span = plan.layout, plan.layout.levels[0].box
        self.head = plan.heads[self.span.head]
        if not self.head.is_sparse:
            rows = np.linspace(0, self.head.count_rows(array) - 1, probed).astype(int)
            self.positions = find_positions(self.head, array, rows[:, None], self.span.first + np.arange(4)).ravel()

    def probe(self, array: Any) -> list[float]:
        """Return the four values of each of a few rows, from the first to the last."""
        values: list[float] = []
        if not self.head.is_sparse:
            values = array.flat[self.positions].tolist()
        elif len(sent := array.values):
            columns = slice(self.span.first, self.span.first + 4)
            values = sent[0, columns].tolist() + sent[-1, columns].tolist()
        if (integers := self.head.quantization) is None:
            return values
        return [(value - integers.zero_point) * integers.scale for value in values]

    def sample(self, array: Any) -> tuple[Array, Array]:
        """Return the numbers of some rows whose boxes are finite, and those boxes as `[rows, 4]` with x first."""
        rows = spread_rows(len(array.values) if self.head.is_sparse else self.head.count_rows(array))
        boxes = read_rows(self.head, array, self.span, rows)[:, [1, 0, 3, 2] if self.layout.y_first else slice(None)]
        is_finite = (np.abs(boxes) < np.finfo(np.float32).max).all(axis=1)
        return rows[is_finite], boxes[is_finite]


class _DecodedBoxes(_Boxes):
    def __init__(self, plan: Plan, array: Stored) -> None:
        super().__init__(plan, array, 4 if plan.layout.normalized else 2)
        self.size = cast(Canvas, plan.canvas)[:2]
        self.limits = [side * _MARGIN for side in (self.size[::-1] if self.layout.y_first else self.size)]
        self.are_corners = self.layout.coding == Coding.CORNERS

    def check(self, arrays: Sequence[Any]) -> Notice | None:
        if not (values := self.probe(array := arrays[self.span.head])):
            return None
        is_in_order = not self.are_corners or (values[0] <= values[2] and values[-4] <= values[-2])
        if self.layout.normalized:
            values.sort()
            is_usual = values[0] >= (LOW if self.are_corners else 0) and values[-1] <= HIGH
        else:
            (x, y, right, _, last_x, last_y, _, _), (width, height) = values, self.limits
            is_usual = (
                x <= width >= last_x and y <= height >= last_y and (right > LARGEST_OFFSET or last_x > LARGEST_OFFSET)
            )
        return None if is_usual and is_in_order else self._explain(array)

    def _explain(self, array: Any) -> Notice | None:
        boxes, where = self.sample(array)[1], f"The boxes in {self.head.field}"
        if not len(boxes := boxes[((boxes != 0) & (boxes != -1)).any(axis=1)]):  # the others are padding
            return None
        is_inverted = (boxes[:, 2:] < (boxes[:, :2] if self.are_corners else 0)).any(axis=1)
        are_offsets = not self.are_corners and boxes.max() < LARGEST_OFFSET and (boxes[:, :2] < 0).mean() > 0.05
        if is_inverted.mean() > (0 if are_offsets else 0.25):
            message = f"{where} are read as decoded, but {is_inverted.mean():.0%} have a negative size, as offsets do."
            return Notice("not_decoded", f"{message} {self.layout.coding_remedy}")
        if self.layout.normalized:
            message = f"{where} are read as fractions of the input size, but reach {boxes.max():.3g}, as pixels do."
            return Notice("not_normalized", f"{message} Set normalized to false.") if np.median(boxes) > HIGH else None
        if boxes.max() <= HIGH and np.median(boxes) > 0 and self._find_largest(array) <= HIGH:
            message = f"{where} are read as pixels, but all lie in about [0, 1], as fractions of the input size do."
            return Notice("already_normalized", f"{message} Set normalized to true.")
        if (boxes[:, :2] > np.multiply(self.size, _MARGIN)).any(axis=1).mean() > 0.2:
            (x, y), (width, height) = boxes[:, :2].max(axis=0), self.size
            message = f"{where} reach x = {x:.0f} and y = {y:.0f}, but the input is {width} wide by {height} high."
            return Notice("input_size", f"{message} Set input_size to the network's, and leave boxes in its pixels.")
        return None

    def _find_largest(self, array: Any) -> float:
        if self.head.is_sparse:
            return self.head.widen_one(array.values[:, self.span.first : self.span.first + 4].max().item())
        return self.head.widen_one(self.head.view(array, 0, self.span).max().item())


class _Codes(_Boxes):
    def __init__(self, plan: Plan, array: Stored) -> None:
        super().__init__(plan, array, 4)
        self.real = plan.real

    def check(self, arrays: Sequence[Any]) -> Notice | None:
        if not (values := self.probe(array := arrays[self.span.head])):
            return None
        values.sort()
        if values[-1] <= LARGEST_OFFSET and not (values[0] >= LOW and 0 < values[-1] <= HIGH):
            return None
        rows, codes = self.sample(array)
        if not len(rows) or not (reason := self._find_evidence(rows, codes)):
            return None
        message = f"The boxes in {self.head.field} are read as codes to decode, but {reason}."
        return Notice("already_decoded", f"{message} {self.layout.coding_remedy}")

    def _find_evidence(self, rows: Array, codes: Array) -> str | None:
        are_offsets = self.layout.coding == Coding.OFFSET_EXP
        if are_offsets and np.median(codes[:, :2]) > LARGEST_OFFSET:
            return f"they reach {codes.max():.3g}, as pixels do"
        if len(rows) < _FEWEST_ROWS // 2:
            return None
        if are_offsets and codes.min() >= LOW and codes.max() <= HIGH and (codes[:, 2:] > codes[:, :2]).mean() > 0.99:
            return "they are corners in order"
        if self.head.is_sparse:
            return None
        with np.errstate(all="ignore"):
            likeness = np.corrcoef(codes[:, :2].T, self.layout.priors.table(self.real)[rows, :2].T)[:2, 2:]
        return "they follow their places in the input" if (likeness.max(axis=0) > 0.9).all() else None
