"""Explain why a back end could not finish an image. It reports only a row or a class, and the words are found here."""

import math
from collections.abc import Sequence
from enum import IntEnum

from boxwright.core.errors import BadArgumentError, InputError, NotFiniteError, OverLimitError
from boxwright.core.tensors import TensorValue, not_finite_error
from boxwright.postprocess.heads import Stored
from boxwright.postprocess.plan import Plan
from boxwright.specs.layout import PADDING_CLASS, Level, Span
from boxwright.specs.options import MAX_MATRIX_CANDIDATES


class Status(IntEnum):
    """What can stop an image. `csrc/common/plan.h` has its twin."""

    SUCCESS = 0
    NON_FINITE_ROW = 1
    """A row that passed the gate has a NaN, an infinite score, or a class id that is no class."""
    HUGE_BOX = 2
    TINY_SCALE = 3
    """A box was finite until it went back to its image."""
    CROWDED_CLASS = 4
    """A class has too many candidates for Matrix NMS."""
    OVER_BUDGET = 5


class StatusError(Exception):
    """A back end raises this, and `explain_status` turns it into what the caller sees."""

    def __init__(self, fault: int, image: int, culprit: int = 0) -> None:
        self.fault, self.image, self.culprit = fault, image, culprit


class RowValues:
    """One row of a call's tensors, from which an error message picks the value to name."""

    def __init__(self, plan: Plan, arrays: Sequence[Stored], image: int, row: int) -> None:
        counts, at = plan.count_rows(arrays), 0
        while row >= counts[at]:
            row, at = row - counts[at], at + 1
        self.level: Level = plan.layout.levels[at]
        self._plan, self._arrays, self._image, self._row = plan, arrays, image, row

    def locate(self, *spans: Span | None) -> list[TensorValue]:
        return [
            value
            for span in filter(None, spans)
            for value in self._plan.heads[span.head].locate(self._arrays[span.head], self._image, self._row, span)
        ]

    def scores(self) -> list[TensorValue]:
        """Return all the values that go into the row's scores."""
        return self.locate(self.level.objectness, self.level.classes, self.level.iou, self.level.class_id)


def explain_status(plan: Plan, arrays: Sequence[Stored], error: StatusError) -> InputError:
    if error.fault == Status.TINY_SCALE:
        field = f"images[{error.image}]"
        return NotFiniteError(f"{field} has so small a scale that a box is not finite.", field)
    if error.fault == Status.CROWDED_CLASS:
        where = "An image has" if plan.options.class_agnostic else f"Class {error.culprit} has"
        return OverLimitError(
            f"{where} more than {MAX_MATRIX_CANDIDATES} candidates, the limit for Matrix NMS. "
            "Raise options.score_threshold, or set options.nms to 'greedy'.",
            "options.nms",
        )
    row = RowValues(plan, arrays, error.image, error.culprit)
    box = row.locate(row.level.box, row.level.angle)
    if error.fault == Status.HUGE_BOX:
        return not_finite_error(box)
    return _explain_class_id(plan, row) or explain_scores(row.scores(), box)


def explain_scores(scores: list[TensorValue], box: list[TensorValue]) -> NotFiniteError:
    """Name a NaN among a row's values, or else its largest score. Minus infinity is a lesser suspect than plus."""
    has_infinity = any(one.value == math.inf for one in scores)
    return not_finite_error([one for one in scores if not (has_infinity and one.value == -math.inf)], box)


def _explain_class_id(plan: Plan, row: RowValues) -> InputError | None:
    if row.level.class_id is None:
        return None
    head, (given,), num_classes = (
        plan.heads[row.level.class_id.head],
        row.locate(row.level.class_id),
        plan.layout.num_classes,
    )
    if not math.isfinite(given.value):
        return None
    value = head.dequantize_one(given.value)
    if (head.quantization or value.is_integer()) and PADDING_CLASS <= round(value) < num_classes:
        return None
    meaning = f", which stands for {value:g}" if head.quantization else ""
    wanted = f"a class is a whole number from 0 to {num_classes - 1}. Check family and num_classes"
    return BadArgumentError(f"{given}{meaning}, but {wanted}.", given.field)
