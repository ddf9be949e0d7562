"""The twins of the structs in records.cuh."""

from ctypes import Structure, c_double, c_int, c_uint, c_void_p
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

_BOX_ALIGNMENT = 16


class Job(Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("thresholds", "frames", "tallies", "survivors", "boxes")),
        *((name, c_void_p) for name in ("candidates", "spare", "most_overlap")),
        *((name, c_void_p) for name in ("summaries", "detections", "class_scores")),
        *((name, c_int) for name in ("images", "rows", "classes", "background")),
        *((name, c_int) for name in ("multi_label", "greedy", "matrix", "class_agnostic", "clip")),
        ("candidate_room", c_uint),
        ("detection_room", c_int),
        *((name, c_double) for name in ("gate", "score_threshold", "iou_threshold", "largest_coordinate")),
        *((name, c_double) for name in ("width", "height")),
    )


class Fault(IntEnum):
    NO_FAULT = 0
    UNSOUND_ROW = 1
    HUGE_BOX = 2
    TINY_SCALE = 3
    CROWDED_CLASS = 4


class Records(NamedTuple):
    """The dtypes of the buffers' elements."""

    Box: np.dtype[np.void]
    Tally: np.dtype[np.void]
    Key: np.dtype[np.void]
    Frame: np.dtype[np.void]
    Detection: np.dtype[np.void]
    Summary: np.dtype[np.void]


@cache
def records(real: np.dtype[Any]) -> Records:
    def alike(kind: DTypeLike, names: str) -> np.dtype[np.void]:
        return np.dtype([(name, kind) for name in names.split()])

    detection = np.dtype([("box", real, 4), ("score", real), ("class_id", np.int32), ("row", np.int32)])
    padded = detection.itemsize + -detection.itemsize % _BOX_ALIGNMENT
    return Records(
        Box=alike(real, "x1 y1 x2 y2"),
        Tally=alike(np.uint32, "survivors candidates unsound decayed crowded huge"),
        Key=np.dtype([("worseness", f"u{real.itemsize}"), ("place", np.uint32)], align=True),
        Frame=alike(real, "scale_x scale_y pad_left pad_top width height"),
        Detection=np.dtype([*detection.descr, ("padding", np.void, padded - detection.itemsize)]),
        Summary=alike(np.int32, "candidates detections truncated fault culprit"),
    )
