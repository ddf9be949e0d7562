"""`yolo_box`: its arguments, its response, and its definition in NumPy."""

from ctypes import Structure, c_double, c_int, c_void_p
from dataclasses import dataclass
from itertools import chain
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


def count_anchors(anchors: tuple[float, ...]) -> int:
    if not anchors or len(anchors) % 2:
        raise BadArgumentError(f"anchors must be pairs of width and height, but has {len(anchors)} numbers.", "anchors")
    return len(anchors) // 2


class BoxesAndScores(NamedTuple):
    boxes: Array
    scores: Array


@dataclass(frozen=True, eq=False)
class YoloBoxResponse(Response[BoxesAndScores]):
    """A row for every anchor and cell; one under `conf_thresh` is all zeros."""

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
    """Input pixels to a cell."""
    clip_bbox: bool = True
    scale_x_y: Positive = 1.0
    iou_aware: bool = False
    iou_aware_factor: Fraction = 0.5

    def __post_init__(self) -> None:
        self.num_anchors = count_anchors(self.anchors)
        depth = self.iou_aware + CLASSES + self.class_num
        why = f"anchors{', iou_aware' if self.iou_aware else ''} and class_num imply"
        self.x = with_shape(self.x, "x", ("N", self.num_anchors * depth, "H", "W"), why)
        reject_unscaled_integers(self.x, "x")
        shape = HeadShape(depth, self.x.shape[2:], self.num_anchors, self.iou_aware)
        self.head = Head(shape, 0, "x", self.x.dtype, channels_last=False)
        self.img_size = with_shape(self.img_size, "img_size", (self.batch, 2), "x implies")
        for at, size in enumerate(chain.from_iterable(fetch_to_host(self.img_size).tolist())):
            if not 1 <= size <= MAX_NUMBER or size % 1:
                place = TensorValue("img_size", self.img_size, divmod(at, 2))
                raise BadArgumentError(f"{place}, but a size is a whole number from 1 to {MAX_NUMBER}.", "img_size")

    @property
    def num_rows(self) -> int:
        return self.head.shape.rows

    @property
    def real(self) -> Real:
        return real_type(self.x.dtype)

    @property
    def gate(self) -> float:
        """A row whose objectness logit is under this cannot reach `conf_thresh`."""
        return logit_bound(self.conf_thresh, 1 - self.iou_aware_factor * self.iou_aware)

    @property
    def batch(self) -> int:
        return len(self.x)

    def make_outputs(self) -> tuple[Array, Array]:
        """Return the boxes and the scores, as zeros."""
        return np.zeros((self.batch, self.num_rows, 4), self.real), np.zeros(
            (self.batch, self.num_rows, self.class_num), self.real
        )

    def respond(self, boxes: Array, scores: Array) -> YoloBoxResponse:
        """Wrap a back end's outputs, unless some row of them is not finite."""
        if faults := [position[:2] for position in map(first_not_finite, (boxes, scores)) if position]:
            image, row = min(faults)
            values = self.head.locate(self.x, image, row, Span(0, 0, self.head.shape.depth))
            iou, own = values[: self.iou_aware], values[self.iou_aware :]
            raise not_finite_error(own[:OBJECTNESS], own[OBJECTNESS:] + iou)
        return YoloBoxResponse(boxes, scores)

    def compute(self, backend: Backend, budget: Budget) -> YoloBoxResponse:
        if backend.gpu:
            return backend.gpu.run(_compute_on_gpu, self, on_callers_stream=self.on_gpu)
        if backend is NATIVE:
            return _compute_natively(self)
        return _compute_in_numpy(self, budget)


def _compute_in_numpy(call: YoloBox, budget: Budget) -> YoloBoxResponse:
    """The answer is dense, but nearly all zeros, so only the rows that pass are computed."""
    head, real, first, (all_boxes, all_scores) = call.head, call.real, int(call.iou_aware), call.make_outputs()
    is_finite = True
    for image in range(call.batch if call.num_rows else 0):
        budget.check_time()
        rows = not_under(head.dequantize(head.view(call.x, image, Span(0, first + OBJECTNESS)), real), real(call.gate))
        ious, logits = np.hsplit(head.dequantize(head.gather(call.x, image, rows), real), [first])
        confidences = sigmoid(logits[:, OBJECTNESS, None])
        if call.iou_aware:
            confidences = iou_aware_confidence(confidences, sigmoid(ious), call.iou_aware_factor)
        kept = not_under(confidences, real(call.conf_thresh))
        rows, logits = rows[kept], logits[kept]
        all_boxes[image, rows] = boxes = _decode_boxes(call, image, rows, logits[:, :OBJECTNESS])
        all_scores[image, rows] = scores = scaled_sigmoid(logits[:, CLASSES:], confidences[kept])
        is_finite &= bool(np.isfinite(boxes).all() and np.isfinite(scores).all())
    return YoloBoxResponse(all_boxes, all_scores) if is_finite else call.respond(all_boxes, all_scores)


def _decode_boxes(call: YoloBox, image: int, rows: Array, codes: Array) -> Array:
    """Return `[K, 4]` corners from `[K, 4]` codes. The last axis of the other arrays holds x and then y."""
    real, grid = call.real, call.x.shape[2:]
    anchor, y, x = np.unravel_index(rows, (call.num_anchors, *grid))
    image_size = call.img_size[image, ::-1].astype(real)
    cell_size = image_size / np.array(grid[::-1], real)
    centers = np.column_stack([x, y]).astype(real) + scaled_sigmoid(codes[:, :2], real(call.scale_x_y))
    centers = (centers - real((call.scale_x_y - 1) / 2)) * cell_size
    half_anchors = np.array(call.anchors, real).reshape(-1, 2) * cell_size / real(2 * call.downsample_ratio)
    halves = np.exp(codes[:, 2:]) * half_anchors[anchor]
    low, high = centers - halves, centers + halves
    return np.hstack([np.maximum(low, 0), np.minimum(high, image_size - 1)] if call.clip_bbox else [low, high])


class YoloBoxProblem(Structure):
    _fields_ = (
        ("x", structs.Head),
        ("img_size", View),
        *fields_of(c_void_p, "anchors boxes scores"),
        *fields_of(c_int, "images class_num clip_bbox"),
        *fields_of(c_double, "gate conf_thresh downsample_ratio scale_x_y iou_aware_factor"),
    )


def _write_problem(call: YoloBox) -> YoloBoxProblem:
    return YoloBoxProblem(
        x=write_head(call.head, 0),
        img_size=write_view(call.img_size.dtype),
        images=call.batch,
        class_num=call.class_num,
        clip_bbox=call.clip_bbox,
        gate=call.gate,
        conf_thresh=call.conf_thresh,
        downsample_ratio=call.downsample_ratio,
        scale_x_y=call.scale_x_y,
        iou_aware_factor=call.iou_aware_factor,
    )


def _compute_natively(call: YoloBox) -> YoloBoxResponse:
    real, (boxes, scores) = call.real, call.make_outputs()
    problem, anchors = bytes(_write_problem(call)), np.array(call.anchors, real)
    is_finite = not boxes.size or CORES[real].yolo_box(problem, call.x, call.img_size, anchors, boxes, scores)
    return YoloBoxResponse(boxes, scores) if is_finite else call.respond(boxes, scores)


def _compute_on_gpu(stream: Stream, call: YoloBox) -> YoloBoxResponse:
    real, problem = call.real, _write_problem(call)
    boxes, scores = (stream.zeros((call.batch, call.num_rows, depth), real) for depth in (4, call.class_num))
    point_head(problem.x, call.head, stream.upload(call.x))
    problem.img_size = upload_view(stream, call.img_size)
    problem.anchors = stream.upload(np.array(call.anchors, real)).address
    problem.boxes, problem.scores = boxes.address, scores.address
    stream.launch(Kernel("yolo_box.cu", "yolo_box", real), blocks_for(call.batch * call.num_rows), problem)
    return call.respond(*stream.download(boxes, scores))
