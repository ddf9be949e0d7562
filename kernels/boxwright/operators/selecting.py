"""What `detect` and `nms` share: both run a plan, and answer with detections."""

from dataclasses import dataclass
from typing import ClassVar

from boxwright.base.arrays import Array
from boxwright.diagnosis.warnings import Notice
from boxwright.errors import warn
from boxwright.operators.call import Call, Response
from boxwright.plan import Plan
from boxwright.results.detections import Detections
from boxwright.specs.heads import Stored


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
    """A call that a back end computes by running a plan."""

    response: ClassVar[type[DetectionsResponse]] = DetectionsResponse
    answer_hint = "Lower options.max_detections, or send fewer images at a time."

    plan: Plan
    arrays: list[Stored]
    """The stored values of each of the plan's heads."""
    fits: Array | None = None
    """Each image's `ImageFit`, if boxes go back to their images."""

    @property
    def batch(self) -> int:
        return len(self.arrays[0])

    @property
    def num_rows(self) -> int:
        """The rows in one image."""
        return sum(self.plan.count_rows(self.arrays))

    def count_answer_values(self, extra: int) -> int:
        """Return the most values in the answer, if each detection has `extra` beside its box, score and class."""
        options, num_classes = self.plan.options, self.plan.layout.num_classes
        candidates = self.num_rows * (num_classes if options.multi_label else 1)
        each = 6 + extra + (num_classes if options.return_class_scores else 0)
        return self.batch * min(candidates, options.max_detections) * each
