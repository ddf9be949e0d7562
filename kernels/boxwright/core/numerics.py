"""Numerical helpers in NumPy. A value's result never depends on which other values it is computed with."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from boxwright.core.tensors import Array

_VALUES_AT_ONCE, _PAIRS_AT_ONCE = 2**16, 2**14


def scaled_sigmoid(logits: Array, scale: Array | np.floating | int) -> Array:
    """Return `scale * sigmoid(logits)`, for the price of the sigmoid alone."""
    result: Array = np.negative(logits)
    np.exp(result, result)
    result += 1
    return np.divide(scale, result, result)


def sigmoid(logits: Array) -> Array:
    return scaled_sigmoid(logits, 1)


def subtract_max(logits: Array) -> Array:
    """Subtract from each column of `[C, ...]` its largest value. Infinite logits at the top become 0."""
    top = np.maximum.reduce(logits)
    result: Array = logits - top
    if math.isnan(largest(result)):
        result[logits == top] = 0  # infinity less infinity
    return result


def softmax(logits: Array, row: int | None = None) -> Array:
    """Return the softmax of each column of `[C, ...]`: all of it, or only one `row`."""
    result = subtract_max(logits)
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


def iou_aware_confidence(objectness: Array, ious: Array, iou_weight: float) -> Array:
    """Return `objectness^(1 - weight) * iou^weight`, of probabilities. A negative one counts as 0."""
    weight = objectness.dtype.type(iou_weight)
    rest = objectness.dtype.type(1 - weight)
    weighted: Array = np.maximum(objectness, 0) ** rest * np.maximum(ious, 0) ** weight
    weighted[np.isnan(objectness) | np.isnan(ious)] = np.nan  # a power of 0 would hide it
    return weighted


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
