"""The twins of the structs that the pipeline's kernels share, in records.cuh and the headers that it includes."""

from ctypes import Structure, c_int, c_uint, c_void_p
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from boxwright.backends.structs import Settings, fields_of
from boxwright.base.arrays import Real

_BOX_ALIGNMENT = 16


class Batch(Structure):
    _fields_ = (
        ("settings", Settings),
        *fields_of(c_void_p, "fits counts survivors boxes angles candidates spare most_overlap seen"),
        *fields_of(c_void_p, "summaries detections class_scores"),
        *fields_of(c_int, "images rows classes"),
        ("candidate_room", c_uint),
        ("detection_room", c_int),
    )


class Records(NamedTuple):
    """The dtypes of the buffers' elements."""

    Box: np.dtype[np.void]
    Counts: np.dtype[np.void]
    Key: np.dtype[np.void]
    ImageFit: np.dtype[np.void]
    Detection: np.dtype[np.void]
    Summary: np.dtype[np.void]


def _make_records(real: Real) -> Records:
    def alike(kind: DTypeLike, names: str) -> np.dtype[np.void]:
        return np.dtype([(name, kind) for name in names.split()])

    detection = np.dtype([("box", real, 4), ("score", real), ("class_id", np.int32), ("row", np.int32)])
    padded = detection.itemsize + -detection.itemsize % _BOX_ALIGNMENT
    return Records(
        Box=alike(real, "x1 y1 x2 y2"),
        Counts=alike(np.uint32, "survivors candidates non_finite_row decayed crowded_class huge_row"),
        Key=np.dtype([("sort_key", f"u{np.dtype(real).itemsize}"), ("pair", np.uint32)], align=True),
        ImageFit=alike(real, "scale_x scale_y pad_left pad_top width height"),
        Detection=np.dtype([*detection.descr, ("padding", np.void, padded - detection.itemsize)]),
        Summary=alike(np.int32, "candidates detections truncated fault culprit"),
    )


RECORDS = {real: _make_records(real) for real in (np.float32, np.float64)}
