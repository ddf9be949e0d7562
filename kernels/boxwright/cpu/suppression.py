"""Greedy non-maximum suppression, a block of candidates at a time.

Most pairs of boxes are far apart or of different classes, so the IoU is computed only for pairs that a
sweep along x finds. If box `b` starts at or after box `a`, their IoU can be above `t` only if `b` starts
within the first `1 - t` of `a`'s width. With boxes sorted by class and left edge, those `b` are one run.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from boxwright.arrays import Array

_PAIRS_AT_ONCE = 1 << 15
_FARTHEST = 2.0**31


class _Sweep(NamedTuple):
    """Boxes in the order of their `starts`.

    `starts` and `reaches` fold a class and an x into one float64. Its rounding never changes an order, so
    it can only add pairs to test. IoUs come from the coordinates themselves.
    """

    starts: Array  # [K]
    reaches: Array  # [K]
    table: Array  # [5, K]: x1, y1, x2, y2, area

    def take(self, at: Array) -> "_Sweep":
        return _Sweep(self.starts[at], self.reaches[at], self.table.take(at, axis=1))


class Suppressor:
    """Remembers the boxes kept so far. Give it blocks of candidates, best first."""

    def __init__(self, iou_threshold: float) -> None:
        self._threshold = iou_threshold
        self._kept: _Sweep | None = None

    def admit(self, boxes: Array, groups: Array | int) -> Array:
        """Return the positions, ascending, of the `[4, K]` boxes to keep. Only boxes of a group compete."""
        block = self._sweep(boxes, groups)
        ranks = block.starts.argsort()
        block = block.take(ranks)
        if self._kept is not None:
            clear = self._clear_of(self._kept, block)
            block, ranks = block.take(clear), ranks[clear]
        winners = self._winners(block, ranks)
        self._remember(block.take(winners))
        return np.sort(ranks[winners])

    def _sweep(self, boxes: Array, groups: Array | int) -> _Sweep:
        width, height = boxes[2:] - boxes[:2]
        edges = np.array([boxes[0], boxes[2] - 0.99 * self._threshold * width], np.float64)  # a hair far
        edges = np.minimum(np.maximum(edges, -_FARTHEST), _FARTHEST) + groups * (4 * _FARTHEST)
        return _Sweep(edges[0], edges[1], np.concatenate([boxes, [width * height]]))

    def _remember(self, block: _Sweep) -> None:
        if self._kept is not None:
            block = _Sweep(*(np.concatenate(parts, axis=-1) for parts in zip(self._kept, block, strict=True)))
            block = block.take(block.starts.argsort(kind="stable"))  # a linear merge of two sorted runs
        self._kept = block

    def _clear_of(self, kept: _Sweep, block: _Sweep) -> Array:
        """The positions in `block` that no kept box suppresses."""
        clear = np.ones(len(block.starts), bool)
        for _, beaten in self._overlaps(kept, block, block.starts.searchsorted(kept.starts)):
            clear[beaten] = False
        for beaten, _ in self._overlaps(block, kept, kept.starts.searchsorted(block.starts, "right")):
            clear[beaten] = False
        return clear.nonzero()[0]

    def _winners(self, block: _Sweep, ranks: Array) -> Array:
        """The positions in `block` that the greedy order keeps."""
        count = len(ranks)
        alive = np.ones(count, bool)
        if pairs := list(self._overlaps(block, block, np.arange(1, count + 1))):
            left, right = np.concatenate(pairs, axis=1)
            better = np.where(ranks[left] < ranks[right], left, right)
            worse = left + right - better
            while len(better):
                # A box that no living better one overlaps is kept for certain, so its rivals die.
                safe = alive.copy()
                safe[worse] = False
                alive[worse[safe[better]]] = False
                undecided = alive[better] & alive[worse]
                better, worse = better[undecided], worse[undecided]
        return alive.nonzero()[0]

    def _overlaps(self, left: _Sweep, right: _Sweep, firsts: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the pairs over the threshold, testing each left box against the right ones from its first."""
        counts = np.maximum(right.starts.searchsorted(left.reaches, "right") - firsts, 0)
        for i, j in _runs(firsts, counts):
            over = (_iou(left.table.take(i, axis=1), right.table.take(j, axis=1)) > self._threshold).nonzero()[0]
            yield i[over], j[over]


def _runs(firsts: Array, counts: Array) -> Iterator[tuple[Array, Array]]:
    """Yield every `(i, firsts[i] + k)` with `k < counts[i]`, in pieces of bounded size."""
    ends = counts.cumsum()
    shifts = firsts + counts - ends
    start = done = 0
    while start < len(counts):
        stop = max(int(ends.searchsorted(done + _PAIRS_AT_ONCE, "right")), start + 1)
        i = np.arange(start, stop).repeat(counts[start:stop])
        yield i, np.arange(done, done + len(i)) + shifts[i]
        start, done = stop, done + len(i)


def _iou(a: Array, b: Array) -> Array:
    """The IoU of each column of `a` with the same column of `b`; 0 or NaN if either has no area."""
    sides = np.minimum(a[2:4], b[2:4])
    sides -= np.maximum(a[:2], b[:2])
    np.maximum(sides, 0, out=sides)
    shared = sides[0] * sides[1]
    return shared / (a[4] + b[4] - shared)  # type: ignore[no-any-return]
