"""`yolo_loss` and `yolov3_loss`: two interfaces to the training loss of one YOLOv3 head, as PaddlePaddle has it.

This has their arguments and responses. Each becomes a `LevelProblem`, which `yolo_level` computes.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.errors import BadArgumentError, BadShapeError
from boxwright.core.tensor_forms import HostTensor, LabelTensor, Tensor
from boxwright.core.tensors import Array, Real, TensorValue, real_type, reject_unscaled_integers, shape_text, with_shape
from boxwright.core.validation import MAX_NUMBER, Count, Divisor, Extensible, Fraction, Index, Positive
from boxwright.devices.stream import Stream
from boxwright.operators.losses import (
    PackedTruth,
    check_finite,
    check_fractions,
    check_labels,
    reject_non_finite_loss,
    reject_rows,
)
from boxwright.operators.yolo_box import count_anchors
from boxwright.operators.yolo_level import LevelLosses, LevelProblem, compute_in_numpy, compute_on_gpu
from boxwright.postprocess.backend import Backend
from boxwright.postprocess.calls import Call, Response, Result, WholeResponse
from boxwright.specs.families.common import CLASSES

_MIN_BOX_SIDE = 1e-6  # A row with a shorter side is padding.
_MAX_SMOOTHING = 1 / 40


class LevelCall(Call[Result]):
    """An interface to the loss of one head. Its `__post_init__` checks the arguments and sets `problem`."""

    problem: LevelProblem

    @property
    def batch(self) -> int:
        return len(self.problem.x)

    @abstractmethod
    def respond(self, losses: LevelLosses) -> Response[Result]:
        """Return the losses in this interface's form."""

    def compute(self, backend: Backend, budget: Budget) -> Response[Result]:
        if backend.gpu:
            return backend.gpu.run(_compute_on_gpu, self, on_callers_stream=self.on_gpu)
        return self.respond(compute_in_numpy(self.problem, budget))


@dataclass(frozen=True, eq=False)
class YoloParts(Extensible):
    """The four parts of a YOLO loss, each `[N]`."""

    xy: Tensor
    wh: Tensor
    objectness: Tensor
    classification: Tensor


@dataclass(frozen=True, eq=False)
class YoloLossResponse(WholeResponse):
    """Each image's loss, and what else was asked for."""

    loss: Tensor
    """`[N]`: the sum of the parts."""
    parts: YoloParts
    objectness_mask: Tensor | None = None
    """`[N, A, H, W]`: the score of the ground-truth box that owns a prediction, -1 if it is ignored, or else 0."""
    gt_match_mask: Tensor | None = None
    """`[N, B]`: the position in `anchor_mask` of each ground-truth box's anchor, or -1."""
    x_grad: Tensor | None = None
    """The gradient with respect to `x`, in its shape."""


@dataclass(eq=False, kw_only=True)
class YoloLoss(LevelCall[YoloLossResponse]):
    """The loss of one YOLOv3 head, as PaddlePaddle's operator gives it."""

    name = "yolo_loss"
    response = YoloLossResponse
    tensor_fields = ("x", "gt_box", "gt_label", "gt_score", "loss_grad")

    x: Tensor
    """`[N, A*(5+C), H, W]`, where `A` is the length of `anchor_mask`."""
    gt_box: HostTensor
    """`[N, B, 4]`: center x, center y, width and height, in fractions of the image. A row with no size is padding."""
    gt_label: LabelTensor
    """`[N, B]`."""
    anchors: tuple[Divisor, ...]
    """All levels' widths and heights in input pixels, flat: w, h, w, h, ..."""
    anchor_mask: tuple[Index, ...]
    """Which of `anchors` this head has."""
    class_num: Count
    ignore_thresh: Fraction
    """A prediction whose IoU with a ground-truth box is above this has no objectness loss, unless a box owns it."""
    downsample_ratio: Count
    """The side of a cell, in input pixels."""
    gt_score: HostTensor | None = None
    """`[N, B]`: each ground-truth box's weight, as from mixup. It is 1 by default."""
    use_label_smooth: bool = True
    scale_x_y: Positive = 1.0
    return_masks: bool = False
    return_grad: bool = False
    loss_grad: HostTensor | None = None
    """`[N]`: the weight of each image's loss in `x_grad`. It is 1 by default."""

    def __post_init__(self) -> None:
        _check_anchor_mask(self.anchor_mask, count_anchors(self.anchors))
        self.x = _check_head(self.x, len(self.anchor_mask), self.class_num, "anchor_mask and class_num imply")
        batch, _, height, width = self.x.shape
        real = real_type(self.x.dtype)
        self.gt_box = with_shape(self.gt_box, "gt_box", (batch, "B", 4), "x implies")
        self.gt_label = with_shape(self.gt_label, "gt_label", self.gt_box.shape[:2], "gt_box implies")
        self._is_present = _find_present_boxes(self.gt_box, real)
        check_labels("gt_label", self.gt_label, self._is_present, self.class_num, f"class_num is {self.class_num}")
        loss_grad = _parse_loss_grad(self.loss_grad, batch)
        scores = _parse_scores(self.gt_score, self._is_present)
        anchor_sizes = np.reshape(self.anchors, (-1, 2)) / self.downsample_ratio / [width, height]
        self.problem = LevelProblem(
            x=self.x,
            truth=PackedTruth.pack(self.gt_box, self.gt_label, self._is_present, real),
            scores=scores[self._is_present].astype(real),
            anchors=anchor_sizes.astype(real),
            anchor_mask=self.anchor_mask,
            class_num=self.class_num,
            ignore_thresh=self.ignore_thresh,
            scale_x_y=self.scale_x_y,
            smoothing=min(1 / self.class_num, _MAX_SMOOTHING) if self.use_label_smooth else 0.0,
            return_masks=self.return_masks,
            loss_grad=loss_grad.astype(real) if self.return_grad else None,
        )

    def respond(self, losses: LevelLosses) -> YoloLossResponse:
        matches = None
        if self.return_masks:
            matches = np.full(self._is_present.shape, -1, np.int32)
            matches[self._is_present] = losses.matches
        parts = losses.parts
        return YoloLossResponse(parts.sum(axis=0), YoloParts(*parts), losses.objectness_mask, matches, losses.x_grad)


@dataclass(frozen=True, eq=False)
class YoloV3LossResponse(WholeResponse):
    """The batch's loss, and its gradient if that was asked for."""

    loss: Tensor
    """`[1]`: the mean of the images' losses."""
    x_grad: Tensor | None = None
    """The gradient with respect to `x`, in its shape."""


@dataclass(eq=False, kw_only=True)
class YoloV3Loss(LevelCall[YoloV3LossResponse]):
    """The mean loss of one YOLOv3 head, with the arguments that PaddlePaddle's operator had in 2018."""

    name = "yolov3_loss"
    response = YoloV3LossResponse
    tensor_fields = ("x", "gt_box")

    x: Tensor
    """`[N, A*(5+C), H, H]`."""
    gt_box: HostTensor
    """`[N, B, 5]`: the label, then center x, center y, width and height, in fractions of the image."""
    anchors: tuple[Divisor, ...]
    """`A` widths and heights in input pixels, flat: w, h, w, h, ..."""
    class_num: Count
    img_height: Count
    """The side of the network's square input."""
    ignore_thresh: Fraction
    return_grad: bool = False

    def __post_init__(self) -> None:
        num_anchors = count_anchors(self.anchors)
        self.x = _check_head(self.x, num_anchors, self.class_num, "anchors and class_num imply")
        batch, channels, side, _ = self.x.shape
        real = real_type(self.x.dtype)
        with_shape(self.x, "x", (batch, channels, side, side), "img_height, unlike yolo_loss, needs a square grid:")
        self.gt_box = with_shape(self.gt_box, "gt_box", (batch, "B", 5), "a label and a box for each of x's images is")
        is_present = _find_present_boxes(self.gt_box, real)
        labels = self.gt_box[..., 0]
        check_labels("gt_box", labels, is_present, self.class_num, f"class_num is {self.class_num}")
        truth = PackedTruth.pack(self.gt_box[..., 1:], labels, is_present, real)
        anchor_sizes = np.reshape(self.anchors, (-1, 2)) / self.img_height
        self.problem = LevelProblem(
            x=self.x,
            truth=truth,
            scores=np.ones(len(truth.labels), real),
            anchors=anchor_sizes.astype(real),
            anchor_mask=tuple(range(num_anchors)),
            class_num=self.class_num,
            ignore_thresh=self.ignore_thresh,
            loss_grad=np.ones(batch, real) / batch if self.return_grad else None,
        )

    def respond(self, losses: LevelLosses) -> YoloV3LossResponse:
        shares = losses.parts.sum(axis=0) / self.batch  # An empty batch has none, and so a loss of 0.
        return YoloV3LossResponse(shares.sum(keepdims=True), losses.x_grad)


def _check_anchor_mask(anchor_mask: tuple[int, ...], num_anchors: int) -> None:
    if not anchor_mask:
        raise BadArgumentError("anchor_mask must name at least one anchor.", "anchor_mask")
    if max(anchor_mask) >= num_anchors:
        message = f"anchor_mask has {max(anchor_mask)}, but anchors are numbered 0 to {num_anchors - 1}."
        raise BadArgumentError(message, "anchor_mask")


def _check_head(x: Array, num_anchors: int, class_num: int, reason: str) -> Array:
    """Return `x` as `[N, A*(5+C), H, W]`. `reason` names the arguments that give `A` and `C`."""
    x = with_shape(x, "x", ("N", num_anchors * (CLASSES + class_num), "H", "W"), reason)
    reject_unscaled_integers(x, "x")
    if not all(x.shape[2:]):
        raise BadShapeError(f"x has shape {shape_text(x.shape)}, but a loss needs at least one cell.", "x")
    return x


def _find_present_boxes(gt_box: Array, real: Real) -> Array:
    """Check the centers and sizes that end each row of `gt_box`, and return which of its `[N, B]` rows are boxes."""
    centers = gt_box[..., -4:-2]
    sizes = gt_box[..., -2:]
    is_padding = (sizes < real(_MIN_BOX_SIDE)).any(axis=2)
    is_present: Array = np.logical_not(is_padding)
    check_finite("gt_box", gt_box, is_present)
    check_fractions("gt_box", centers, sizes, is_present)
    return is_present


def _parse_scores(gt_score: Array | None, is_present: Array) -> Array:
    if gt_score is None:
        return np.ones(is_present.shape)
    scores = with_shape(gt_score, "gt_score", is_present.shape, "gt_box implies")
    is_valid = (scores >= 0) & (scores <= np.float64(MAX_NUMBER))
    reject_rows("gt_score", is_present & ~is_valid, "score", scores, f"a score is from 0 to {MAX_NUMBER}")
    return scores


def _parse_loss_grad(loss_grad: Array | None, batch: int) -> Array:
    if loss_grad is None:
        return np.ones(batch)
    weights = with_shape(loss_grad, "loss_grad", [batch], "x implies")
    is_valid = np.abs(weights, dtype=np.float64) <= MAX_NUMBER
    if not is_valid.all():
        value = TensorValue("loss_grad", weights, (int(is_valid.argmin()),))
        raise BadArgumentError(f"{value}, but it must be a finite number no larger than {MAX_NUMBER}.", "loss_grad")
    return weights


def _compute_on_gpu(stream: Stream, call: LevelCall[Result]) -> Response[Result]:
    losses = compute_on_gpu(stream, call.problem)
    if not np.isfinite(losses.parts.sum(axis=0)).all():
        reject_non_finite_loss(call)
    return call.respond(losses)
