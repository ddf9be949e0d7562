"""What the loss operators share: cross-entropies, and checks on ground-truth boxes."""

from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from boxwright.core.budget import UNLIMITED
from boxwright.core.errors import BadArgumentError, NotFiniteError
from boxwright.core.numerics import subtract_max
from boxwright.core.tensors import Array, Real, TensorValue, fetch_to_host, not_finite_error, position_of_largest
from boxwright.postprocess.backend import NUMPY


def binary_cross_entropy(logits: Array, targets: Array) -> Array:
    result: Array = logits * ((logits > 0) - targets)
    result += _tail(logits)
    return result


def softplus(logits: Array) -> Array:
    """The binary cross-entropy when the target is 0."""
    result: Array = logits.clip(0, np.inf)
    result += _tail(logits)
    return result


def _tail(logits: Array) -> Array:
    """`log1p(exp(-|logits|))`. Without AVX-512, `log` and this correction take a quarter of `log1p`'s time."""
    small: Array = np.abs(logits)
    np.exp(np.negative(small, small), small)
    rounded = small + 1
    small -= rounded - 1  # what the rounding lost
    small /= rounded
    small += np.log(rounded, rounded)
    return small


def softmax_cross_entropy(logits: Array, targets: Array) -> Array:
    """Return the softmax cross-entropy of each column of `[K, G]` logits, whose right rows are `targets`."""
    shifted = subtract_max(logits)
    right = shifted[targets, np.arange(len(targets))]
    result: Array = np.log(np.exp(shifted, shifted).sum(axis=0)) - right
    return result


MAX_BOX_SIDE = 2  # a box this wide covers the image wherever its centre is, so a larger number is not a fraction


class Truth(NamedTuple):
    """A batch's `M` true boxes in order, without their padding."""

    boxes: Array
    """`[M, 4]`, in the operator's own format."""
    labels: Array
    """`[M]`."""
    starts: Array
    """`[N + 1]`: where each image's boxes start."""

    @classmethod
    def gather(cls, boxes: Array, labels: Array, present: Array, real: Real) -> "Truth":
        starts = np.zeros(len(present) + 1, np.int32)
        present.sum(axis=1).cumsum(out=starts[1:])
        return cls(boxes[present].astype(real), labels[present].astype(np.int32), starts)

    def span(self, image: int) -> slice:
        return slice(*self.starts[image : image + 2].tolist())


def reject_rows(field: str, bad: Array, noun: str, values: Array, rule: str) -> None:
    """Refuse the first row that is `bad`, with "… has `noun` `values`, but `rule`"."""
    if bad.any():
        image, row = position_of_largest(bad)
        shown = ", ".join(f"{value:.8g}" for value in np.ravel(values[image, row]).tolist())
        raise BadArgumentError(f"{field}, image {image}, row {row}, has {noun} {shown}, but {rule}.", field)


def check_finite(field: str, tensor: Array, present: Array) -> None:
    """Refuse a NaN or an infinity in a true box of `[N, B, columns]`. Padding may hold anything."""
    if (bad := ~np.isfinite(tensor) & present[..., None]).any():
        raise not_finite_error([TensorValue(field, tensor, position_of_largest(bad))])


def check_labels(field: str, labels: Array, present: Array, count: int, why: str) -> None:
    sound = (labels >= 0) & (labels < np.int64(count)) & (labels == np.floor(labels))
    reject_rows(field, present & ~sound, "class", labels, f"{why}, so classes are whole numbers from 0 to {count - 1}")


def check_fractions(field: str, centers: Array, sizes: Array, present: Array) -> None:
    """Refuse true boxes that are not fractions of the image. `centers` and `sizes` are `[N, B, 2]`."""
    advice = "boxes are fractions of the image. These look like pixels: divide by the image's width and height"
    for noun, values in (("centre", centers), ("size", sizes)):
        reject_rows(field, present & (values > MAX_BOX_SIDE).any(axis=2), noun, values, advice)
    outside = ((centers < 0) | (centers > 1)).any(axis=2)
    reject_rows(field, present & outside, "centre", centers, "a centre must lie from 0 to 1. Clip the box, or drop it")


def reject_non_finite_loss(call: Any) -> NoReturn:
    """A kernel knows only that a loss is not finite, so let NumPy find the cause.

    Its answer is never used, or it would hide a broken kernel from the self-test.
    """
    on_host = replace(call, **{name: fetch_to_host(getattr(call, name)) for name in call.tensor_fields})
    on_host.compute(NUMPY, UNLIMITED)
    raise NotFiniteError("The result is too large to be finite.")
