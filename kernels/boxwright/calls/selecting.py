"""What `detect` and `nms` share: both select among rows, and answer with detections."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from boxwright.arrays import Array, blame, first_not_finite
from boxwright.calls.base import Call, Response
from boxwright.detections import Detections
from boxwright.errors import OverLimitError, warn
from boxwright.families.notices import Notice
from boxwright.families.spec import RowPlaces
from boxwright.options import Options

LARGEST_COORDINATE = {4: 2e18, 8: 1e150}
"""By the bytes in a float. Far beyond this, the sum of two areas overflows."""

MOST_MATRIX_CANDIDATES = 4096
"""In one class. Matrix NMS cannot stop early, and may have to compare every pair."""


@dataclass(frozen=True, eq=False)
class DetectionsResponse(Response[list[Detections]]):
    """One result for each image."""

    results: tuple[Detections, ...]
    warnings: tuple[Notice, ...] = ()

    def result(self) -> list[Detections]:
        for notice in self.warnings:
            warn(notice.message, notice.code)
        return list(self.results)


class Selecting(Call[list[Detections]]):
    response: ClassVar[type[DetectionsResponse]] = DetectionsResponse
    answer_hint = "Lower options.max_detections, or send fewer images at a time."

    options: Options

    @abstractmethod
    def locate(self, image: int, row: int) -> RowPlaces:
        """Find a row's values in the caller's tensors, for an error message."""

    def check_class_scores(self, image: int, rows: Array, class_scores: Array) -> None:
        """A score of minus infinity masks a class, and is harmless unless it would be returned."""
        if position := first_not_finite(class_scores):
            raise blame(self.locate(image, rows.item(position[0])).scores)

    def most_values(self, num_rows: int, num_classes: int, extra: int) -> int:
        """The most values in the answer, if each detection has `extra` beside its box, score and class."""
        candidates = num_rows * (num_classes if self.options.multi_label else 1)
        each = 6 + extra + (num_classes if self.options.return_class_scores else 0)
        return self.batch * min(candidates, self.options.max_detections) * each


def crowding_refusal(options: Options, class_id: int) -> OverLimitError:
    where = "An image has" if options.class_agnostic else f"Class {class_id} has"
    return OverLimitError(
        f"{where} more than {MOST_MATRIX_CANDIDATES} candidates, the limit for Matrix NMS. "
        "Raise options.score_threshold, or set options.nms to 'greedy'.",
        "options.nms",
    )
