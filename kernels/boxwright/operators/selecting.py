"""What `detect` and `nms` share: both run a plan, and answer with detections."""

from dataclasses import dataclass
from typing import ClassVar

from boxwright.base.arrays import Array
from boxwright.diagnosis.notices import Notice
from boxwright.errors import warn
from boxwright.operators.call import Call, Response
from boxwright.plan import MOST_MATRIX_CANDIDATES, Plan
from boxwright.results.detections import Detections
from boxwright.results.tiles import Crops
from boxwright.specs.heads import Stored
from boxwright.wire.sparse import Sparse

# The most working memory for each of these, by measurement. Candidates are counted as they are found.
_BYTES_FOR_A_ROW, _BYTES_FOR_A_PRIOR, _BYTES_FOR_A_CLASS = 48, 96, 64
_BYTES_FOR_A_KEPT_BOX, _BYTES_FOR_AN_ANSWER_VALUE = 240, 12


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
    crops: Crops | None = None
    prototypes: Stored = None
    num_rows: int
    most_candidates: int
    """In one image, as `num_rows` is."""

    def use_plan(self, plan: Plan, arrays: list[Stored]) -> None:
        self.plan, self.arrays, levels = plan, arrays, plan.layout.levels
        self.num_rows = rows = 0
        for level, own in zip(levels, plan.count_rows(arrays), strict=True):
            array = arrays[level.box.head]
            self.num_rows += own
            rows += min(own, len(array.indices)) if type(array) is Sparse else own
        self.most_candidates = rows * (levels[0].classes.length if plan.options.multi_label else 1)

    @property
    def batch(self) -> int:
        return len(self.arrays[0])

    def count_answer_values(self, extra: int) -> int:
        """Return the most values in the answer, if each detection has `extra` beside its box, score and class."""
        options, layout = self.plan.options, self.plan.layout
        each = 6 + extra + options.return_indices + layout.num_classes * options.return_class_scores
        if layout.heads_with_extras:  # a mask's run lengths are counted as they are found
            level = layout.levels[0]
            each += sum(span.length for span in (level.keypoints, level.mask_coefficients) if span) + 5 * bool(
                level.angle
            )
        return self.batch * min(self.most_candidates, options.max_detections) * each

    def count_working_bytes(self, answer_values: int) -> int:
        layout, options = self.plan.layout, self.plan.options
        if not self.batch:
            return 0
        kept = max(options.max_detections, MOST_MATRIX_CANDIDATES * layout.num_classes * (options.nms == "matrix"))
        kept = self.most_candidates if options.nms == "fast" else kept
        return (
            self.num_rows * (_BYTES_FOR_A_ROW + _BYTES_FOR_A_PRIOR * bool(layout.priors))
            + layout.num_classes * _BYTES_FOR_A_CLASS
            + min(self.most_candidates, kept) * _BYTES_FOR_A_KEPT_BOX
            + answer_values * _BYTES_FOR_AN_ANSWER_VALUE * (8 if self.crops else 1)
        )
