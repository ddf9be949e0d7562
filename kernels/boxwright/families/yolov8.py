"""YOLOv8's raw heads, which v9, 11 and 12 share: no anchors, no objectness, and four distances for a box."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from boxwright.arrays import Array
from boxwright.families.gates import logit_gate
from boxwright.families.grids import USUAL_STRIDES, Grid, check_strides, find_row, lay_out
from boxwright.families.heads import Head
from boxwright.families.slots import Slot, Slots
from boxwright.families.spec import RowPlaces, Spec
from boxwright.fields import Count
from boxwright.images import Resize


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV8(Spec):
    """One head a level, `[N, 4*reg_max + C, H, W]` or with channels last."""

    family: Literal["yolov8"] = "yolov8"
    resize: Resize = "letterbox"
    strides: tuple[Count, ...] = USUAL_STRIDES
    """Input pixels to a cell, for each level."""
    reg_max: Count = 16
    """The channels for each distance. If it is 1, that channel is the distance itself."""
    activated: bool = False
    """The exported graph has already applied the classes' sigmoid."""

    decoder = "yolov8"

    def check(self) -> None:
        check_strides(self.strides)

    @property
    def first_class(self) -> int:
        return 4 * self.reg_max

    @cached_property
    def grids(self) -> list[Grid]:
        return lay_out(self.input_size, self.strides)

    def count_rows(self, heads: Sequence[Head]) -> int:
        return self.grids[-1].end_row

    @cached_property
    def slots(self) -> Slots:
        channels = self.first_class + self.num_classes
        slots = [Slot(f"stride {grid.stride}", channels, (grid.height, grid.width)) for grid in self.grids]
        return Slots(slots, self.layout, "input_size, strides, reg_max and num_classes")

    def gate(self, threshold: float, heads: Sequence[Head]) -> float:
        """The bound is the top class value."""
        return threshold if self.activated else logit_gate(threshold)

    def locate(self, heads: Sequence[Head], image: int, row: int) -> RowPlaces:
        at, cell = find_row(self.grids, row)
        places = heads[at].places(image, cell)
        return RowPlaces(places[: self.first_class], places[self.first_class :])

    @property
    def takes_logits(self) -> bool:
        return not self.activated

    def score_values(self, at: int, head: Head, image: int) -> Array:
        return head.planes(image)[self.first_class :]
