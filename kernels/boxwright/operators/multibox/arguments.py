"""The arguments and response of `multibox_target`."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from boxwright.base.arrays import (
    Array,
    Real,
    TensorValue,
    first_not_finite,
    not_finite_error,
    position_of_largest,
    real_type,
    refuse_quantised,
    shape_text,
    with_shape,
)
from boxwright.base.fields import Between, Divisor, Fraction, Index
from boxwright.errors import BadArgumentError, BadShapeError
from boxwright.operators.call import Call, Result, WholeResponse
from boxwright.operators.truth import Truth, check_finite, check_fractions, check_labels, refuse_rows
from boxwright.wire.tensors import HostTensor, Tensor

PAIRS_FOR_A_TURN = 4096
"""However few the anchors, a true box's turn to choose one takes as long as so many comparisons."""
LEAST_IOU = 1e-6
"""A true box claims an anchor of its own only if their IoU is above this."""

_PADDING = -1
_BYTES_FOR_A_BOX = 200
_FARTHEST_CORNER = 10  # an anchor may overhang the image a long way, but not by this much


def count_matching_values(anchors: int, classes: int) -> int:
    """Return the most numbers that one image's matching and loss hold at once."""
    return anchors * (3 * classes + 40)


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
        refuse_quantised(self.cls_pred, "cls_pred")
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
        refuse_rows("label", inverted, "corners", corners, "they must be x1, y1, x2, y2, with no negative size")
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

    @property
    def box_pairs(self) -> int:
        return len(self.truth.labels) * (len(self.priors) + PAIRS_FOR_A_TURN)

    def count_working_bytes(self, answer_values: int) -> int:
        values = answer_values + count_matching_values(len(self.priors), self.cls_pred.shape[1])
        return values * np.dtype(self.real).itemsize + len(self.truth.labels) * _BYTES_FOR_A_BOX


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

    @property
    def answer_values(self) -> int:
        return self.batch * len(self.priors) * 9
