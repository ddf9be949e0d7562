"""Cross-entropies of logits, finite however large a logit is."""

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.maths import less_top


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
    shifted = less_top(logits)
    right = shifted[targets, np.arange(len(targets))]
    result: Array = np.log(np.exp(shifted, shifted).sum(axis=0)) - right
    return result
