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
    """What can stop an image. `csrc/common/plan.h` has the same enum."""

    SUCCESS = 0
    NON_FINITE_ROW = 1
    """A filtered row has a NaN, an infinite score, or a class id that is no class."""
    HUGE_BOX = 2
    """A candidate's box reaches so far that its overlaps cannot be computed."""
    TINY_SCALE = 3
    """A box was finite until it went back to its image."""
    CROWDED_CLASS = 4
    """A class has too many candidates for Matrix NMS."""
    OVER_BUDGET = 5
    """The native core stopped because the request's budget was spent."""


class StatusError(Exception):
    """A back end raises this, and `explain_status` turns it into what the caller sees."""

    def __init__(self, status: int, image: int, index: int = 0) -> None:
        """`index` is the row, or for `CROWDED_CLASS` the class, that the status is about."""
        self.status = status
        self.image = image
        self.index = index


class RowValues:
    """One row of a call's tensors, from which an error message picks the value to name."""

    def __init__(self, plan: Plan, arrays: Sequence[Stored], image: int, row: int) -> None:
        """`row` counts through all the levels."""
        level_rows = plan.count_rows(arrays)
        level_index = 0
        self._joined_row = row
        while row >= level_rows[level_index]:
            row -= level_rows[level_index]
            level_index += 1
        self.level: Level = plan.layout.levels[level_index]
        self._plan = plan
        self._arrays = arrays
        self._image = image
        self._row = row

    def locate(self, *spans: Span | None) -> list[TensorValue]:
        """Return the row's values in those spans, each with its position in the caller's tensor."""
        values: list[TensorValue] = []
        for span in filter(None, spans):
            row = self._joined_row if span.head == self._plan.layout.joined_head else self._row
            values += self._plan.heads[span.head].locate(self._arrays[span.head], self._image, row, span)
        return values

    def scores(self) -> list[TensorValue]:
        """Return all the values that go into the row's scores."""
        return self.locate(self.level.objectness, self.level.classes, self.level.iou, self.level.class_id)


def explain_status(plan: Plan, arrays: Sequence[Stored], error: StatusError) -> InputError:
    """Return the error that a caller sees for a back end's status, naming the value or the option to change."""
    if error.status == Status.TINY_SCALE:
        field = f"images[{error.image}]"
        return NotFiniteError(f"{field} has so small a scale that a box is not finite.", field)
    if error.status == Status.CROWDED_CLASS:
        subject = "An image" if plan.options.class_agnostic else f"Class {error.index}"
        return OverLimitError(
            f"{subject} has more than {MAX_MATRIX_CANDIDATES} candidates, the limit for Matrix NMS. "
            "Raise options.score_threshold, or set options.nms to 'greedy'.",
            "options.nms",
        )
    row = RowValues(plan, arrays, error.image, error.index)
    box = row.locate(row.level.box, row.level.box_size, row.level.angle)
    if error.status == Status.HUGE_BOX:
        return not_finite_error(box)
    return _explain_class_id(plan, row) or explain_scores(row.scores(), box)


def explain_scores(scores: list[TensorValue], box: list[TensorValue]) -> NotFiniteError:
    """Name a NaN among a row's values, or else its largest score. Plus infinity is named before minus infinity."""
    if any(score.value == math.inf for score in scores):
        scores = [score for score in scores if score.value != -math.inf]
    return not_finite_error(scores, box)


def _explain_class_id(plan: Plan, row: RowValues) -> InputError | None:
    """Return an error if the row names its class with a finite value that is no class."""
    span = row.level.class_id
    if span is None:
        return None
    (given,) = row.locate(span)
    if not math.isfinite(given.value):
        return None
    head = plan.heads[span.head]
    num_classes = plan.layout.num_classes
    value = head.dequantize_one(given.value)
    is_whole = head.quantization is not None or value.is_integer()
    if is_whole and round(value) in range(PADDING_CLASS, num_classes):
        return None
    meaning = f", which stands for {value:g}" if head.quantization else ""
    rule = f"a class is a whole number from 0 to {num_classes - 1}. Check family and num_classes"
    return BadArgumentError(f"{given}{meaning}, but {rule}.", given.field)
