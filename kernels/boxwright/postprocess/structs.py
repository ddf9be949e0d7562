"""Write a plan as the structs of `csrc/common`, which the native core and the CUDA kernels both take.

These are ctypes twins, and a test holds each to its C++ layout. Where a tensor lies is filled in for each call.
"""

from ctypes import Structure, c_double, c_int, c_int64, c_void_p
from typing import Any, get_args

import numpy as np

from boxwright.core.geometry import Overlap
from boxwright.core.tensors import Array, GpuTensor, Quantization
from boxwright.devices.stream import Stream
from boxwright.postprocess import heads
from boxwright.postprocess.plan import Plan
from boxwright.specs import layout

_NAMES = ("float32", "float16", "float64", "int8", "uint8", "int16", "uint16", "int32", "int64")  # `enum Element`
_ELEMENTS = {np.dtype(name): code for code, name in enumerate(_NAMES)}
_AS_STORED = Quantization(1)


def fields_of(kind: type, names: str) -> list[tuple[str, Any]]:
    """Declare a struct's fields of one type, whose names are separated by spaces."""
    return [(name, kind) for name in names.split()]


class View(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("channel_step", c_int64),
        ("steps", c_int64 * 4),
        *fields_of(c_int, "element zero_point"),
        ("scale", c_double),
    )


class Head(Structure):
    _fields_ = (
        ("view", View),
        ("indices", c_void_p),
        *fields_of(c_int, "is_sparse count anchors height width has_ious"),
    )


class Span(Structure):
    _fields_ = fields_of(c_int, "head first count")


class Level(Structure):
    _fields_ = (*fields_of(Span, "box classes objectness iou class_id angle"), ("first_row", c_int))


class Model(Structure):
    _fields_ = (
        ("priors", c_void_p),
        *fields_of(c_int, "num_heads num_levels num_classes num_priors background coding activation y_first"),
        *fields_of(c_int, "takes_root angle_is_logit"),
        *fields_of(c_double, "angle_scale angle_offset iou_weight"),
        ("code_scales", c_double * 4),
        ("levels", Level * layout.MAX_HEADS),
        ("heads", Head * layout.MAX_HEADS),
    )


class SelectionParams(Structure):
    _fields_ = (
        ("thresholds", c_void_p),
        *fields_of(c_int, "multi_label greedy fast matrix overlap is_rotated class_agnostic clip max_detections"),
        ("return_class_scores", c_int),
        *fields_of(c_double, "filter_bound score_threshold iou_threshold max_coordinate width height"),
    )


def write_view(dtype: np.dtype[Any], quantization: Quantization | None = None) -> View:
    integers = quantization or _AS_STORED
    return View(element=_ELEMENTS[dtype], zero_point=integers.zero_point, scale=integers.scale)


def write_head(head: heads.Head, rows: int) -> Head:
    """`rows` is one image's, and matters only if the head may have any number."""
    height, width = (1, *(head.shape.grid or (rows,)))[-2:]
    view, anchors = write_view(head.dtype, head.quantization), head.shape.anchors or 1
    return Head(view, None, head.is_sparse, 0, anchors, height, width, head.shape.has_ious)


def write_model(plan: Plan, arrays: list[heads.Stored]) -> Model:
    """The model's priors are left null."""
    source = plan.layout
    background = -1 if source.background is None else source.background
    model = Model(None, len(plan.heads), len(source.levels), source.num_classes, 0, background)
    model.coding, model.activation, model.y_first = source.coding, source.activation, source.y_first
    model.takes_root, model.iou_weight, model.code_scales = source.takes_root, source.iou_weight, source.code_scales
    model.angle_is_logit, model.angle_scale, model.angle_offset = source.angle_rule
    first_row = 0
    for at, (level, rows) in enumerate(zip(source.levels, plan.count_rows(arrays), strict=True)):
        model.levels[at] = Level(*(Span(*span or ()) for span in level.for_selection), first_row)
        first_row += rows
    for at, (head, array) in enumerate(zip(plan.heads, arrays, strict=True)):
        model.heads[at] = write_head(head, head.count_rows(array))
    return model


def write_params(plan: Plan) -> SelectionParams:
    """The thresholds by class are left null."""
    options, (width, height, *_) = plan.options, plan.canvas or (0, 0)
    return SelectionParams(
        multi_label=options.multi_label,
        greedy=options.nms == "greedy",
        fast=options.nms == "fast",
        overlap=get_args(Overlap).index(options.overlap),
        is_rotated=plan.layout.is_rotated,
        matrix=options.nms == "matrix",
        class_agnostic=options.class_agnostic,
        clip=plan.clips,
        max_detections=options.max_detections,
        return_class_scores=options.return_class_scores,
        filter_bound=plan.gate,
        score_threshold=plan.score_type(options.score_threshold),
        iou_threshold=options.iou_threshold,
        max_coordinate=plan.largest_coordinate,
        width=width,
        height=height,
    )


def upload_view(stream: Stream, array: Array, channel_axis: int = -1) -> View:
    """An axis that the tensor lacks has a step of 0, so any index along it finds the same values."""
    tensor = stream.upload(array)
    view, steps = write_view(tensor.dtype), list(tensor.strides)
    view.data, view.channel_step, view.steps = tensor.address, steps.pop(channel_axis), tuple(steps)
    return view


def point_head(struct: Head, head: heads.Head, tensor: GpuTensor) -> None:
    """Give a head's struct the address and the steps of its values, as `Tensor::fill` does in csrc/cpu/arrays.h."""
    view, steps = struct.view, list(tensor.strides)
    view.data, view.channel_step = tensor.address, steps.pop(-1 if head.channels_last or head.is_sparse else 1)
    if head.is_sparse:
        view.steps = tuple(steps)
        return
    anchor_step = steps.pop(1) if tensor.ndim == 5 else (head.shape.depth - head.shape.has_ious) * view.channel_step
    view.steps = (steps[0], anchor_step, steps[1] if len(steps) > 2 else 0, steps[-1])
