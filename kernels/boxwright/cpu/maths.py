"""Small numerical helpers. A value's result never depends on which other values are computed with it."""

from functools import reduce

import numpy as np

from boxwright.arrays import Array

_SHORT_AXIS = 32


def sigmoid(logits: Array) -> Array:
    result: Array = np.negative(logits)
    np.exp(result, out=result)
    result += 1
    return np.reciprocal(result, out=result)


def softmax(logits: Array) -> Array:
    """The softmax of each column of `[C, G]`. Logits of plus infinity share all of the probability."""
    largest = np.finfo(logits.dtype).max
    result: Array = np.clip(logits, -largest, largest, order="C")
    result -= result.max(axis=0)
    np.exp(result, out=result)
    # `sum` adds in another order when G is 1, which would let the threshold change a score's last bit.
    result /= reduce(np.add, result).copy()
    return result


def column_max(planes: Array) -> Array:
    """The largest value in each column of `[C, P]`; NaN wins."""
    # NumPy reduces along the axis that is contiguous, and is slow when that is short.
    top: Array = reduce(np.maximum, planes) if len(planes) <= _SHORT_AXIS else planes.max(axis=0)
    return top


def top_classes(values: Array) -> Array:
    """The column of the largest value in each row of `[G, C]`; the lowest wins a tie."""
    classes: Array = values.argmax(axis=1)
    return classes


def not_under(values: Array, bound: np.floating) -> Array:
    """The flat positions of the values that reach `bound`, and of the NaNs, which must not pass unseen."""
    under = values < bound
    return np.logical_not(under, out=under).ravel().nonzero()[0]


def corners(centres: Array, sizes: Array) -> Array:
    """`[4, K]` x1, y1, x2, y2 from `[2, K]` centres and sizes."""
    halves = sizes / 2
    return np.concatenate([centres - halves, centres + halves])
