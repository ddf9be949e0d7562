"""The arguments of `nms`."""

from dataclasses import dataclass, field

from boxwright.arrays import places_along, refuse_quantised, with_shape
from boxwright.calls.selecting import Selecting
from boxwright.errors import BadShapeError
from boxwright.families.spec import RowPlaces
from boxwright.options import GivenOptions, Options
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
    options: GivenOptions = field(default_factory=Options)

    def __post_init__(self) -> None:
        self.boxes = with_shape(self.boxes, "boxes", ("N", "M", 4), "it must be")
        self.scores = with_shape(self.scores, "scores", (*self.boxes.shape[:2], "C"), "boxes implies")
        refuse_quantised(self.scores, "scores")
        if not self.num_classes:
            raise BadShapeError("scores has no classes: its last axis is empty.", "scores")
        if self.boxes.size:  # empty nested lists do not show the number of classes
            self.options.check_classes(self.num_classes)

    @property
    def num_classes(self) -> int:
        return int(self.scores.shape[2])

    @property
    def batch(self) -> int:
        return len(self.boxes)

    @property
    def answer_values(self) -> int:
        return self.most_values(self.boxes.shape[1], self.num_classes, extra=1)

    def locate(self, image: int, row: int) -> RowPlaces:
        return RowPlaces(places_along("boxes", self.boxes, image, row), places_along("scores", self.scores, image, row))
