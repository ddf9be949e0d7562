"""Find the pairs of boxes that overlap, without testing them all.

With the boxes sorted by group and left edge, those that start within a box's width are one run, and a sweep lists
them. Where that would list too many, as in a tall image, the boxes are first halved along y, and each half is swept
by itself and against the part of the other that it touches. Nothing depends on how far the boxes extend.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.geometry import Overlap, find_reach, ious, measure_overlaps
from boxwright.core.numerics import runs
from boxwright.core.tensors import Array

Overlaps = Iterator[tuple[Array, Array, Array]]
"""Overlapping pairs in chunks, each pair once: the lower index, the higher index, and the two boxes' overlap."""

# A sweep is cheaper than halving if it lists no more pairs than these two allow together.
_CHEAP_PAIRS_PER_BOX = 8
_CHEAP_PAIRS_PER_SWEEP = 2**14
_LISTED_PER_MEASURED = 3
"""So many pairs that are only listed cost the budget as much as one whose overlap is measured."""


class SweepIndex:
    """Finds the pairs of boxes that are in one group, and whose overlap is above a threshold.

    Its private methods take a set of boxes as their places in the sweep's order, ascending.

    Args:
        boxes: `[4, K]` axis-aligned boxes, or `[5, K]` rotated ones.
        groups: `[K]` whole numbers, such as the boxes' classes.
        overlap: How a pair's overlap is measured.
        threshold: A pair is found if its overlap is above this, and not if it is equal.
        budget: It is charged for the pairs that are compared.
    """

    def __init__(self, boxes: Array, groups: Array, overlap: Overlap, threshold: float, budget: Budget) -> None:
        is_plain_iou = overlap == "iou" and len(boxes) == 4
        self._measure = ious if is_plain_iou else partial(measure_overlaps, overlap)
        self._threshold = boxes.dtype.type(threshold)
        self._budget = budget

        bounds = boxes if is_plain_iou else find_reach(overlap, threshold, boxes)
        starts = groups + 1j * bounds[0]  # Complex numbers sort by their real parts, and then by their imaginary ones.
        self._order = starts.argsort()
        bounds = bounds.take(self._order, axis=1)
        self._boxes = bounds if is_plain_iou else boxes.take(self._order, axis=1)

        # For an IoU above t, each box must start before the last t of the other's side. The 0.99 allows for rounding.
        margin = 0.99 * threshold if is_plain_iou else 0.0
        rights, bottoms = bounds[2:] - margin * (bounds[2:] - bounds[:2])
        self._tops = bounds[1]
        self._bottoms = bottoms
        self._run_ends = starts[self._order].searchsorted(groups[self._order] + 1j * rights, "right")

    def __len__(self) -> int:
        return len(self._order)

    def overlaps_within(self, is_member: Array) -> Overlaps:
        """Yield the overlapping pairs among the boxes that `[K]` booleans pick."""
        return self._search_within(is_member[self._order].nonzero()[0])

    def overlaps_between(self, is_first: Array, is_second: Array) -> Overlaps:
        """Yield the overlapping pairs that have one box from each of two sets, which are disjoint `[K]` booleans."""
        return self._search_between(is_first[self._order].nonzero()[0], is_second[self._order].nonzero()[0])

    def _search_within(self, members: Array) -> Overlaps:
        starts, counts = self._find_runs(members, members)
        if _is_cheap(counts.sum(), len(members)):
            yield from self._sweep(members, members, starts, counts)
            return
        upper, lower = self._halve(members)
        yield from self._search_within(upper)
        yield from self._search_within(lower)
        yield from self._search_between(upper, lower)

    def _search_between(self, first: Array, second: Array) -> Overlaps:
        if not len(second):
            return
        first = self._keep_level_with(first, second)
        if not len(first):
            return
        second = self._keep_level_with(second, first)
        forward_starts, forward_counts = self._find_runs(first, second)
        backward_starts, backward_counts = self._find_runs(second, first)
        if _is_cheap(forward_counts.sum() + backward_counts.sum(), len(first) + len(second)):
            yield from self._sweep(first, second, forward_starts, forward_counts)
            yield from self._sweep(second, first, backward_starts, backward_counts)
            return
        smaller, larger = sorted((first, second), key=len)
        for half in self._halve(larger):
            yield from self._search_between(smaller, half)

    def _halve(self, members: Array) -> tuple[Array, Array]:
        """Return the upper half of the members and the lower half, by their top edges."""
        middle = len(members) // 2
        by_top = members[self._tops[members].argpartition(middle)]
        return np.sort(by_top[:middle]), np.sort(by_top[middle:])

    def _keep_level_with(self, members: Array, others: Array) -> Array:
        """Return the members that reach, along y, into the bounds of the others."""
        starts_above_end = self._tops[members] <= self._bottoms[others].max()
        ends_below_start = self._bottoms[members] >= self._tops[others].min()
        level: Array = members[starts_above_end & ends_below_start]
        return level

    def _find_runs(self, members: Array, others: Array) -> tuple[Array, Array]:
        """For each member, return the first of the others that starts within its width, and how many do."""
        starts = others.searchsorted(members, "right")
        ends = others.searchsorted(self._run_ends[members])
        return starts, np.maximum(ends - starts, 0)

    def _sweep(self, members: Array, others: Array, starts: Array, counts: Array) -> Overlaps:
        """Measure each member against its run of the others."""
        tops = self._tops
        bottoms = self._bottoms
        for member_indices, other_indices in runs(starts, counts):
            a = members[member_indices]
            b = others[other_indices]
            level = ((tops[a] <= bottoms[b]) & (tops[b] <= bottoms[a])).nonzero()[0]
            self._budget.spend_on_nms(max(len(level), len(a) // _LISTED_PER_MEASURED))
            a = a[level]
            b = b[level]
            overlaps = self._measure(self._boxes.take(a, axis=1), self._boxes.take(b, axis=1))
            above = (overlaps > self._threshold).nonzero()[0]
            a = self._order[a[above]]
            b = self._order[b[above]]
            yield np.minimum(a, b), np.maximum(a, b), overlaps[above]


def _is_cheap(num_pairs: int, num_boxes: int) -> bool:
    return bool(num_pairs <= _CHEAP_PAIRS_PER_BOX * num_boxes + _CHEAP_PAIRS_PER_SWEEP)
