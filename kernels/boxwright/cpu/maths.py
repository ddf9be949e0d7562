"""Small numerical helpers. A value's result never depends on which other values are computed with it."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from boxwright.arrays import Array
from boxwright.families.spec import LARGEST_SIZE_LOGIT

_VALUES_AT_ONCE, _PAIRS_AT_ONCE = 2**16, 2**14


def _constant(value: float) -> dict[int, Array]:
    """By the bytes in a float. Converting a Python number takes NumPy as long as a small operation does."""
    return {4: np.array(value, np.float32), 8: np.array(value, np.float64)}


ZERO, _ONE, _SIZE_CAP = _constant(0), _constant(1), _constant(LARGEST_SIZE_LOGIT)


def scaled_sigmoid(logits: Array, scale: Array | np.floating, out: Array | None = None) -> Array:
    """`scale * sigmoid(logits)`, for the price of the sigmoid alone."""
    result: Array = np.negative(logits, out)
    np.exp(result, result)
    result += _ONE[logits.itemsize]
    return np.divide(scale, result, result)


def sigmoid(logits: Array) -> Array:
    return scaled_sigmoid(logits, _ONE[logits.itemsize])


def capped_exp(size_logits: Array) -> Array:
    result: Array = np.minimum(size_logits, _SIZE_CAP[size_logits.itemsize])
    return np.exp(result, result)


def less_top(logits: Array) -> Array:
    """Each column of `[C, ...]`, less its largest value. In a softmax, infinite logits at the top share everything."""
    top = np.maximum.reduce(logits)
    result: Array = logits - top
    if math.isnan(largest(result)):
        result[logits == top] = 0  # infinity less infinity
    return result


def softmax(logits: Array, row: int | None = None) -> Array:
    """Of each column of `[C, G]`: all of it, or only that row's `[G]`."""
    result = less_top(logits)
    np.exp(result, result)
    # `sum` adds in another order when G is 1, which would let the threshold change a score's last bit.
    total: Array = reduce(np.add, result)
    return (result if row is None else result[row]) / total


def largest(values: Array) -> float:
    """The largest of all the values; NaN if any is, and minus infinity if there are none."""
    flat = values.ravel("K")
    return flat.item(flat.argmax()) if len(flat) else -math.inf  # on small arrays, twice as quick as `max`


def top_classes(values: Array) -> Array:
    """The column of the largest value in each row of `[G, C]`; the lowest wins a tie."""
    classes: Array = values.argmax(axis=1)
    return classes


def not_under(values: Array, bound: Array | np.floating | int) -> Array:
    """The flat positions of the values that reach `bound`, and of the NaNs, which must not pass unseen."""
    under = values < bound
    return np.logical_not(under, under).ravel().nonzero()[0]


def corners(centres: Array, halves: Array) -> Array:
    """`[4, K]` x1, y1, x2, y2 from `[2, K]` centres and half sizes."""
    return np.concatenate([centres - halves, centres + halves])


def chunks(count: int, width: int) -> Iterator[slice]:
    """Split `count` rows of `width` values into runs that fit the processor's cache."""
    step = max(_VALUES_AT_ONCE // width, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def runs(firsts: Array, counts: Array) -> Iterator[tuple[Array, Array]]:
    """Yield every `(i, firsts[i] + k)` with `k < counts[i]`, in pieces."""
    ends = counts.cumsum()
    shifts = firsts + counts - ends
    start = done = 0
    while start < len(counts):
        stop = max(int(ends.searchsorted(done + _PAIRS_AT_ONCE, "right")), start + 1)
        i = np.arange(start, stop).repeat(counts[start:stop])
        yield i, np.arange(done, done + len(i)) + shifts[i]
        start, done = stop, done + len(i)
