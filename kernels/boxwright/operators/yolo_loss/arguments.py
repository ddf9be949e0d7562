"""The arguments and response of `yolo_loss`."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boxwright.base.arrays import Array, Real, TensorValue, real_type, refuse_quantised, shape_text, with_shape
from boxwright.base.fields import LARGEST, Count, Divisor, Extensible, Fraction, Index, Positive
from boxwright.errors import BadArgumentError, BadShapeError
from boxwright.operators.call import Call, Response, Result, WholeResponse
from boxwright.operators.truth import Truth, check_finite, check_fractions, check_labels, refuse_rows
from boxwright.operators.yolo_box import count_anchors
from boxwright.wire.tensors import HostTensor, LabelTensor, Tensor

_LEAST_SIDE = 1e-6
_MOST_SMOOTHING = 1 / 40


@dataclass(frozen=True, kw_only=True, eq=False)
class LevelProblem:
    """One head's loss, as the back ends take it from either interface."""

    x: Array
    truth: Truth
    scores: Array
    """`[M]`."""
    anchors: Array
    """`[all anchors, 2]`: widths and heights, in fractions of the input."""
    anchor_mask: tuple[int, ...]
    class_num: int
    ignore_thresh: float
    scale_x_y: float = 1.0
    smoothing: float = 0.0
    return_masks: bool = False
    loss_grad: Array | None
    """`[N]`, if the gradient is wanted."""

    @property
    def real(self) -> Real:
        return real_type(self.x.dtype)

    @property
    def own_anchors(self) -> Array:
        """The anchors that this head has, as `[A, 2]`."""
        return self.anchors[list(self.anchor_mask)]

    @property
    def mask_shape(self) -> tuple[int, ...]:
        return len(self.x), len(self.anchor_mask), *self.x.shape[2:]


class LevelLosses(NamedTuple):
    """What a back end makes of a `LevelProblem`."""

    parts: Array
    """`[4, N]`, in the order of `YoloParts`."""
    matches: Array
    """`[M]`: each true box's position in `anchor_mask`, or -1."""
    objectness_mask: Array | None
    x_grad: Array | None


class LevelCall(Call[Result]):
    """An interface to the loss of one head."""

    answer_hint = "Send fewer images at a time, or do without the gradient."

    problem: LevelProblem

    @abstractmethod
    def respond(self, losses: LevelLosses) -> Response[Result]: ...

    @property
    def batch(self) -> int:
        return len(self.problem.x)

    @property
    def box_pairs(self) -> int:
        problem, (_, anchors, height, width) = self.problem, self.problem.mask_shape
        return len(problem.scores) * (anchors * height * width + len(problem.anchors) + problem.class_num)

    def count_working_bytes(self, answer_values: int) -> int:
        problem, (_, anchors, height, width) = self.problem, self.problem.mask_shape
        values = count_loss_values(anchors * height * width, problem.class_num) + 48 * len(problem.scores)
        return (answer_values + values) * np.dtype(problem.real).itemsize


def count_loss_values(rows: int, classes: int) -> int:
    """Return the most numbers that one image's loss holds at once."""
    return 36 * rows + 16 * classes


def check_head(x: Array, num_anchors: int, class_num: int, why: str) -> Array:
    x = with_shape(x, "x", ("N", num_anchors * (5 + class_num), "H", "W"), why)
    refuse_quantised(x, "x")
    if not all(x.shape[2:]):
        raise BadShapeError(f"x has shape {shape_text(x.shape)}, but a loss needs at least one cell.", "x")
    return x


def present_boxes(gt_box: Array, real: Real) -> Array:
    """Check the centres and sizes that end each row of `gt_box`, and return which of its `[N, B]` rows are boxes."""
    centres, sizes = gt_box[..., -4:-2], gt_box[..., -2:]
    present: Array = np.logical_not((sizes < real(_LEAST_SIDE)).any(axis=2))
    check_finite("gt_box", gt_box, present)
    check_fractions("gt_box", centres, sizes, present)
    return present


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
    """`[N, A, H, W]`: a true box's score where it owns the prediction, -1 where that is ignored, and otherwise 0."""
    gt_match_mask: Tensor | None = None
    """`[N, B]`: the position in `anchor_mask` of each true box's anchor, or -1."""
    x_grad: Tensor | None = None
    """Shaped as `x`."""


@dataclass(eq=False, kw_only=True)
class YoloLoss(LevelCall[YoloLossResponse]):
    """The loss of one YOLOv3 head, as PaddlePaddle's operator gives it."""

    name = "yolo_loss"
    response = YoloLossResponse
    tensor_fields = ("x", "gt_box", "gt_label", "gt_score", "loss_grad")

    x: Tensor
    """`[N, A*(5+C), H, W]`, where `A` is the length of `anchor_mask`."""
    gt_box: HostTensor
    """`[N, B, 4]`: centre x, centre y, width and height, in fractions of the image. A row with no size is padding."""
    gt_label: LabelTensor
    """`[N, B]`."""
    anchors: tuple[Divisor, ...]
    """All levels' widths and heights in input pixels, flat: w, h, w, h, ..."""
    anchor_mask: tuple[Index, ...]
    """Which of `anchors` this head has."""
    class_num: Count
    ignore_thresh: Fraction
    """A prediction whose IoU with a true box is above this is not punished for its objectness."""
    downsample_ratio: Count
    """Input pixels to a cell."""
    gt_score: HostTensor | None = None
    """`[N, B]`: each true box's weight, as from mixup. It is 1 by default."""
    use_label_smooth: bool = True
    scale_x_y: Positive = 1.0
    return_masks: bool = False
    return_grad: bool = False
    loss_grad: HostTensor | None = None
    """`[N]`: the weight of each image's loss in `x_grad`. It is 1 by default."""

    def __post_init__(self) -> None:
        self._check_anchor_mask()
        self.x = check_head(self.x, len(self.anchor_mask), self.class_num, "anchor_mask and class_num imply")
        (batch, _, height, width), real = self.x.shape, real_type(self.x.dtype)
        self.gt_box = with_shape(self.gt_box, "gt_box", (batch, "B", 4), "x implies")
        self.gt_label = with_shape(self.gt_label, "gt_label", self.gt_box.shape[:2], "gt_box implies")
        self._present = present_boxes(self.gt_box, real)
        check_labels("gt_label", self.gt_label, self._present, self.class_num, f"class_num is {self.class_num}")
        loss_grad = self._loss_grad(batch).astype(real)
        self.problem = LevelProblem(
            x=self.x,
            truth=Truth.gather(self.gt_box, self.gt_label, self._present, real),
            scores=self._scores()[self._present].astype(real),
            anchors=(np.reshape(self.anchors, (-1, 2)) / self.downsample_ratio / [width, height]).astype(real),
            anchor_mask=self.anchor_mask,
            class_num=self.class_num,
            ignore_thresh=self.ignore_thresh,
            scale_x_y=self.scale_x_y,
            smoothing=min(1 / self.class_num, _MOST_SMOOTHING) if self.use_label_smooth else 0.0,
            return_masks=self.return_masks,
            loss_grad=loss_grad if self.return_grad else None,
        )

    def _check_anchor_mask(self) -> None:
        count = count_anchors(self.anchors)
        if not self.anchor_mask:
            raise BadArgumentError("anchor_mask must name at least one anchor.", "anchor_mask")
        if max(self.anchor_mask) >= count:
            raise BadArgumentError(
                f"anchor_mask has {max(self.anchor_mask)}, but anchors are numbered 0 to {count - 1}.", "anchor_mask"
            )

    def _scores(self) -> Array:
        if self.gt_score is None:
            return np.ones(self._present.shape)
        scores = with_shape(self.gt_score, "gt_score", self._present.shape, "gt_box implies")
        sound = (scores >= 0) & (scores <= np.float64(LARGEST))
        refuse_rows("gt_score", self._present & ~sound, "score", scores, f"a score is from 0 to {LARGEST}")
        return scores

    def _loss_grad(self, batch: int) -> Array:
        if self.loss_grad is None:
            return np.ones(batch)
        weights = with_shape(self.loss_grad, "loss_grad", [batch], "x implies")
        if not (sound := np.abs(weights, dtype=np.float64) <= LARGEST).all():
            place = TensorValue("loss_grad", weights, (int(sound.argmin()),))
            raise BadArgumentError(f"{place}, but it must be a finite number no larger than {LARGEST}.", "loss_grad")
        return weights

    @property
    def answer_values(self) -> int:
        masks = self.x.size // (5 + self.class_num) + self.gt_label.size
        return 5 * self.batch + masks * self.return_masks + self.x.size * self.return_grad

    def respond(self, losses: LevelLosses) -> YoloLossResponse:
        matches = None
        if self.return_masks:
            matches = np.full(self._present.shape, -1, np.int32)
            matches[self._present] = losses.matches
        parts = losses.parts
        return YoloLossResponse(parts.sum(axis=0), YoloParts(*parts), losses.objectness_mask, matches, losses.x_grad)
