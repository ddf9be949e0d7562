"""`yolo_loss` and `yolov3_loss`: the training loss of one YOLOv3 head, as PaddlePaddle computes it."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from ctypes import Structure, c_double, c_int, c_void_p
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from boxwright.core.budget import UNLIMITED, Budget
from boxwright.core.errors import BadArgumentError, BadShapeError
from boxwright.core.numerics import chunks, runs, scaled_sigmoid, sigmoid
from boxwright.core.tensor_forms import HostTensor, LabelTensor, Tensor
from boxwright.core.tensors import (
    Array,
    Real,
    TensorValue,
    not_finite_error,
    position_of_largest,
    real_type,
    reject_unscaled_integers,
    shape_text,
    with_shape,
)
from boxwright.core.validation import MAX_NUMBER, Count, Divisor, Extensible, Fraction, Index, Positive
from boxwright.devices.kernels import Kernel, blocks_for
from boxwright.devices.stream import Stream
from boxwright.operators.losses import (
    Truth,
    binary_cross_entropy,
    check_finite,
    check_fractions,
    check_labels,
    reject_non_finite_loss,
    reject_rows,
    softplus,
)
from boxwright.operators.yolo_box import count_anchors
from boxwright.postprocess.backend import Backend
from boxwright.postprocess.calls import Call, Response, Result, WholeResponse
from boxwright.postprocess.structs import View, upload_view
from boxwright.specs.families.common import CLASSES, OBJECTNESS

_MIN_SIDE = 1e-6
_MAX_SMOOTHING = 1 / 40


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

    problem: LevelProblem

    @abstractmethod
    def respond(self, losses: LevelLosses) -> Response[Result]: ...

    @property
    def batch(self) -> int:
        return len(self.problem.x)

    def compute(self, backend: Backend, budget: Budget) -> Response[Result]:
        if backend.gpu:
            return backend.gpu.run(_compute_on_gpu, self, on_callers_stream=self.on_gpu)
        return _compute_in_numpy(self, budget)


def check_head(x: Array, num_anchors: int, class_num: int, why: str) -> Array:
    x = with_shape(x, "x", ("N", num_anchors * (5 + class_num), "H", "W"), why)
    reject_unscaled_integers(x, "x")
    if not all(x.shape[2:]):
        raise BadShapeError(f"x has shape {shape_text(x.shape)}, but a loss needs at least one cell.", "x")
    return x


def present_boxes(gt_box: Array, real: Real) -> Array:
    """Check the centres and sizes that end each row of `gt_box`, and return which of its `[N, B]` rows are boxes."""
    centers, sizes = gt_box[..., -4:-2], gt_box[..., -2:]
    present: Array = np.logical_not((sizes < real(_MIN_SIDE)).any(axis=2))
    check_finite("gt_box", gt_box, present)
    check_fractions("gt_box", centers, sizes, present)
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
            smoothing=min(1 / self.class_num, _MAX_SMOOTHING) if self.use_label_smooth else 0.0,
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
        sound = (scores >= 0) & (scores <= np.float64(MAX_NUMBER))
        reject_rows("gt_score", self._present & ~sound, "score", scores, f"a score is from 0 to {MAX_NUMBER}")
        return scores

    def _loss_grad(self, batch: int) -> Array:
        if self.loss_grad is None:
            return np.ones(batch)
        weights = with_shape(self.loss_grad, "loss_grad", [batch], "x implies")
        if not (sound := np.abs(weights, dtype=np.float64) <= MAX_NUMBER).all():
            place = TensorValue("loss_grad", weights, (int(sound.argmin()),))
            raise BadArgumentError(f"{place}, but it must be a finite number no larger than {MAX_NUMBER}.", "loss_grad")
        return weights

    def respond(self, losses: LevelLosses) -> YoloLossResponse:
        matches = None
        if self.return_masks:
            matches = np.full(self._present.shape, -1, np.int32)
            matches[self._present] = losses.matches
        parts = losses.parts
        return YoloLossResponse(parts.sum(axis=0), YoloParts(*parts), losses.objectness_mask, matches, losses.x_grad)


@dataclass(frozen=True, eq=False)
class YoloV3LossResponse(WholeResponse):
    """The batch's loss, and its gradient if that was asked for."""

    loss: Tensor
    """`[1]`: the mean of the images' losses."""
    x_grad: Tensor | None = None
    """Shaped as `x`."""


@dataclass(eq=False, kw_only=True)
class YoloV3Loss(LevelCall[YoloV3LossResponse]):
    """The mean loss of one YOLOv3 head, with the arguments that PaddlePaddle's operator had in 2018."""

    name = "yolov3_loss"
    response = YoloV3LossResponse
    tensor_fields = ("x", "gt_box")

    x: Tensor
    """`[N, A*(5+C), H, H]`."""
    gt_box: HostTensor
    """`[N, B, 5]`: the label, then centre x, centre y, width and height, in fractions of the image."""
    anchors: tuple[Divisor, ...]
    """`A` widths and heights in input pixels, flat: w, h, w, h, ..."""
    class_num: Count
    img_height: Count
    """The side of the network's square input."""
    ignore_thresh: Fraction
    return_grad: bool = False

    def __post_init__(self) -> None:
        count = count_anchors(self.anchors)
        self.x = check_head(self.x, count, self.class_num, "anchors and class_num imply")
        (batch, channels, side, _), real = self.x.shape, real_type(self.x.dtype)
        with_shape(self.x, "x", (batch, channels, side, side), "img_height, unlike yolo_loss, needs a square grid:")
        self.gt_box = with_shape(self.gt_box, "gt_box", (batch, "B", 5), "a label and a box for each of x's images is")
        labels, present = self.gt_box[..., 0], present_boxes(self.gt_box, real)
        check_labels("gt_box", labels, present, self.class_num, f"class_num is {self.class_num}")
        truth = Truth.gather(self.gt_box[..., 1:], labels, present, real)
        self.problem = LevelProblem(
            x=self.x,
            truth=truth,
            scores=np.ones(len(truth.labels), real),
            anchors=(np.reshape(self.anchors, (-1, 2)) / self.img_height).astype(real),
            anchor_mask=tuple(range(count)),
            class_num=self.class_num,
            ignore_thresh=self.ignore_thresh,
            loss_grad=np.ones(batch, real) / batch if self.return_grad else None,
        )

    def respond(self, losses: LevelLosses) -> YoloV3LossResponse:
        shares = losses.parts.sum(axis=0) / self.batch  # an empty batch has none, and so a loss of 0
        return YoloV3LossResponse(shares.sum(keepdims=True), losses.x_grad)


class Targets(NamedTuple):
    """What the head should predict, with an entry for each of the batch's `M` true boxes."""

    matches: Array
    """The position of its anchor in `anchor_mask`, or -1 if another level has that anchor."""
    rows: Array
    """The prediction that it owns, counted by anchor, then down the grid, then across. Negative if there is none."""
    codes: Array
    """`[M, 4]`: what `sigmoid(tx)`, `sigmoid(ty)`, `tw` and `th` should be."""
    weights: Array
    """Of those four terms. Small boxes count for more."""


def assign(problem: LevelProblem, budget: Budget = UNLIMITED) -> Targets:
    centers, sizes, (height, width) = problem.truth.boxes[:, :2], problem.truth.boxes[:, 2:], problem.x.shape[2:]
    best = _best_anchors(sizes, problem.anchors, budget)
    positions = np.full(len(problem.anchors), -1, np.int32)
    positions[list(problem.anchor_mask[::-1])] = np.arange(len(problem.anchor_mask))[::-1]  # the first of equals wins
    matches = positions[best]

    places = centers * np.array([width, height], centers.dtype)
    cells = np.minimum(places.astype(np.int32), np.array([width - 1, height - 1], np.int32))
    rows = (matches * height + cells[:, 1]) * width + cells[:, 0]
    codes = np.hstack([places - cells.astype(places.dtype), np.log(sizes / problem.anchors[best])])
    return Targets(matches, rows, codes, (2 - sizes[:, 0] * sizes[:, 1]) * problem.scores)


def _best_anchors(sizes: Array, anchors: Array, budget: Budget) -> Array:
    """Return the anchor whose shape has the highest IoU with each size. The first wins a tie."""
    best, (anchor_widths, anchor_heights) = np.empty(len(sizes), np.intp), anchors.T
    for chunk in chunks(len(sizes), len(anchors)):
        budget.check_time()
        widths, heights = sizes[chunk, :1], sizes[chunk, 1:]
        shared = np.minimum(widths, anchor_widths) * np.minimum(heights, anchor_heights)
        best[chunk] = (shared / (anchor_widths * anchor_heights + widths * heights - shared)).argmax(axis=1)
    return best


_HAIR = 1e-3  # both bounds are loosened by this share, so that rounding cannot lose a pair
_VALUES_IN_WINDOWS = 3 * 2**14  # at once, for all the anchors
_WIDE = 1 / 4  # of the grid: picking pairs from a larger window can cost more than trying them all


class IgnoredRows:
    """Finds the ignored predictions, from one image's `[A, 4, H * W]` codes and its `[B, 4]` true boxes."""

    def __init__(self, problem: LevelProblem, budget: Budget) -> None:
        self._budget = budget
        self._anchors, self._scale = problem.own_anchors, problem.real(problem.scale_x_y)
        self._grid = np.array(problem.x.shape[:1:-1])  # width, height
        self._threshold, loose = problem.real(problem.ignore_thresh), problem.ignore_thresh * (1 - _HAIR)
        self._leeway, self._reach = (-math.log(loose), (1 - loose) / (2 * loose)) if loose else (math.inf, math.inf)

    def find(self, codes: Array, boxes: Array) -> Iterator[Array]:
        """Yield arrays of ignored rows, which count by anchor and then by cell. A row may come more than once."""
        middles = boxes[:, :2] * self._grid - 0.5
        halves = (boxes[:, 2:] * self._reach + 1e-6) * self._grid + self._scale / 2
        firsts = np.ceil(middles - halves).clip(0, self._grid).astype(np.intp)
        spans = (np.floor(middles + halves) + 1).clip(firsts, self._grid).astype(np.intp) - firsts
        if (wide := spans[:, 0] * spans[:, 1] > _WIDE * codes.shape[2]).any():
            yield from self._among_all(codes, boxes[wide])
            spans[wide] = 0
        yield from self._in_windows(codes, boxes, firsts, spans)

    def _among_all(self, codes: Array, boxes: Array) -> Iterator[Array]:
        anchor, cell = np.indices((len(codes), codes.shape[2])).reshape(2, -1)
        centers, sizes = self._decode(codes.transpose(1, 0, 2).reshape(4, -1), anchor, cell)
        for chunk in chunks(len(boxes), len(cell)):
            self._budget.check_time()
            above = _ious(centers[:, None], sizes[:, None], boxes[chunk].T[..., None]) > self._threshold
            yield np.flatnonzero(above.any(axis=0))

    def _in_windows(self, codes: Array, boxes: Array, firsts: Array, spans: Array) -> Iterator[Array]:
        ideal = np.log(boxes[:, 2:].T / self._anchors[:, :, None])  # [A, 2, B]
        corners, counts = firsts[:, 1] * self._grid[0] + firsts[:, 0], spans[:, 0] * spans[:, 1]
        for box, place in runs(np.zeros_like(counts), counts, _VALUES_IN_WINDOWS // len(codes)):
            self._budget.check_time()
            down, across = np.divmod(place, spans[:, 0][box])
            cell = corners[box] + down * self._grid[0] + across
            misses = np.abs(codes[:, 2].take(cell, axis=1) - ideal[:, 0].take(box, axis=1))
            anchor, at = np.divmod(np.flatnonzero(misses <= self._leeway), len(cell))
            box, cell = box[at], cell[at]
            near = np.flatnonzero(np.abs(codes[anchor, 3, cell] - ideal[anchor, 1, box]) <= self._leeway)
            anchor, box, cell = anchor[near], box[near], cell[near]
            ious = _ious(*self._decode(codes[anchor, :, cell].T, anchor, cell), boxes[box].T)
            yield (anchor * codes.shape[2] + cell)[ious > self._threshold]

    def _decode(self, codes: Array, anchor: Array, cell: Array) -> tuple[Array, Array]:
        """Return `[2, K]` centres and sizes from `[4, K]` codes."""
        centers = np.array(np.divmod(cell, self._grid[0])[::-1], codes.dtype) + scaled_sigmoid(codes[:2], self._scale)
        centers -= (self._scale - 1) / 2
        centers /= self._grid[:, None].astype(codes.dtype)
        return centers, np.exp(codes[2:]) * self._anchors.T.take(anchor, axis=1)


def _ious(centers: Array, sizes: Array, boxes: Array) -> Array:
    """The first axis holds x and y, or a box's four numbers. The steps are those of yolo_loss.cu."""
    overlaps = (sizes + boxes[2:]) / 2 - np.abs(centers - boxes[:2])
    np.minimum(overlaps, sizes, out=overlaps).clip(0, boxes[2:], out=overlaps)
    shared = overlaps[0] * overlaps[1]
    ious: Array = shared / (sizes[0] * sizes[1] + boxes[2] * boxes[3] - shared)
    return ious


_MIN_SCORE = 1e-5  # a prediction whose true box scores no more than this counts as background


def _compute_in_numpy(call: LevelCall[Any], budget: Budget) -> Response[Any]:
    problem, targets, ignored = call.problem, assign(call.problem, budget), IgnoredRows(call.problem, budget)
    parts = np.empty((4, call.batch), problem.real)
    masks = np.empty(problem.mask_shape, problem.real) if problem.return_masks else None
    x_grad = None if problem.loss_grad is None else np.zeros(problem.x.shape, problem.real)
    for number in range(call.batch):
        budget.check_time()
        image = _Image(problem, targets, number, x_grad)
        mask = image.objectness_mask(ignored)
        xy, wh, classification = image.box_losses(budget)
        parts[:, number] = xy, wh, image.objectness_loss(mask), classification
        if not math.isfinite(parts[:, number].sum()):
            raise not_finite_error(image.suspects)
        if masks is not None:
            masks[number] = mask.reshape(masks.shape[1:])
    return call.respond(LevelLosses(parts, targets.matches, masks, x_grad))


class _Image:
    """Computes one image's losses. Each also adds its slope to `x_grad`, if there is one."""

    def __init__(self, problem: LevelProblem, targets: Targets, number: int, x_grad: Array | None) -> None:
        self._problem, self._targets, self._number = problem, targets, number
        self._span = span = problem.truth.span(number)
        self._owners = (targets.rows[span] >= 0).nonzero()[0] + span.start
        _, anchors, *grid = problem.mask_shape
        self._logits = problem.x[number].reshape(anchors, -1, *grid)  # a view, however x lies
        self._dense = self._logits[:, :CLASSES].astype(problem.real, copy=False).reshape(anchors, CLASSES, -1)
        self._slopes = None if x_grad is None else x_grad[number].reshape(self._logits.shape)
        self._loss_grad = None if problem.loss_grad is None else problem.loss_grad[number]
        self.suspects: list[TensorValue] = []
        """The logits behind the largest terms."""

    def objectness_mask(self, ignored: IgnoredRows) -> Array:
        """Return `[A * H * W]`: a true box's score where it owns the prediction, -1 where that is ignored, or 0."""
        codes, boxes = self._dense[:, :OBJECTNESS], self._problem.truth.boxes[self._span]
        mask = np.zeros(codes.size // OBJECTNESS, codes.dtype)
        if len(boxes):
            if math.isnan(codes.max()):  # it could hide an overlap
                anchor, channel, cell = position_of_largest(codes)
                raise not_finite_error([self._place(anchor * codes.shape[2] + cell, channel)])
            for rows in ignored.find(codes, boxes):
                mask[rows] = -1
            mask[self._targets.rows[self._owners]] = self._problem.scores[self._owners]  # the last of equals stays
        return mask

    def objectness_loss(self, mask: Array) -> Any:
        logits, marked = self._dense[:, OBJECTNESS].ravel(), (mask != 0).nonzero()[0]
        ignored, owned = marked[mask[marked] < 0], marked[mask[marked] > _MIN_SCORE]
        terms = softplus(logits)
        terms[ignored], terms[owned] = 0, mask[owned] * softplus(-logits[owned])
        self.suspects.append(self._place(int(terms.argmax()), OBJECTNESS))
        if self._slopes is not None:
            slopes = sigmoid(logits)
            slopes[ignored], slopes[owned] = 0, -mask[owned] * sigmoid(-logits[owned])
            self._slopes[:, OBJECTNESS] = (slopes * self._loss_grad).reshape(self._problem.mask_shape[1:])
        return terms.sum()

    def box_losses(self, budget: Budget) -> Array:
        """Return the parts xy, wh and classification."""
        problem, targets, depth = self._problem, self._targets, self._logits.shape[1]
        totals = np.zeros(depth, problem.real)
        for chunk in chunks(len(self._owners), depth):
            budget.check_time()
            owners = self._owners[chunk]
            anchors, down, across = np.unravel_index(targets.rows[owners], problem.mask_shape[1:])
            logits = self._logits[anchors, :, down, across].astype(problem.real, copy=False)  # [B, 5 + C]
            logits[:, OBJECTNESS] = 0  # it has a part of its own
            wanted, weights = np.full_like(logits, problem.smoothing), np.zeros_like(logits)
            wanted[np.arange(len(owners)), CLASSES + problem.truth.labels[owners]] = 1 - problem.smoothing
            wanted[:, :OBJECTNESS] = targets.codes[owners]
            weights[:, :OBJECTNESS], weights[:, CLASSES:] = targets.weights[owners, None], problem.scores[owners, None]

            terms, misses = binary_cross_entropy(logits, wanted), logits[:, 2:4] - wanted[:, 2:4]
            terms[:, 2:4] = np.abs(misses)
            terms *= weights
            totals += terms.sum(axis=0)
            worst, channel = position_of_largest(np.abs(terms))
            self.suspects.append(self._place(targets.rows.item(owners[worst]), channel))
            if self._slopes is not None:
                slopes = sigmoid(logits) - wanted
                slopes[:, 2:4] = np.where(misses > 0, 1, -1)
                places = np.ravel_multi_index((anchors, np.arange(depth)[:, None], down, across), self._slopes.shape)
                np.add.at(self._slopes.reshape(-1), places.T.ravel(), (slopes * weights * self._loss_grad).ravel())
        return np.add.reduceat(totals, [0, 2, OBJECTNESS])

    def _place(self, row: int, channel: int) -> TensorValue:
        _, depth, height, width = self._logits.shape
        anchor, cell = divmod(row, height * width)
        return TensorValue("x", self._problem.x, (self._number, anchor * depth + channel, *divmod(cell, width)))


class Problem(Structure):
    _fields_ = (
        ("x", View),
        *((name, c_void_p) for name in ("anchors", "starts", "boxes", "labels", "scores", "rows", "codes", "weights")),
        *((name, c_void_p) for name in ("loss_grad", "block_losses", "parts", "objectness_mask", "x_grad")),
        *((name, c_int) for name in ("images", "image_blocks", "num_anchors", "classes", "height", "width")),
        *((name, c_double) for name in ("ignore_thresh", "scale_x_y", "smoothing")),
    )


def _compute_on_gpu(stream: Stream, call: LevelCall[Any]) -> Response[Any]:
    level, targets, real = call.problem, assign(call.problem), call.problem.real
    batch, num_anchors, height, width = level.mask_shape
    image_blocks = blocks_for(num_anchors * height * width)
    outputs = {"parts": stream.allocate((4, batch), real)}
    if level.return_masks:
        outputs["objectness_mask"] = stream.allocate(level.mask_shape, real)
    if level.loss_grad is not None:
        outputs["x_grad"] = stream.zeros(level.x.shape, real)
    problem = Problem(
        x=upload_view(stream, level.x, channel_axis=1),
        **stream.addresses(
            anchors=level.own_anchors,
            **level.truth._asdict(),
            scores=level.scores,
            rows=targets.rows,
            codes=targets.codes,
            weights=targets.weights,
            loss_grad=level.loss_grad,
            block_losses=stream.allocate((batch, image_blocks), real),
            **outputs,
        ),
        images=batch,
        image_blocks=image_blocks,
        num_anchors=num_anchors,
        classes=level.class_num,
        height=height,
        width=width,
        ignore_thresh=level.ignore_thresh,
        scale_x_y=level.scale_x_y,
        smoothing=level.smoothing,
    )
    stream.launch(Kernel("yolo_loss.cu", "objectness_loss", real), batch * image_blocks, problem)
    stream.launch(Kernel("yolo_loss.cu", "box_losses", real), batch, problem)
    found = dict(zip(outputs, stream.download(*outputs.values()), strict=True))
    if not np.isfinite(found["parts"].sum(axis=0)).all():
        reject_non_finite_loss(call)
    return call.respond(LevelLosses(found["parts"], targets.matches, found.get("objectness_mask"), found.get("x_grad")))
