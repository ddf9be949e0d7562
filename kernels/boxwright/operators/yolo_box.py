"""`yolo_box`: decode every cell of one YOLOv3 head, as PaddlePaddle's operator does."""

from ctypes import Structure, c_double, c_int, c_void_p
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.errors import BadArgumentError
from boxwright.core.numerics import iou_aware_confidence, not_under, scaled_sigmoid, sigmoid
from boxwright.core.tensor_forms import IntegerTensor, Tensor
from boxwright.core.tensors import (
    Array,
    Real,
    TensorValue,
    fetch_to_host,
    first_not_finite,
    not_finite_error,
    real_type,
    reject_unscaled_integers,
    with_shape,
)
from boxwright.core.validation import MAX_NUMBER, Count, Fraction, Positive
from boxwright.devices.kernels import Kernel, blocks_for
from boxwright.devices.native_core import CORES
from boxwright.devices.stream import Stream
from boxwright.postprocess import structs
from boxwright.postprocess.backend import NATIVE, Backend
from boxwright.postprocess.calls import Call, Response
from boxwright.postprocess.heads import Head
from boxwright.postprocess.score_filter import logit_bound
from boxwright.postprocess.structs import View, fields_of, point_head, upload_view, write_head, write_view
from boxwright.specs.families.common import CLASSES, OBJECTNESS
from boxwright.specs.layout import HeadShape, Span


class BoxesAndScores(NamedTuple):
    """What `yolo_box` returns in Python: `boxes [N, A*H*W, 4]` as x1, y1, x2, y2, and `scores [N, A*H*W, C]`."""

    boxes: Array
    scores: Array


@dataclass(frozen=True, eq=False)
class YoloBoxResponse(Response[BoxesAndScores]):
    """A row for every anchor and cell. A row whose confidence is under `conf_thresh` is all zeros."""

    boxes: Tensor
    """`[N, A*H*W, 4]`: x1, y1, x2, y2 in image pixels."""
    scores: Tensor
    """`[N, A*H*W, C]`."""

    def result(self) -> BoxesAndScores:
        return BoxesAndScores(self.boxes, self.scores)


@dataclass(eq=False, kw_only=True)
class YoloBox(Call[BoxesAndScores]):
    """Decode every cell of one YOLOv3 head, as PaddlePaddle's operator does."""

    name = "yolo_box"
    response = YoloBoxResponse
    tensor_fields = ("x", "img_size")

    x: Tensor
    """`[N, A*(5+C), H, W]`, or `[N, A*(6+C), H, W]` with `iou_aware`."""
    img_size: IntegerTensor
    """`[N, 2]`: each image's height, then its width."""
    anchors: tuple[Positive, ...]
    """`A` widths and heights in input pixels, flat: w, h, w, h, ..."""
    class_num: Count
    conf_thresh: Fraction
    """A row whose confidence is under this is all zeros."""
    downsample_ratio: Count
    """The side of a cell, in input pixels."""
    clip_bbox: bool = True
    """Whether boxes are clipped to the image."""
    scale_x_y: Positive = 1.0
    """How many cells wide the range of a box's center is."""
    iou_aware: bool = False
    """Whether `x` starts with a predicted IoU for each anchor."""
    iou_aware_factor: Fraction = 0.5
    """The predicted IoU's weight in the confidence, with `iou_aware`."""

    def __post_init__(self) -> None:
        self.num_anchors = count_anchors(self.anchors)
        self.objectness_column = int(self.iou_aware) + OBJECTNESS
        depth = int(self.iou_aware) + CLASSES + self.class_num
        reason = "anchors, iou_aware and class_num imply" if self.iou_aware else "anchors and class_num imply"
        self.x = with_shape(self.x, "x", ("N", self.num_anchors * depth, "H", "W"), reason)
        reject_unscaled_integers(self.x, "x")
        shape = HeadShape(depth, self.x.shape[2:], self.num_anchors, self.iou_aware)
        self.head = Head(shape, 0, "x", self.x.dtype, channels_last=False)
        self.img_size = with_shape(self.img_size, "img_size", (self.batch, 2), "x implies")
        _check_image_sizes(self.img_size)

    @property
    def batch(self) -> int:
        return len(self.x)

    @property
    def num_rows(self) -> int:
        """The number of rows in one image, which is `A*H*W`."""
        return self.head.shape.rows

    @property
    def real(self) -> Real:
        """The type to compute in."""
        return real_type(self.x.dtype)

    @property
    def filter_bound(self) -> float:
        """A row whose objectness logit is under this cannot reach `conf_thresh`."""
        objectness_power = 1 - self.iou_aware_factor if self.iou_aware else 1.0
        return logit_bound(self.conf_thresh, objectness_power)

    def compute(self, backend: Backend, budget: Budget) -> YoloBoxResponse:
        if backend.gpu:
            return backend.gpu.run(_compute_on_gpu, self, on_callers_stream=self.on_gpu)
        if backend is NATIVE:
            return _compute_natively(self)
        return _compute_in_numpy(self, budget)


def count_anchors(anchors: tuple[float, ...]) -> int:
    """Return the number of anchors in a flat list of their widths and heights, or reject the list."""
    if not anchors or len(anchors) % 2:
        raise BadArgumentError(f"anchors must be pairs of width and height, but has {len(anchors)} numbers.", "anchors")
    return len(anchors) // 2


def _check_image_sizes(img_size: Array) -> None:
    for index, side in enumerate(fetch_to_host(img_size).ravel().tolist()):
        is_valid = 1 <= side <= MAX_NUMBER and side % 1 == 0
        if not is_valid:
            value = TensorValue("img_size", img_size, divmod(index, 2))
            raise BadArgumentError(f"{value}, but a size is a whole number from 1 to {MAX_NUMBER}.", "img_size")


def _make_zero_outputs(call: YoloBox) -> tuple[Array, Array]:
    shape = (call.batch, call.num_rows)
    real = call.real
    return np.zeros((*shape, 4), real), np.zeros((*shape, call.class_num), real)


def _check_outputs(call: YoloBox, boxes: Array, scores: Array) -> None:
    """Raise `NotFiniteError` for the first row of the outputs that is not finite, if there is one."""
    bad_rows = [position[:2] for position in (first_not_finite(boxes), first_not_finite(scores)) if position]
    if bad_rows:
        image, row = min(bad_rows)
        values = call.head.locate(call.x, image, row, Span(0, 0, call.head.shape.depth))
        ious = values[: int(call.iou_aware)]
        codes = values[len(ious) : call.objectness_column]
        logits = values[call.objectness_column :]
        raise not_finite_error(codes, logits + ious)


def _compute_in_numpy(call: YoloBox, budget: Budget) -> YoloBoxResponse:
    """The outputs are dense, but nearly all zeros, so only the rows that reach `conf_thresh` are computed."""
    all_boxes, all_scores = _make_zero_outputs(call)
    if not call.num_rows:
        return YoloBoxResponse(all_boxes, all_scores)
    is_finite = True
    for image in range(call.batch):
        budget.check_time()
        rows, logits, confidences = _find_confident_rows(call, image)
        boxes = _decode_boxes(call, image, rows, logits[:, :OBJECTNESS])
        scores = scaled_sigmoid(logits[:, CLASSES:], confidences)
        all_boxes[image, rows] = boxes
        all_scores[image, rows] = scores
        is_finite &= bool(np.isfinite(boxes).all() and np.isfinite(scores).all())
    if not is_finite:
        _check_outputs(call, all_boxes, all_scores)
    return YoloBoxResponse(all_boxes, all_scores)


def _find_confident_rows(call: YoloBox, image: int) -> tuple[Array, Array, Array]:
    """Return the `[K]` rows that are not under `conf_thresh`, their `[K, 5 + C]` logits, and `[K, 1]` confidences."""
    head = call.head
    real = call.real
    objectness = head.dequantize(head.view(call.x, image, Span(0, call.objectness_column)), real)
    rows = not_under(objectness, real(call.filter_bound))
    values = head.dequantize(head.gather(call.x, image, rows), real)
    logits = values[:, 1:] if call.iou_aware else values
    confidences = sigmoid(logits[:, OBJECTNESS, None])
    if call.iou_aware:
        confidences = iou_aware_confidence(confidences, sigmoid(values[:, :1]), call.iou_aware_factor)
    kept = not_under(confidences, real(call.conf_thresh))
    return rows[kept], logits[kept], confidences[kept]


def _decode_boxes(call: YoloBox, image: int, rows: Array, codes: Array) -> Array:
    """Return `[K, 4]` corners from `[K, 4]` codes. The last axis of the other arrays holds x and then y."""
    real = call.real
    height, width = call.x.shape[2:]
    anchors, ys, xs = np.unravel_index(rows, (call.num_anchors, height, width))
    image_size = call.img_size[image, ::-1].astype(real)
    cell_size = image_size / np.array([width, height], real)
    centers = np.column_stack([xs, ys]).astype(real) + scaled_sigmoid(codes[:, :2], real(call.scale_x_y))
    centers = (centers - real((call.scale_x_y - 1) / 2)) * cell_size
    half_anchor_sizes = np.array(call.anchors, real).reshape(-1, 2) * cell_size / real(2 * call.downsample_ratio)
    half_sizes = np.exp(codes[:, 2:]) * half_anchor_sizes[anchors]
    low = centers - half_sizes
    high = centers + half_sizes
    if call.clip_bbox:
        low = np.maximum(low, 0)
        high = np.minimum(high, image_size - 1)
    return np.hstack([low, high])


class YoloBoxProblem(Structure):
    """The ctypes mirror of the struct that the native core and the CUDA kernel both take."""

    _fields_ = (
        ("x", structs.Head),
        ("img_size", View),
        *fields_of(c_void_p, "anchors boxes scores"),
        *fields_of(c_int, "images class_num clip_bbox"),
        *fields_of(c_double, "filter_bound conf_thresh downsample_ratio scale_x_y iou_aware_factor"),
    )


def _write_problem(call: YoloBox) -> YoloBoxProblem:
    return YoloBoxProblem(
        x=write_head(call.head, 0),
        img_size=write_view(call.img_size.dtype),
        images=call.batch,
        class_num=call.class_num,
        clip_bbox=call.clip_bbox,
        filter_bound=call.filter_bound,
        conf_thresh=call.conf_thresh,
        downsample_ratio=call.downsample_ratio,
        scale_x_y=call.scale_x_y,
        iou_aware_factor=call.iou_aware_factor,
    )


def _compute_natively(call: YoloBox) -> YoloBoxResponse:
    boxes, scores = _make_zero_outputs(call)
    if boxes.size:
        real = call.real
        problem = bytes(_write_problem(call))
        anchors = np.array(call.anchors, real)
        is_finite = CORES[real].yolo_box(problem, call.x, call.img_size, anchors, boxes, scores)
        if not is_finite:
            _check_outputs(call, boxes, scores)
    return YoloBoxResponse(boxes, scores)


def _compute_on_gpu(stream: Stream, call: YoloBox) -> YoloBoxResponse:
    real = call.real
    gpu_boxes = stream.zeros((call.batch, call.num_rows, 4), real)
    gpu_scores = stream.zeros((call.batch, call.num_rows, call.class_num), real)
    problem = _write_problem(call)
    point_head(problem.x, call.head, stream.upload(call.x))
    problem.img_size = upload_view(stream, call.img_size)
    problem.anchors = stream.upload(np.array(call.anchors, real)).address
    problem.boxes = gpu_boxes.address
    problem.scores = gpu_scores.address
    stream.launch(Kernel("yolo_box.cu", "yolo_box", real), blocks_for(call.batch * call.num_rows), problem)
    boxes, scores = stream.download(gpu_boxes, gpu_scores)
    _check_outputs(call, boxes, scores)
    return YoloBoxResponse(boxes, scores)
