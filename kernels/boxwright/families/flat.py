"""The YOLOs that export one tensor, in which each row is a box and then its probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

from boxwright.arrays import Array
from boxwright.families.gates import probability_gate
from boxwright.families.grids import USUAL_STRIDES, Grid, check_strides, lay_out
from boxwright.families.heads import Head
from boxwright.families.slots import Slot, Slots
from boxwright.families.spec import RowPlaces, Spec
from boxwright.fields import Count
from boxwright.images import Resize

SCORES = 4
"""The channels before this are the box's."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Flat(Spec):
    decoder = "flat"
    has_objectness: ClassVar[bool]

    @property
    def first_class(self) -> int:
        return SCORES + self.has_objectness

    def gate(self, threshold: float, heads: Sequence[Head]) -> float:
        """The bound is the objectness, or else the top score."""
        return probability_gate(threshold, heads) if self.has_objectness else threshold

    def locate(self, heads: Sequence[Head], image: int, row: int) -> RowPlaces:
        places = heads[0].places(image, row)
        return RowPlaces(places[:SCORES], places[SCORES:])

    @property
    def takes_logits(self) -> bool:
        return False

    @property
    def other_activation(self) -> str:
        return f"Check family, since {self.family} takes only probabilities, or apply the sigmoid to them first."

    def score_values(self, at: int, head: Head, image: int) -> Array:
        return head.planes(image)[SCORES:]


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloX(Flat):
    """`[N, M, 5+C]`, with boxes as offsets from cells. Rows run by level, then down the grid, then across."""

    family: Literal["yolox"] = "yolox"
    resize: Resize = "letterbox_top_left"
    strides: tuple[Count, ...] = USUAL_STRIDES
    """Input pixels to a cell, for each level."""

    has_objectness = True

    def check(self) -> None:
        check_strides(self.strides)

    @cached_property
    def grids(self) -> list[Grid]:
        return lay_out(self.input_size, self.strides)

    @cached_property
    def slots(self) -> Slots:
        slot = Slot("the output", self.first_class + self.num_classes, (self.grids[-1].end_row,))
        return Slots([slot], self.layout, "input_size, strides and num_classes", usually_last=True)


@dataclass(frozen=True, kw_only=True, eq=False)
class Decoded(Flat):
    """The graph has worked out the boxes, so there may be any number of rows."""

    resize: Resize = "letterbox"
    normalized: bool = False
    """Coordinates are fractions of the input size."""

    def check(self) -> None:
        """Any fields agree."""

    @property
    def unit(self) -> tuple[int, int]:
        """The input pixels that an x of 1 and a y of 1 stand for."""
        return (self.input_size.width, self.input_size.height) if self.normalized else (1, 1)

    @cached_property
    def slots(self) -> Slots:
        slot = Slot("the output", self.first_class + self.num_classes, None)
        return Slots([slot], self.layout, "family and num_classes", usually_last=self.has_objectness)


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV5Decoded(Decoded):
    """`[N, M, 5+C]`, or with channels first: centre, size, objectness and classes."""

    family: Literal["yolov5_decoded"] = "yolov5_decoded"

    has_objectness = True


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV8Decoded(Decoded):
    """`[N, 4+C, M]`, or with channels last: centre, size and classes."""

    family: Literal["yolov8_decoded"] = "yolov8_decoded"

    has_objectness = False
