"""Describe a tensor to views.cuh."""

from ctypes import Structure, c_double, c_int, c_int64, c_void_p

import numpy as np

from boxwright.arrays import Array
from boxwright.cuda.lane import Lane
from boxwright.families.heads import Head
from boxwright.families.sparse_heads import SparseHead
from boxwright.gpu_tensors import GpuTensor
from boxwright.quantized import Quantization

_NAMES = ("float32", "float16", "float64", "int8", "uint8", "int16", "int32", "int64")  # as in `enum Element`
_ELEMENTS = {np.dtype(name): code for code, name in enumerate(_NAMES)}
_AS_STORED = Quantization(1)


class View(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("channel_step", c_int64),
        ("steps", c_int64 * 3),
        ("element", c_int),
        ("zero_point", c_int),
        ("scale", c_double),
        ("indices", c_void_p),
        ("count", c_int),
        ("row_bytes", c_int),
    )


def view(lane: Lane, array: Array, channel_axis: int = -1) -> View:
    """An axis that the tensor lacks has a step of 0, so any index along it finds the same values."""
    tensor = lane.upload(array)
    return _view(tensor, list(tensor.strides), channel_axis, _AS_STORED)


def head_view(lane: Lane, head: Head) -> View:
    """Indexed by image and then by the grid's axes, whichever the layout."""
    return anchored_view(lane, head)[0]


def anchored_view(lane: Lane, head: Head) -> tuple[View, int]:
    """The same, and the bytes from one anchor's channels to the next one's."""
    if isinstance(head, SparseHead):
        return _sparse_view(lane, head), 0
    tensor = lane.upload(head.tensor)
    steps, channel_axis = list(tensor.strides), -1 if head.channels_last else 1
    anchor_step = steps.pop(1) if head.has_anchor_axis else (head.depth - head.ious) * steps[channel_axis]
    return _view(tensor, steps, channel_axis, head.quantization or _AS_STORED), anchor_step


def _sparse_view(lane: Lane, head: SparseHead) -> View:
    """The search always lands on a row, so a head with none is given one that no number finds."""
    indices, values = head.indices.astype(np.int32), np.ascontiguousarray(head.values)
    if not len(indices):
        indices, values = np.full(1, -1, np.int32), np.zeros((1, head.depth), values.dtype)
    steps = [head.rows, *head.grid[1:], 1, values.itemsize]
    view = _view(lane.upload(values), steps, -1, head.quantization or _AS_STORED)
    view.indices, view.count, view.row_bytes = lane.upload(indices).address, len(indices), head.depth * values.itemsize
    return view


def _view(tensor: GpuTensor, steps: list[int], channel_axis: int, integers: Quantization) -> View:
    channel_step, element = steps.pop(channel_axis), _ELEMENTS[tensor.dtype]
    return View(tensor.address, channel_step, tuple(steps), element, integers.zero_point, integers.scale)
