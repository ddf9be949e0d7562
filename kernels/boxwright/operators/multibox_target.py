"""`multibox_target`: assign ground-truth boxes to an SSD's anchors, as MXNet's `MultiBoxTarget` does."""

import math
from collections.abc import Iterator
from ctypes import Structure, c_double, c_int, c_void_p
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.errors import BadArgumentError, BadShapeError, NotFiniteError
from boxwright.core.numerics import chunks, largest, softmax
from boxwright.core.tensor_forms import HostTensor, Tensor
from boxwright.core.tensors import (
    Array,
    GpuTensor,
    Real,
    TensorValue,
    first_not_finite,
    not_finite_error,
    position_of_largest,
    real_type,
    reject_unscaled_integers,
    shape_text,
    with_shape,
)
from boxwright.core.validation import Between, Divisor, Fraction, Index
from boxwright.devices.kernels import Kernel, blocks_for
from boxwright.devices.stream import Stream
from boxwright.operators.losses import (
    Truth,
    check_finite,
    check_fractions,
    check_labels,
    reject_non_finite_loss,
    reject_rows,
)
from boxwright.postprocess.backend import Backend
from boxwright.postprocess.calls import Call, Result, WholeResponse
from boxwright.postprocess.cuda import RECORDS
from boxwright.postprocess.structs import View, upload_view

PAIRS_FOR_A_TURN = 4096
"""However few the anchors, a true box's turn to choose one takes as long as so many comparisons."""
MIN_IOU = 1e-6
"""A true box claims an anchor of its own only if their IoU is above this."""

_PADDING = -1
_FARTHEST_CORNER = 10  # an anchor may overhang the image a long way, but not by this much


@dataclass(eq=False, kw_only=True)
class Matching(Call[Result]):
    """The arguments that say which anchors are positive, negative and ignored."""

    anchor: HostTensor
    """`[1, P, 4]` or `[P, 4]`: x1, y1, x2, y2, in fractions of the image."""
    label: HostTensor
    """`[N, B, 5]`: the class, then x1, y1, x2, y2. A class of -1 marks padding, and further columns are ignored."""
    cls_pred: Tensor
    """`[N, K, P]` logits, with the background first."""
    overlap_threshold: Annotated[float, Between(-1, 1)] = 0.5
    """An anchor whose best IoU is above this is positive. At 0 or under, a true box gets only its best anchor."""
    ignore_label: float = -1.0
    negative_mining_ratio: float = -1.0
    """Negatives for each positive. At 0 or under there is no mining, and all other anchors are negative."""
    negative_mining_thresh: Fraction = 0.5
    """Mining takes only anchors whose best IoU is under this."""
    minimum_negative_samples: Index = 0
    variances: tuple[Divisor, Divisor, Divisor, Divisor] = (0.1, 0.1, 0.2, 0.2)

    def __post_init__(self) -> None:
        self.priors = self._priors()
        self.cls_pred = with_shape(self.cls_pred, "cls_pred", ("N", "K", len(self.priors)), "anchor implies")
        reject_unscaled_integers(self.cls_pred, "cls_pred")
        if self.batch and self.cls_pred.shape[1] < 2:
            shape = shape_text(self.cls_pred.shape)
            raise BadShapeError(f"cls_pred has shape {shape}, but needs the background and a class.", "cls_pred")
        with np.errstate(all="ignore"):  # padding may hold anything
            self.truth = self._truth()

    def _priors(self) -> Array:
        """Check the anchors, and return them as `[P, 4]` in the type of the computation."""
        shape = (1, "P", 4) if self.anchor.ndim > 2 else ("P", 4)
        anchor = with_shape(self.anchor, "anchor", shape, "all images share one set:")
        if not anchor.size:
            raise BadShapeError("anchor must have at least one box.", "anchor")
        if position := first_not_finite(anchor):
            raise not_finite_error([TensorValue("anchor", anchor, position)])
        farthest = TensorValue("anchor", anchor, position_of_largest(np.abs(anchor)))
        if abs(farthest.value) > _FARTHEST_CORNER:
            raise BadArgumentError(
                f"{farthest}, which looks like pixels: anchors are fractions of the image.", "anchor"
            )
        priors: Array = anchor.reshape(-1, 4).astype(self.real)
        if (inverted := (priors[:, 2] < priors[:, 0]) | (priors[:, 3] < priors[:, 1])).any():
            raise BadArgumentError(f"anchor {inverted.argmax()} has a negative size: give x1, y1, x2, y2.", "anchor")
        return priors

    def _truth(self) -> Truth:
        columns = max(self.label.shape[2], 5) if self.label.ndim == 3 else 5
        label = with_shape(self.label, "label", (self.batch, "B", columns), "cls_pred implies")[..., :5]
        classes, corners, count = label[..., 0], label[..., 1:].astype(np.float64), self.cls_pred.shape[1] - 1
        present = classes != _PADDING
        check_finite("label", label, present)
        check_labels("label", classes, present, count, f"cls_pred has {count} after the background, and -1 is padding")
        low, high = corners[..., :2], corners[..., 2:]
        check_fractions("label", (low + high) / 2, high - low, present)
        inverted = present & (high < low).any(axis=2)
        reject_rows("label", inverted, "corners", corners, "they must be x1, y1, x2, y2, with no negative size")
        return Truth.gather(corners, classes, present, self.real)

    @property
    def real(self) -> Real:
        return real_type(self.cls_pred.dtype)

    @property
    def positive_iou(self) -> float:
        """An anchor is positive if its best IoU is above this."""
        return self.overlap_threshold if self.overlap_threshold > 0 else np.inf

    @property
    def mines(self) -> bool:
        return self.negative_mining_ratio > 0

    @property
    def batch(self) -> int:
        return len(self.cls_pred)


@dataclass(frozen=True, eq=False)
class MultiboxTargetResponse(WholeResponse):
    """What each anchor should predict."""

    loc_target: Tensor
    """`[N, 4P]`: the true box's code at a positive anchor, and zeros elsewhere."""
    loc_mask: Tensor
    """`[N, 4P]`: ones at a positive anchor."""
    cls_target: Tensor
    """`[N, P]`: the class plus 1, or 0 for a negative, or `ignore_label`."""


@dataclass(eq=False, kw_only=True)
class MultiboxTarget(Matching[MultiboxTargetResponse]):
    """Assign true boxes to an SSD's anchors, as MXNet's MultiBoxTarget does."""

    name = "multibox_target"
    response = MultiboxTargetResponse
    tensor_fields = ("anchor", "label", "cls_pred")

    def compute(self, backend: Backend, budget: Budget) -> MultiboxTargetResponse:
        if backend.gpu:
            return backend.gpu.run(_compute_on_gpu, self, on_callers_stream=self.on_gpu)
        return _compute_in_numpy(self, budget)


_ALL = slice(None)


class Matches(NamedTuple):
    """How one image's true boxes were matched, with an entry for each anchor."""

    owners: Array
    """The true box of a positive anchor, and -1 for the others."""
    best_ious: Array


class Matcher:
    """Matches true boxes to anchors. It holds a few boxes' IoUs at a time, so its memory does not grow with them."""

    def __init__(self, anchors: Array, positive_iou: float, budget: Budget) -> None:
        self._budget = budget
        self._x1, self._y1, self._x2, self._y2 = anchors.T.copy()
        self._areas = (self._x2 - self._x1) * (self._y2 - self._y1)
        self._threshold = anchors.dtype.type(positive_iou)

    def match(self, boxes: Array) -> Matches:
        owners, best_ious = np.full(len(self._areas), -1), np.zeros_like(self._areas)
        wishes: list[tuple[float, int]] = []  # each box's best IoU, and the lowest anchor that has it
        for chunk in chunks(len(boxes), len(self._areas)):
            self._budget.check_time()
            ious = self._ious(boxes[chunk])
            favourites, top = ious.argmax(axis=1), ious.max(axis=0)
            wishes += zip(ious[np.arange(len(ious)), favourites].tolist(), favourites.tolist(), strict=True)
            won = ((top > self._threshold) & (top > best_ious)).nonzero()[0]
            owners[won] = ious.take(won, axis=1).argmax(axis=0) + chunk.start
            np.maximum(best_ious, top, out=best_ious)
        self._pair_off(boxes, wishes, owners)
        return Matches(owners, best_ious)

    def _pair_off(self, boxes: Array, wishes: list[tuple[float, int]], owners: Array) -> None:
        """Give each box an anchor of its own, as if the best remaining pair were taken again and again.

        A box and an anchor that are each other's best would be taken so, whatever else is. If a box's anchor has gone,
        a chain leads from it to its best free anchor, to that anchor's best free box, and so on, each pair better than
        the last, until it reaches such a couple. So there are at most three searches for each box.
        """
        least = self._areas.dtype.type(MIN_IOU)
        is_free, is_waiting = np.ones(len(owners), bool), np.ones(len(boxes), bool)
        boxes, first_wishes = np.asfortranarray(boxes), wishes.copy()
        for first in sorted(range(len(boxes)), key=lambda box: -first_wishes[box][0]):
            iou, anchor = first_wishes[first]
            if is_waiting[first] and is_free[anchor] and iou > least:  # no pair that is left is better
                owners[anchor], is_free[anchor], is_waiting[first] = first, False, False
            chain = [first] if is_waiting[first] else []
            while chain:
                box = chain[-1]
                iou, anchor = wishes[box]
                if iou > least and not is_free[anchor]:
                    self._budget.spend_on_matching(len(owners) + PAIRS_FOR_A_TURN)
                    ious = self._ious(boxes[box : box + 1])[0] * is_free
                    iou, anchor = wishes[box] = ious.item(best := int(ious.argmax())), best
                if not iou > least:
                    is_waiting[chain.pop()] = False
                elif (rival := self._find_best_box(boxes, is_waiting, anchor)) == box:
                    owners[anchor], is_free[anchor], is_waiting[chain.pop()] = box, False, False
                else:
                    chain.append(rival)

    def _find_best_box(self, boxes: Array, is_waiting: Array, anchor: int) -> int:
        self._budget.check_time()
        return int((self._ious(boxes, slice(anchor, anchor + 1))[:, 0] * is_waiting).argmax())

    def _ious(self, boxes: Array, anchors: slice = _ALL) -> Array:
        """`[B, P]`, with the bits that MXNet gets. `clip` is twice as quick as `minimum` and `maximum` here."""
        x1, y1, x2, y2 = boxes.T[:, :, None]
        shared: Array = self._x2[anchors].clip(x1, x2)
        shared -= (spare := self._x1[anchors].clip(x1, x2))
        heights = self._y2[anchors].clip(y1, y2)
        heights -= self._y1[anchors].clip(y1, y2, out=spare)
        shared *= heights
        areas = np.maximum((x2 - x1) * (y2 - y1), np.finfo(boxes.dtype).tiny)  # or two empty boxes would give 0 / 0
        unions = np.add(self._areas[anchors], areas, out=spare)
        unions -= shared
        shared /= unions
        return shared


_NOT_A_CANDIDATE = 2  # more than any probability


class Assignment(NamedTuple):
    """One image's positive and negative anchors. Those in neither list are ignored."""

    positives: Array
    negatives: Array
    classes: Array
    """For each positive, its row of `cls_pred`."""
    codes: Array
    """`[positives, 4]`."""


def _compute_in_numpy(call: MultiboxTarget, budget: Budget) -> MultiboxTargetResponse:
    batch, count = call.batch, len(call.priors)
    loc_target, loc_mask = (np.zeros((batch, 4 * count), call.real) for _ in range(2))
    cls_target = np.full((batch, count), call.ignore_label, call.real)
    for image, (positives, negatives, classes, codes) in enumerate(assignments(call, budget)):
        loc_target[image].reshape(-1, 4)[positives], loc_mask[image].reshape(-1, 4)[positives] = codes, 1
        cls_target[image][positives], cls_target[image][negatives] = classes, 0
    return MultiboxTargetResponse(loc_target, loc_mask, cls_target)


def assignments(call: Matching[Any], budget: Budget) -> Iterator[Assignment]:
    matcher = Matcher(call.priors, call.positive_iou, budget)
    for image in range(call.batch):
        budget.check_time()
        span = call.truth.span(image)
        boxes, labels = call.truth.boxes[span], call.truth.labels[span]
        matches = matcher.match(boxes)
        positives = (matches.owners >= 0).nonzero()[0]
        if call.mines:
            negatives = _hardest_negatives(call, image, matches, len(positives))
        else:
            negatives = (matches.owners < 0).nonzero()[0] if len(boxes) else np.empty(0, np.intp)
        owners = matches.owners[positives]
        yield Assignment(positives, negatives, labels[owners] + 1, _codes(call, positives, boxes[owners]))


def _hardest_negatives(call: Matching[Any], image: int, matches: Matches, positives: int) -> Array:
    candidates = (matches.owners < 0) & (matches.best_ious < call.real(call.negative_mining_thresh))
    logits = call.cls_pred[image].astype(call.real, copy=False)
    background = np.where(candidates, softmax(logits, row=0), _NOT_A_CANDIDATE)
    if math.isnan(largest(background)):
        raise not_finite_error(logits_of(call, image, int(background.argmax())))

    wanted = max(int(call.real(call.negative_mining_ratio) * positives), call.minimum_negative_samples)
    if not (count := min(wanted, int(np.count_nonzero(candidates)))):
        return np.empty(0, np.intp)
    last = np.partition(background, count - 1)[count - 1]
    return np.concatenate([(background < last).nonzero()[0], (background == last).nonzero()[0]])[:count]


def _codes(call: Matching[Any], positives: Array, boxes: Array) -> Array:
    anchors, boxes = call.priors[positives].T, boxes.T
    sizes = anchors[2:] - anchors[:2]
    shifts = ((boxes[:2] + boxes[2:]) / 2 - (anchors[:2] + anchors[2:]) / 2) / sizes
    codes: Array = np.concatenate([shifts, np.log((boxes[2:] - boxes[:2]) / sizes)]).T
    codes /= np.array(call.variances, call.real)
    if position := first_not_finite(codes):
        raise NotFiniteError(f"anchor {positives[position[0]]} is so small that its code is not finite.", "anchor")
    return codes


def logits_of(call: Matching[Any], image: int, anchor: int) -> list[TensorValue]:
    return [TensorValue("cls_pred", call.cls_pred, (image, row, anchor)) for row in range(call.cls_pred.shape[1])]


class Problem(Structure):
    _fields_ = (
        *((name, View) for name in ("cls_pred", "loc_pred")),
        *(
            (name, c_void_p)
            for name in ("anchors", "starts", "boxes", "labels", "owners", "claims", "ease", "not_finite")
        ),
        *((name, c_void_p) for name in ("loc_target", "loc_mask", "cls_target", "sums", "num_positive")),
        *((name, c_int) for name in ("images", "count", "classes", "minimum_negative_samples")),
        *((name, c_double) for name in ("overlap_threshold", "ignore_label")),
        *((name, c_double) for name in ("negative_mining_ratio", "negative_mining_thresh")),
        ("variances", c_double * 4),
    )


def _compute_on_gpu(stream: Stream, call: MultiboxTarget) -> MultiboxTargetResponse:
    batch, count = call.batch, len(call.priors)
    problem, not_finite = assign_on_gpu(stream, call, reads_logits=call.mines)
    outputs = [stream.allocate((batch, width), call.real) for width in (4 * count, 4 * count, count)]
    problem.loc_target, problem.loc_mask, problem.cls_target = (output.address for output in outputs)
    stream.launch(Kernel("multibox.cu", "write_targets", call.real), blocks_for(batch * count), problem)
    fault, *targets = stream.download(not_finite, *outputs)
    if fault.item():
        reject_non_finite_loss(call)
    return MultiboxTargetResponse(*targets)


def assign_on_gpu(stream: Stream, call: Matching[Any], *, reads_logits: bool) -> tuple[Problem, GpuTensor]:
    real, shape, not_finite = call.real, (call.batch, len(call.priors)), stream.zeros([1], np.int32)
    problem = Problem(
        cls_pred=upload_view(stream, call.cls_pred, channel_axis=1) if reads_logits else View(),
        **stream.addresses(
            anchors=call.priors,
            **call.truth._asdict(),
            owners=stream.allocate(shape, np.int32),
            claims=stream.allocate(shape, real),
            ease=stream.allocate(shape, RECORDS[real].Key) if call.mines else None,
            not_finite=not_finite,
        ),
        images=call.batch,
        count=len(call.priors),
        classes=call.cls_pred.shape[1],
        minimum_negative_samples=call.minimum_negative_samples,
        overlap_threshold=call.positive_iou,
        ignore_label=call.ignore_label,
        negative_mining_ratio=call.negative_mining_ratio,
        negative_mining_thresh=call.negative_mining_thresh,
        variances=call.variances,
    )
    stream.launch(Kernel("multibox.cu", "compare", real), blocks_for(shape[0] * shape[1]), problem)
    stream.launch(Kernel("multibox.cu", "pair_off", real), call.batch, problem)
    if call.mines:
        stream.launch(Kernel("multibox.cu", "mine", real), call.batch, problem)
    return problem, not_finite
