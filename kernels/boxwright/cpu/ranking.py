"""Order scores from the best down, sorting only a little ahead of need."""

import numpy as np

from boxwright.arrays import Array

_SORTED_AT_LEAST = 2048
_WORTH_PACKING = 256


def descending(scores: Array) -> Array:
    """The positions of scores that are not negative, best first, and in their own order on a tie."""
    if len(scores) < _WORTH_PACKING or scores.dtype != np.float32:
        return (-scores).argsort(kind="stable")
    # Only the unstable sort has SIMD. Such floats order as their bits do, so pack those above the position.
    keys = np.arange(len(scores)) - (np.abs(scores).view(np.int32).astype(np.int64) << 32)  # `abs` mends -0.0
    keys.sort()
    return keys & 0xFFFFFFFF


class Ranking:
    """Hands out the order that `descending` gives, a block at a time."""

    def __init__(self, scores: Array) -> None:
        self._scores = scores
        self._unsorted = np.arange(len(scores))
        self._sorted = self._unsorted[:0]
        self._ahead = _SORTED_AT_LEAST

    def __len__(self) -> int:
        return len(self._sorted) + len(self._unsorted)

    def take(self, most: int) -> Array:
        if not len(self._sorted):
            self._sort_more()
        block, self._sorted = self._sorted[:most], self._sorted[most:]
        return block

    def _sort_more(self) -> None:
        best, scores = self._unsorted, self._scores[self._unsorted]
        self._unsorted = best[:0]
        if len(best) > 4 * self._ahead:
            chosen = scores >= np.partition(scores, -self._ahead)[-self._ahead]  # a tie is never split
            best, scores, self._unsorted = best[chosen], scores[chosen], best[~chosen]
        self._sorted = best[descending(scores)]
        self._ahead *= 4
