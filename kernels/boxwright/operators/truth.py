"""True boxes and their labels. They are checked on the host, before any loss is computed."""

from typing import NamedTuple

import numpy as np

from boxwright.base.arrays import Array, Real, TensorValue, not_finite_error, position_of_largest
from boxwright.errors import BadArgumentError

LARGEST_SIDE = 2  # a box this wide covers the image wherever its centre is, so a larger number is not a fraction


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


def refuse_rows(field: str, bad: Array, noun: str, values: Array, rule: str) -> None:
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
    refuse_rows(field, present & ~sound, "class", labels, f"{why}, so classes are whole numbers from 0 to {count - 1}")


def check_fractions(field: str, centres: Array, sizes: Array, present: Array) -> None:
    """Refuse true boxes that are not fractions of the image. `centres` and `sizes` are `[N, B, 2]`."""
    advice = "boxes are fractions of the image. These look like pixels: divide by the image's width and height"
    for noun, values in (("centre", centres), ("size", sizes)):
        refuse_rows(field, present & (values > LARGEST_SIDE).any(axis=2), noun, values, advice)
    outside = ((centres < 0) | (centres > 1)).any(axis=2)
    refuse_rows(field, present & outside, "centre", centres, "a centre must lie from 0 to 1. Clip the box, or drop it")
