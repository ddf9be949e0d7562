"""Small numerical helpers in NumPy. A value's result never depends on which other values are computed with it."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from boxwright.base.arrays import Array

_VALUES_AT_ONCE, _PAIRS_AT_ONCE = 2**16, 2**14


def scaled_sigmoid(logits: Array, scale: Array | np.floating | int) -> Array:
    """Return `scale * sigmoid(logits)`, for the price of the sigmoid alone."""
    result: Array = np.negative(logits)
    np.exp(result, result)
    result += 1
    return np.divide(scale, result, result)


def sigmoid(logits: Array) -> Array:
    return scaled_sigmoid(logits, 1)


def less_top(logits: Array) -> Array:
    """Subtract from each column of `[C, ...]` its largest value. Infinite logits at the top become 0."""
    top = np.maximum.reduce(logits)
    result: Array = logits - top
    if math.isnan(largest(result)):
        result[logits == top] = 0  # infinity less infinity
    return result


def softmax(logits: Array, row: int | None = None) -> Array:
    """Return the softmax of each column of `[C, ...]`: all of it, or only one `row`."""
    result = less_top(logits)
    np.exp(result, result)
    # `sum` may add in any order, which would let the number of columns change a score's last bit.
    total: Array = reduce(np.add, result)
    return (result if row is None else result[row]) / total


def largest(values: Array) -> float:
    """Return the largest of all the values; NaN if any is, and minus infinity if there are none."""
    flat = values.ravel("K")
    return flat.item(flat.argmax()) if len(flat) else -math.inf  # on small arrays, twice as quick as `max`


def not_under(values: Array, bound: Array | np.floating) -> Array:
    """Return the flat positions of the values that reach `bound`, and of the NaNs, which must not pass unseen."""
    return (~(values < bound)).ravel().nonzero()[0]


def ious(a: Array, b: Array) -> Array:
    """Return the IoUs of two sets of `[4, ...]` boxes, which broadcast. A box with no area has 0 with every other."""
    width = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    height = np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
    shared = width * height
    unions = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return np.where((width > 0) & (shared > 0), shared / unions, 0)


def chunks(count: int, width: int) -> Iterator[slice]:
    """Split `count` rows of `width` values into runs that fit the processor's cache."""
    step = max(_VALUES_AT_ONCE // width, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def runs(firsts: Array, counts: Array, at_once: int = _PAIRS_AT_ONCE) -> Iterator[tuple[Array, Array]]:
    """Yield every `(i, firsts[i] + k)` with `k < counts[i]`, in pieces."""
    ends = counts.cumsum()
    shifts = firsts + counts - ends
    start = done = 0
    while start < len(counts):
        stop = max(int(ends.searchsorted(done + at_once, "right")), start + 1)
        i = np.arange(start, stop).repeat(counts[start:stop])
        yield i, np.arange(done, done + len(i)) + shifts[i]
        start, done = stop, done + len(i)
