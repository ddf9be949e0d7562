"""Describe YOLOv8's raw heads to yolov8.cu."""

from ctypes import Structure, c_int

from boxwright.arrays import Real
from boxwright.cuda.lane import Lane
from boxwright.cuda.views import View, head_view
from boxwright.families.grids import MOST_LEVELS
from boxwright.families.heads import Head
from boxwright.families.yolov8 import YoloV8


class Level(Structure):
    _fields_ = (("head", View), *((name, c_int) for name in ("first_row", "width", "stride")))


class Model(Structure):
    _fields_ = (
        *((name, c_int) for name in ("num_levels", "num_classes", "reg_max", "activated")),
        ("levels", Level * MOST_LEVELS),
    )


def model(lane: Lane, spec: YoloV8, heads: list[Head], real: Real) -> Model:
    levels = tuple(
        Level(head_view(lane, head), grid.first_row, grid.width, grid.stride)
        for head, grid in zip(heads, spec.grids, strict=True)
    )
    return Model(len(levels), spec.num_classes, spec.reg_max, spec.activated, levels)
