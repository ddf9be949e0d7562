"""Find the pairs of boxes that overlap, without testing them all.

With the boxes sorted by group and left edge, those that start within a box's width are one run, and a sweep lists
them. Where that would list too many, as on a tall scene, the boxes are first halved along y, and each half is swept
by itself and against the part of the other that it touches. Nothing depends on the scene's extent.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.geometry import Overlap, find_reach, ious, measure_overlaps
from boxwright.core.numerics import runs
from boxwright.core.tensors import Array

_PAIRS_FOR_A_BOX, _PAIRS_FOR_A_SWEEP = 8, 2**14  # a sweep that lists no more than these is cheaper than halving
_LISTED_FOR_A_PAIR = 3  # the budget is charged one pair for so many that are listed, but need no IoU

Overlaps = Iterator[tuple[Array, Array, Array]]
"""In pieces, each pair once: the positions of the two boxes, the lower first, and their overlap."""


class SweepIndex:
    """`[4, K]` boxes, or `[5, K]` shapes, in groups of rivals. It finds the rivals that overlap above `threshold`.

    Its private methods take sets of boxes as their places in the sweep's order, ascending.
    """

    def __init__(self, shapes: Array, groups: Array, overlap: Overlap, threshold: float, budget: Budget) -> None:
        is_plain = overlap == "iou" and len(shapes) == 4
        self._measure = ious if is_plain else partial(measure_overlaps, overlap)
        self._threshold, self._budget = shapes.dtype.type(threshold), budget
        boxes, threshold = (shapes, threshold) if is_plain else (find_reach(overlap, threshold, shapes), 0)
        starts = groups + 1j * boxes[0]  # complex numbers sort by their real parts, and then by their imaginary ones
        self._order = starts.argsort()
        self._boxes = boxes.take(self._order, axis=1)
        self._shapes = self._boxes if is_plain else shapes.take(self._order, axis=1)
        # For an IoU above t, each box must start before the last t of the other's side. The 0.99 allows for rounding.
        low, high = self._boxes[:2], self._boxes[2:]
        right, self._bottoms = high - 0.99 * threshold * (high - low)
        self._ends = starts[self._order].searchsorted(groups[self._order] + 1j * right, "right")

    def __len__(self) -> int:
        return len(self._order)

    def overlaps_within(self, is_member: Array) -> Overlaps:
        """Yield the pairs among the boxes that a `[K]` mask picks."""
        return self._search_within(is_member[self._order].nonzero()[0])

    def overlaps_between(self, is_one: Array, is_other: Array) -> Overlaps:
        """Yield the pairs that have one box from each of two `[K]` masks, which share none."""
        return self._search_between(is_one[self._order].nonzero()[0], is_other[self._order].nonzero()[0])

    def _search_within(self, members: Array) -> Overlaps:
        firsts, counts = self._find_runs(members, members)
        if _is_cheap(counts.sum(), len(members)):
            yield from self._sweep(members, members, firsts, counts)
            return
        upper, lower = self._halve(members)
        yield from self._search_within(upper)
        yield from self._search_within(lower)
        yield from self._search_between(upper, lower)

    def _search_between(self, some: Array, others: Array) -> Overlaps:
        if not len(others) or not len(some := self._keep_level_with(some, others)):
            return
        others = self._keep_level_with(others, some)
        onward, back = self._find_runs(some, others), self._find_runs(others, some)
        if _is_cheap(onward[1].sum() + back[1].sum(), len(some) + len(others)):
            yield from self._sweep(some, others, *onward)
            yield from self._sweep(others, some, *back)
            return
        smaller, larger = sorted((some, others), key=len)
        for half in self._halve(larger):
            yield from self._search_between(smaller, half)

    def _halve(self, members: Array) -> tuple[Array, Array]:
        middle = len(members) // 2
        by_height = members[self._boxes[1, members].argpartition(middle)]
        return np.sort(by_height[:middle]), np.sort(by_height[middle:])

    def _keep_level_with(self, members: Array, others: Array) -> Array:
        """Return the members that reach, along y, into the bounds of the others."""
        tops, bottoms = self._boxes[1], self._bottoms
        near: Array = members[(tops[members] <= bottoms[others].max()) & (bottoms[members] >= tops[others].min())]
        return near

    def _find_runs(self, some: Array, others: Array) -> tuple[Array, Array]:
        """For each of some boxes, return the first of the others that starts within its width, and how many do."""
        firsts = others.searchsorted(some, "right")
        return firsts, np.maximum(others.searchsorted(self._ends[some]) - firsts, 0)

    def _sweep(self, some: Array, others: Array, firsts: Array, counts: Array) -> Overlaps:
        shapes, tops, bottoms = self._shapes, self._boxes[1], self._bottoms
        for i, j in runs(firsts, counts):
            i, j = some[i], others[j]
            near = ((tops[i] <= bottoms[j]) & (tops[j] <= bottoms[i])).nonzero()[0]
            self._budget.spend_on_nms(max(len(near), len(i) // _LISTED_FOR_A_PAIR))
            i, j = i[near], j[near]
            iou = self._measure(shapes.take(i, axis=1), shapes.take(j, axis=1))
            above = (iou > self._threshold).nonzero()[0]
            i, j = self._order[i[above]], self._order[j[above]]
            yield np.minimum(i, j), np.maximum(i, j), iou[above]


def _is_cheap(pairs: int, boxes: int) -> bool:
    return bool(pairs <= _PAIRS_FOR_A_BOX * boxes + _PAIRS_FOR_A_SWEEP)
