"""Describe a tensor to views.cuh."""

from ctypes import Structure, c_int, c_int64, c_void_p

import numpy as np

from boxwright.arrays import Array
from boxwright.cuda.lane import Lane
from boxwright.families.heads import Head

_NAMES = ("float32", "float16", "float64", "int8", "uint8", "int16", "int32", "int64")  # as in `enum Element`
_ELEMENTS = {np.dtype(name): code for code, name in enumerate(_NAMES)}


class View(Structure):
    _fields_ = (("data", c_void_p), ("channel_step", c_int64), ("steps", c_int64 * 3), ("element", c_int))


def view(lane: Lane, array: Array, channel_axis: int = -1) -> View:
    """An axis that the tensor lacks has a step of 0, so any index along it finds the same values."""
    tensor = lane.upload(array)
    steps = list(tensor.strides)
    channel_step = steps.pop(channel_axis)
    return View(tensor.address, channel_step, tuple(steps), _ELEMENTS[tensor.dtype])


def head_view(lane: Lane, head: Head) -> View:
    """Indexed by image and then by the grid's axes, whichever the layout."""
    return view(lane, head.tensor, -1 if head.channels_last else 1)
