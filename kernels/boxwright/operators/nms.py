"""The arguments of `nms`."""

from dataclasses import dataclass, field, replace

from boxwright.base.arrays import refuse_quantised, with_shape
from boxwright.errors import BadShapeError
from boxwright.operators.selecting import Selecting
from boxwright.plan import plan_nms
from boxwright.specs.options import DEFAULT_OPTIONS, GivenOptions
from boxwright.wire.tensors import Tensor


@dataclass(eq=False, kw_only=True)
class Nms(Selecting):
    """Select among boxes that are already decoded."""

    name = "nms"
    tensor_fields = ("boxes", "scores")

    boxes: Tensor
    """`[N, M, 4]`: x1, y1, x2, y2."""
    scores: Tensor
    """`[N, M, C]`."""
    options: GivenOptions = field(default_factory=lambda: DEFAULT_OPTIONS)

    def __post_init__(self) -> None:
        self.boxes = with_shape(self.boxes, "boxes", ("N", "M", 4), "it must be")
        self.scores = with_shape(self.scores, "scores", (*self.boxes.shape[:2], "C"), "boxes implies")
        refuse_quantised(self.scores, "scores")
        if not self.scores.shape[2]:
            raise BadShapeError("scores has no classes: its last axis is empty.", "scores")
        if self.boxes.size:
            plan = plan_nms(self.boxes, self.scores, self.options)
        else:  # empty nested lists do not show the number of classes
            plan = plan_nms(self.boxes, self.scores, replace(self.options, classes=None, class_thresholds={}))
        self.use_plan(plan, [self.boxes, self.scores])

    @property
    def answer_values(self) -> int:
        return self.count_answer_values(extra=1)
