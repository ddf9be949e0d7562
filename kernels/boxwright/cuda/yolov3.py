"""Describe YOLOv3 heads to yolov3.cu."""

from ctypes import Structure, c_double, c_int, c_void_p

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.cuda.lane import Lane
from boxwright.cuda.views import View, head_view
from boxwright.families.heads import Head
from boxwright.families.yolov3 import MOST_LEVELS, YoloV3


class Level(Structure):
    _fields_ = (
        ("head", View),
        *((name, c_int) for name in ("first_row", "first_anchor", "num_anchors", "height", "width")),
        ("stride", c_double),
        ("scale_x_y", c_double),
    )


class Model(Structure):
    _fields_ = (
        ("anchors", c_void_p),
        *((name, c_int) for name in ("num_levels", "num_classes", "iou_aware")),
        ("iou_aware_factor", c_double),
        ("levels", Level * MOST_LEVELS),
    )


def model(lane: Lane, spec: YoloV3, heads: list[Head], real: Real) -> Model:
    levels, first_anchor = [], 0
    for head, (stride, height, width, anchors, scale_x_y, first_row) in zip(heads, spec.levels, strict=True):
        levels.append(
            Level(head_view(lane, head), first_row, first_anchor, len(anchors), height, width, stride, scale_x_y)
        )
        first_anchor += len(anchors)
    table = lane.table(_anchor_table, spec, real)
    return Model(table.address, len(levels), spec.num_classes, spec.iou_aware, spec.iou_aware_factor, tuple(levels))


def _anchor_table(spec: YoloV3, real: Real) -> Array:
    return np.concatenate(spec.anchors, dtype=real)
