"""Numerical helpers in NumPy: activations, searches, and ways to split work into pieces.

A value's result never depends on which other values it is computed with.
"""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from boxwright.core.tensors import Array

_VALUES_PER_CHUNK = 2**16
_PAIRS_PER_CHUNK = 2**14


def sigmoid(logits: Array) -> Array:
    """Return `1 / (1 + exp(-logits))` as a new array."""
    return scaled_sigmoid(logits, 1)


def scaled_sigmoid(logits: Array, scale: Array | np.floating | int) -> Array:
    """Return `scale * sigmoid(logits)`, for the price of the sigmoid alone."""
    result: Array = np.negative(logits)
    np.exp(result, result)
    result += 1
    return np.divide(scale, result, result)


def softmax(logits: Array, row: int | None = None) -> Array:
    """Return the softmax of each column of `[C, ...]` logits: all of it, or only one `row`."""
    exponentials = subtract_max(logits)
    np.exp(exponentials, exponentials)
    # `sum` may add in any order, which would let the number of columns change a score's last bit.
    totals: Array = reduce(np.add, exponentials)
    numerators = exponentials if row is None else exponentials[row]
    return numerators / totals


def subtract_max(logits: Array) -> Array:
    """Subtract from each column of `[C, ...]` logits its largest value. If that is infinite, it still becomes 0."""
    maxima = np.maximum.reduce(logits)
    shifted: Array = logits - maxima
    if math.isnan(largest(shifted)):
        shifted[logits == maxima] = 0  # Infinity minus infinity gave a NaN.
    return shifted


def iou_aware_confidence(objectness: Array, ious: Array, iou_weight: float) -> Array:
    """Return `objectness^(1 - iou_weight) * ious^iou_weight`, for probabilities. A negative one counts as 0."""
    real = objectness.dtype.type
    iou_power = real(iou_weight)
    objectness_power = real(1 - iou_power)
    confidence: Array = np.maximum(objectness, 0) ** objectness_power * np.maximum(ious, 0) ** iou_power
    confidence[np.isnan(objectness) | np.isnan(ious)] = np.nan  # A power of 0 would hide it.
    return confidence


def largest(values: Array) -> float:
    """Return the largest of all the values. It is NaN if any is, and minus infinity if there are none."""
    flat = values.ravel("K")
    return flat.item(flat.argmax()) if len(flat) else -math.inf  # On small arrays, this is twice as quick as `max`.


def not_under(values: Array, bound: Array | np.floating) -> Array:
    """Return the flat indices of the values at or above `bound`, and of the NaNs, which must not pass unseen."""
    return (~(values < bound)).ravel().nonzero()[0]


def chunks(count: int, width: int) -> Iterator[slice]:
    """Split `count` rows of `width` values into slices that fit the processor's cache."""
    step = max(_VALUES_PER_CHUNK // width, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def runs(firsts: Array, counts: Array, pairs_per_chunk: int = _PAIRS_PER_CHUNK) -> Iterator[tuple[Array, Array]]:
    """Spell out runs of consecutive numbers, where run `i` has `counts[i]` of them and starts at `firsts[i]`.

    Yields:
        Two arrays of equal length: the run of each number, and the number. A chunk has whole runs, and no more than
        `pairs_per_chunk` numbers unless one run is longer than that.
    """
    ends = counts.cumsum()
    shifts = firsts + counts - ends
    start = 0
    done = 0
    while start < len(counts):
        stop = max(int(ends.searchsorted(done + pairs_per_chunk, "right")), start + 1)
        run_indices = np.arange(start, stop).repeat(counts[start:stop])
        numbers = np.arange(done, done + len(run_indices)) + shifts[run_indices]
        yield run_indices, numbers
        start = stop
        done += len(run_indices)
