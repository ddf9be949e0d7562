"""Find the pairs of boxes whose IoU is above a threshold, without testing all pairs.

Most pairs are far apart or of different classes. If box `b` starts at or after box `a`, their IoU can be
above `t` only if `b` starts within `a`'s *reach*: the first `1 - t` of its width. With boxes sorted by class
and left edge, those `b` are one run. The same test along y thins each run, and only the rest get an IoU.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from boxwright.allowance import allowance
from boxwright.arrays import Array
from boxwright.cpu.maths import runs

_FARTHEST = 2.0**31

Pairs = Iterator[tuple[Array, Array]]


class Sweep(NamedTuple):
    """Boxes in the order of their `starts`.

    `starts` and `reaches` fold a class and an x into one float64. Its rounding never changes an order, so
    it can only add pairs to test. IoUs come from the coordinates themselves.
    """

    starts: Array  # [K]
    reaches: Array  # [K]
    table: Array  # [5, K]: x1, y1, x2, y2, and the reach along y

    @classmethod
    def of(cls, boxes: Array, groups: Array, threshold: float) -> tuple[Self, Array]:
        """Sort `[4, K]` boxes, and say where each came from. Only boxes of one group can make a pair."""
        reach = boxes[2:] - 0.99 * threshold * (boxes[2:] - boxes[:2])  # a hair far, to allow for rounding
        edges = np.array([boxes[0], reach[0]], np.float64)
        edges = np.minimum(np.maximum(edges, -_FARTHEST), _FARTHEST) + groups * (4 * _FARTHEST)
        order = edges[0].argsort()
        return cls(edges[0], edges[1], np.concatenate([boxes, reach[1:]])).take(order), order

    def take(self, at: Array) -> Self:
        return type(self)(self.starts[at], self.reaches[at], self.table.take(at, axis=1))

    def merge(self, other: Self) -> Self:
        both = type(self)(*(np.concatenate(parts, axis=-1) for parts in zip(self, other, strict=True)))
        return both.take(both.starts.argsort(kind="stable"))  # linear, for two sorted runs


def nearby(boxes: Sweep) -> Pairs:
    """Yield once each pair that could overlap enough, a bounded number at a time. Their IoUs are not yet known."""
    return _in_reach(boxes, boxes, np.arange(1, len(boxes.starts) + 1))


def between(left: Sweep, right: Sweep, threshold: float) -> Pairs:
    """Yield each pair of a left box and a right one once, a bounded number at a time."""
    yield from _overlaps(left, right, _in_reach(left, right, right.starts.searchsorted(left.starts)), threshold)
    others = _in_reach(right, left, left.starts.searchsorted(right.starts, "right"))
    yield from _overlaps(left, right, ((i, j) for j, i in others), threshold)


def ious(a: Array, b: Array) -> Array:
    """Of `[4, ...]` boxes, which broadcast. It is 0 or NaN if either box has no area."""
    a_low, a_high, b_low, b_high = a[:2], a[2:], b[:2], b[2:]
    low, sides = np.maximum(a_low, b_low), np.minimum(a_high, b_high)
    np.maximum(sides, low, out=sides)  # NumPy is several times slower to take the larger of an array and 0
    sides -= low
    a_sides, b_sides, shared = a_high - a_low, b_high - b_low, sides[0] * sides[1]
    union = a_sides[0] * a_sides[1] + b_sides[0] * b_sides[1]
    union -= shared
    iou: Array = np.divide(shared, union, union)
    return iou


def _overlaps(left: Sweep, right: Sweep, pairs: Pairs, threshold: float) -> Pairs:
    for i, j in pairs:
        over = (ious(left.table[:4].take(i, axis=1), right.table[:4].take(j, axis=1)) > threshold).nonzero()[0]
        yield i[over], j[over]


def _in_reach(left: Sweep, right: Sweep, firsts: Array) -> Pairs:
    """Pair each left box with the right ones from its first to the last within its reach."""
    counts = np.maximum(right.starts.searchsorted(left.reaches, "right") - firsts, 0)
    allowance().spend_on_nms(int(counts.sum()))
    for i, j in runs(firsts, counts):
        near = right.table[1][j] <= left.table[4][i]
        near &= left.table[1][i] <= right.table[4][j]
        at = near.nonzero()[0]
        yield i[at], j[at]
