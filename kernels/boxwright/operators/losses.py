"""What the loss operators share: cross-entropies, a batch's ground truth, and the checks on it.

The checks take `[N, B, ...]` tensors, with `B` rows for each of `N` images, and `is_present [N, B]`, which tells the
ground-truth boxes from the padding. Padding may hold anything.
"""

from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from boxwright.core.budget import UNLIMITED
from boxwright.core.errors import BadArgumentError, NotFiniteError
from boxwright.core.ground_truth import row_text
from boxwright.core.numerics import subtract_max
from boxwright.core.tensors import Array, Real, TensorValue, fetch_to_host, not_finite_error, position_of_largest
from boxwright.postprocess.backend import NUMPY

MAX_BOX_SIDE = 2
"""A box this wide covers the image wherever its center is, so a larger number is not a fraction of the image."""


class PackedTruth(NamedTuple):
    """A batch's `M` ground-truth boxes in order, without their padding."""

    boxes: Array
    """`[M, 4]`, in the operator's own format."""
    labels: Array
    """`[M]`."""
    starts: Array
    """`[N + 1]`: where each image's boxes start, and where the last image's end."""

    @classmethod
    def pack(cls, boxes: Array, labels: Array, is_present: Array, real: Real) -> "PackedTruth":
        """Keep the rows of `boxes [N, B, 4]` and `labels [N, B]` that are present."""
        starts = np.zeros(len(is_present) + 1, np.int32)
        is_present.sum(axis=1).cumsum(out=starts[1:])
        return cls(boxes[is_present].astype(real), labels[is_present].astype(np.int32), starts)

    def span(self, image: int) -> slice:
        """Return the slice of `boxes` and `labels` that belongs to one image."""
        start, stop = self.starts[image : image + 2].tolist()
        return slice(start, stop)


def binary_cross_entropy(logits: Array, targets: Array) -> Array:
    """Return the cross-entropy of each `sigmoid(logit)` against its target, which lies from 0 to 1."""
    entropies: Array = logits * ((logits > 0) - targets)
    entropies += _softplus_tail(logits)
    return entropies


def softplus(logits: Array) -> Array:
    """Return `log(1 + exp(logits))`, which is the binary cross-entropy against a target of 0."""
    entropies: Array = logits.clip(0, np.inf)
    entropies += _softplus_tail(logits)
    return entropies


def softmax_cross_entropy(logits: Array, targets: Array) -> Array:
    """Return the `[G]` cross-entropies of the columns of `[K, G]` logits. `targets [G]` has each one's right row."""
    shifted = subtract_max(logits)
    target_logits = shifted[targets, np.arange(len(targets))]
    totals = np.exp(shifted, shifted).sum(axis=0)
    entropies: Array = np.log(totals) - target_logits
    return entropies


def check_finite(field: str, tensor: Array, is_present: Array) -> None:
    """Reject a NaN or an infinity in a ground-truth box of `tensor [N, B, columns]`."""
    is_bad = ~np.isfinite(tensor) & is_present[..., None]
    if is_bad.any():
        raise not_finite_error([TensorValue(field, tensor, position_of_largest(is_bad))])


def check_labels(field: str, labels: Array, is_present: Array, num_classes: int, reason: str) -> None:
    """Reject any of `labels [N, B]` that is not a class. `reason` tells the user why there are `num_classes`."""
    is_valid = (labels >= 0) & (labels < np.int64(num_classes)) & (labels == np.floor(labels))
    rule = f"{reason}, so classes are whole numbers from 0 to {num_classes - 1}"
    reject_rows(field, is_present & ~is_valid, "class", labels, rule)


def check_fractions(field: str, centers: Array, sizes: Array, is_present: Array) -> None:
    """Reject ground-truth boxes that are not in fractions of the image. `centers` and `sizes` are `[N, B, 2]`."""
    rule = "boxes are fractions of the image. These look like pixels: divide by the image's width and height"
    for noun, values in (("center", centers), ("size", sizes)):
        looks_like_pixels = (values > MAX_BOX_SIDE).any(axis=2)
        reject_rows(field, is_present & looks_like_pixels, noun, values, rule)
    is_outside = ((centers < 0) | (centers > 1)).any(axis=2)
    rule = "a center must lie from 0 to 1. Clip the box, or drop it"
    reject_rows(field, is_present & is_outside, "center", centers, rule)


def reject_rows(field: str, is_bad: Array, noun: str, values: Array, rule: str) -> None:
    """Raise `BadArgumentError` for the first row that `is_bad [N, B]`, as "... has `noun` `values`, but `rule`"."""
    if is_bad.any():
        image, row = position_of_largest(is_bad)
        shown = row_text(values[image, row])
        raise BadArgumentError(f"{field}, image {image}, row {row}, has {noun} {shown}, but {rule}.", field)


def reject_non_finite_loss(call: Any) -> NoReturn:
    """Raise the error for a loss that a kernel found not to be finite, by letting NumPy find the cause.

    NumPy's result is never used, or it would hide a broken kernel from the self-test.
    """
    host_tensors = {name: fetch_to_host(getattr(call, name)) for name in call.tensor_fields}
    replace(call, **host_tensors).compute(NUMPY, UNLIMITED)
    raise NotFiniteError("The result is too large to be finite.")


def _softplus_tail(logits: Array) -> Array:
    """Return `log1p(exp(-|logits|))`. Without AVX-512, `log` and a correction take a quarter of `log1p`'s time."""
    tail: Array = np.abs(logits)
    np.negative(tail, tail)
    np.exp(tail, tail)
    rounded = tail + 1
    tail -= rounded - 1  # This is what the rounding lost.
    tail /= rounded
    tail += np.log(rounded, rounded)
    return tail
