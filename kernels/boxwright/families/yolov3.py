"""YOLOv3, and the detectors that share its head: v4, other Darknet models and PP-YOLO."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from boxwright.errors import BadArgumentError
from boxwright.families.heads import Head, Slot, Slots
from boxwright.families.spec import RowPlaces, Spec, logit_gate
from boxwright.fields import Count, Fraction, Positive

OBJECTNESS, CLASSES = 4, 5
"""An anchor's channels are tx, ty, tw, th, objectness, and then the classes."""

MOST_LEVELS = 16


class Level(NamedTuple):
    """One grid. Its rows run by anchor, then down the grid, then across."""

    stride: int
    height: int
    width: int
    anchors: tuple[tuple[float, float], ...]
    scale_x_y: float
    first_row: int

    @property
    def num_rows(self) -> int:
        return len(self.anchors) * self.height * self.width


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV3(Spec):
    """One head a level, `[N, A*(5+C), H, W]` or with channels last."""

    family: Literal["yolov3"] = "yolov3"
    strides: tuple[Count, ...]
    """Input pixels to a cell, for each level."""
    anchors: tuple[tuple[tuple[Positive, Positive], ...], ...]
    """For each level, `[width, height]` pairs in input pixels."""
    scale_x_y: Positive | tuple[Positive, ...] = 1.0
    """How far a centre may move, in cells: one number, or one a level."""
    iou_aware: bool = False
    """Each head starts with one predicted IoU for each anchor, as PP-YOLO's do."""
    iou_aware_factor: Fraction = 0.5
    """The predicted IoU's weight in the confidence."""

    def __post_init__(self) -> None:
        super().__post_init__()
        levels = len(self.strides)
        if not 1 <= levels <= MOST_LEVELS:
            raise BadArgumentError(f"strides must have 1 to {MOST_LEVELS} levels, not {levels}.", "strides")
        for name, values in (("anchors", self.anchors), ("scale_x_y", self.scale_x_y)):
            if isinstance(values, tuple) and len(values) != levels:
                raise BadArgumentError(f"{name} has {len(values)} levels, but strides has {levels}.", name)
        if not all(self.anchors):
            raise BadArgumentError("anchors must have at least one pair for each level.", "anchors")

    @cached_property
    def levels(self) -> list[Level]:
        scales = self.scale_x_y if isinstance(self.scale_x_y, tuple) else (self.scale_x_y,) * len(self.strides)
        levels, first_row = [], 0
        for stride, anchors, scale in zip(self.strides, self.anchors, scales, strict=True):
            height, width = (math.ceil(self.input_size.height / stride), math.ceil(self.input_size.width / stride))
            levels.append(Level(stride, height, width, anchors, scale, first_row))
            first_row += levels[-1].num_rows
        return levels

    @cached_property
    def num_rows(self) -> int:
        return sum(level.num_rows for level in self.levels)

    @cached_property
    def slots(self) -> Slots:
        depth = CLASSES + self.num_classes + self.iou_aware
        slots = [
            Slot(f"stride {level.stride}", len(level.anchors) * depth, (level.height, level.width))
            for level in self.levels
        ]
        why = f"input_size, strides, anchors{', iou_aware' if self.iou_aware else ''} and num_classes"
        return Slots(slots, self.layout, why)

    def gate(self, threshold: float) -> float:
        return objectness_gate(threshold, self.iou_aware, self.iou_aware_factor)

    def locate(self, heads: Sequence[Head], image: int, row: int) -> RowPlaces:
        at = sum(level.first_row <= row for level in self.levels) - 1
        level = self.levels[at]
        return locate_in_head(heads[at], len(level.anchors), self.iou_aware, image, row - level.first_row)


def objectness_gate(threshold: float, iou_aware: bool, iou_aware_factor: float) -> float:
    """No score exceeds the objectness's share of the confidence."""
    return logit_gate(threshold, 1 - iou_aware_factor if iou_aware else 1)


def locate_in_head(head: Head, num_anchors: int, iou_aware: bool, image: int, row: int) -> RowPlaces:
    anchor, cell = divmod(row, head.cells)
    depth = head.channels // num_anchors - iou_aware
    first = num_anchors * iou_aware + anchor * depth
    scores = [*range(first + OBJECTNESS, first + depth), *([anchor] if iou_aware else [])]
    return RowPlaces(head.places(image, range(first, first + OBJECTNESS), cell), head.places(image, scores, cell))
