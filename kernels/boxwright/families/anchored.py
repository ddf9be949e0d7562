"""The YOLOs that scale anchor boxes. v4 and PP-YOLO have v3's head, and v7 has v5's."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from boxwright.arrays import Array
from boxwright.errors import BadArgumentError
from boxwright.families.gates import logit_gate, probability_gate
from boxwright.families.grids import USUAL_STRIDES, Grid, check_strides, find_row, lay_out
from boxwright.families.heads import Head
from boxwright.families.slots import Slot, Slots
from boxwright.families.spec import RowPlaces, Spec
from boxwright.fields import Count, Fraction, Positive
from boxwright.images import Resize

OBJECTNESS, CLASSES = 4, 5
"""An anchor's channels are tx, ty, tw, th, objectness, and then the classes."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Anchored(Spec):
    strides: tuple[Count, ...]
    """Input pixels to a cell, for each level."""
    anchors: tuple[tuple[tuple[Positive, Positive], ...], ...]
    """For each level, `[width, height]` pairs in input pixels."""
    activated: bool = False
    """The exported graph has already applied every sigmoid."""

    decoder = "anchored"

    def check(self) -> None:
        check_strides(self.strides)
        levels = len(self.strides)
        for name, values in (("anchors", self.anchors), ("scale_x_y", self.centre_ranges)):
            if len(values) != levels:
                raise BadArgumentError(f"{name} has {len(values)} levels, but strides has {levels}.", name)
        if not all(self.anchors):
            raise BadArgumentError("anchors must have at least one pair for each level.", "anchors")

    @property
    @abstractmethod
    def centre_ranges(self) -> tuple[float, ...]:
        """For each level, how far a centre may move, in cells."""

    @property
    def iou_weight(self) -> float | None:
        """The predicted IoU's weight in the confidence, if there is one."""
        return None

    @cached_property
    def grids(self) -> list[Grid]:
        return lay_out(self.input_size, self.strides, list(map(len, self.anchors)))

    def count_rows(self, heads: Sequence[Head]) -> int:
        return self.grids[-1].end_row

    @cached_property
    def slots(self) -> Slots:
        ious = self.iou_weight is not None
        depth = CLASSES + self.num_classes + ious
        slots = [
            Slot(f"stride {grid.stride}", len(anchors) * depth, (grid.height, grid.width), len(anchors), ious)
            for grid, anchors in zip(self.grids, self.anchors, strict=True)
        ]
        return Slots(slots, self.layout, f"input_size, strides, anchors{', iou_aware' * ious} and num_classes")

    def gate(self, threshold: float, heads: Sequence[Head]) -> float:
        """The bound is the objectness."""
        weight = self.iou_weight or 0.0
        return probability_gate(threshold, heads, weight) if self.activated else logit_gate(threshold, 1 - weight)

    def locate(self, heads: Sequence[Head], image: int, row: int) -> RowPlaces:
        at, row = find_row(self.grids, row)
        return locate_in_head(heads[at], image, row)

    @property
    def takes_logits(self) -> bool:
        return not self.activated

    def score_values(self, at: int, head: Head, image: int) -> Array:
        return head.by_anchor(image)[:, OBJECTNESS:]


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV3(Anchored):
    """One head a level: `[N, A*(5+C), H, W]`, the same with channels last, or `[N, A, H, W, 5+C]`."""

    family: Literal["yolov3"] = "yolov3"
    scale_x_y: Positive | tuple[Positive, ...] = 1.0
    """How far a centre may move, in cells: one number, or one a level."""
    iou_aware: bool = False
    """Each head starts with one predicted IoU for each anchor, as PP-YOLO's do."""
    iou_aware_factor: Fraction = 0.5
    """The predicted IoU's weight in the confidence."""

    @property
    def centre_ranges(self) -> tuple[float, ...]:
        return self.scale_x_y if isinstance(self.scale_x_y, tuple) else (self.scale_x_y,) * len(self.strides)

    @property
    def iou_weight(self) -> float | None:
        return self.iou_aware_factor if self.iou_aware else None


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV5(Anchored):
    """Heads shaped as `yolov3`'s, whose centres have twice the range and whose sizes are squared sigmoids."""

    family: Literal["yolov5"] = "yolov5"
    resize: Resize = "letterbox"
    strides: tuple[Count, ...] = USUAL_STRIDES

    @property
    def centre_ranges(self) -> tuple[float, ...]:
        return (2.0,) * len(self.strides)


def locate_in_head(head: Head, image: int, row: int) -> RowPlaces:
    places = head.places(image, row)
    ious, own = places[: head.ious], places[head.ious :]
    return RowPlaces(own[:OBJECTNESS], own[OBJECTNESS:] + ious)
