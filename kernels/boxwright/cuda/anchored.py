"""Describe YOLOv3 and YOLOv5 heads to anchored.cu."""

from ctypes import Structure, c_double, c_int, c_int64, c_void_p

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.cuda.lane import Lane
from boxwright.cuda.views import View, anchored_view
from boxwright.families.anchored import Anchored
from boxwright.families.grids import MOST_LEVELS
from boxwright.families.heads import Head


class Level(Structure):
    _fields_ = (
        ("head", View),
        ("anchor_step", c_int64),
        *((name, c_int) for name in ("first_row", "first_anchor", "num_anchors", "height", "width")),
        ("stride", c_double),
        ("scale_x_y", c_double),
    )


class Model(Structure):
    _fields_ = (
        ("anchors", c_void_p),
        *((name, c_int) for name in ("num_levels", "squared_sizes", "activated", "iou_aware")),
        ("iou_aware_factor", c_double),
        ("levels", Level * MOST_LEVELS),
    )


def model(lane: Lane, spec: Anchored, heads: list[Head], real: Real) -> Model:
    levels, first_anchor, iou_weight = [], 0, spec.iou_weight
    for head, grid, anchors, scale_x_y in zip(heads, spec.grids, spec.anchors, spec.centre_ranges, strict=True):
        view, step = anchored_view(lane, head)
        levels.append(Level(view, step, grid.first_row, first_anchor, len(anchors), *head.grid, grid.stride, scale_x_y))
        first_anchor += len(anchors)
    flags = (spec.family == "yolov5", spec.activated, iou_weight is not None)
    return Model(lane.table(_anchor_table, spec, real).address, len(levels), *flags, iou_weight or 0, tuple(levels))


def _anchor_table(spec: Anchored, real: Real) -> Array:
    return np.concatenate(spec.anchors, dtype=real)
