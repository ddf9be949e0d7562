"""Find the pairs of boxes that overlap, without testing them all.

Two sets of boxes are first cut down to those that reach each other's bounds. If many pairs are still left, the larger
set is halved along the edge that varies most, and each half is tried in turn. Nothing depends on the scene's extent.
"""

from collections.abc import Iterator

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.budget import Budget
from boxwright.base.maths import ious

_PAIRS_AT_ONCE = 2**16
_TESTS_FOR_A_PAIR = 16  # the budget is charged one pair for so many that turn out not to touch

Overlaps = Iterator[tuple[Array, Array, Array]]
"""In pieces, each pair once: the positions of the two boxes, the lower first, and their IoU."""


class Scene:
    """`[4, K]` boxes, and for each the group of rivals that it belongs to. Only rivals can overlap."""

    def __init__(self, boxes: Array, groups: Array, budget: Budget) -> None:
        self._boxes, self._groups, self._budget = boxes, groups, budget

    def overlaps_within(self, members: Array) -> Overlaps:
        """Yield the overlapping pairs among the boxes at these positions."""
        if len(members) ** 2 <= _PAIRS_AT_ONCE:
            yield self._test_pairs(members, members, members[:, None] < members)
            return
        low, high = self._halve(members)
        yield from self.overlaps_within(low)
        yield from self.overlaps_within(high)
        yield from self.overlaps_between(low, high)

    def overlaps_between(self, some: Array, others: Array) -> Overlaps:
        """Yield the overlapping pairs that have one box from each of two sets of positions."""
        some = self._keep_near(some, others)
        others = self._keep_near(others, some)
        if not len(others):
            return
        if len(some) * len(others) <= _PAIRS_AT_ONCE:
            yield self._test_pairs(some, others, True)
            return
        smaller, larger = sorted((some, others), key=len)
        for half in self._halve(larger):
            yield from self.overlaps_between(smaller, half)

    def _halve(self, members: Array) -> list[Array]:
        keys = self._groups[members]
        if keys.min() == keys.max():
            edges = self._boxes.take(members, axis=1)
            keys = edges[np.ptp(edges, axis=1).argmax()]
        return np.split(members[keys.argpartition(len(keys) // 2)], [len(keys) // 2])

    def _keep_near(self, members: Array, others: Array) -> Array:
        """Return the members that reach into the bounds of the others, and of their groups."""
        if not len(members) or not len(others):
            return members[:0]
        own, theirs = self._boxes.take(members, axis=1), self._boxes.take(others, axis=1)
        low, high = theirs[:2].min(axis=1, keepdims=True), theirs[2:].max(axis=1, keepdims=True)
        groups, their_groups = self._groups[members], self._groups[others]
        is_near = ((own[2:] > low) & (own[:2] < high)).all(axis=0)
        near: Array = members[is_near & (groups >= their_groups.min()) & (groups <= their_groups.max())]
        return near

    def _test_pairs(self, some: Array, others: Array, is_wanted: Array | bool) -> tuple[Array, Array, Array]:
        a, b = self._boxes.take(some, axis=1)[:, :, None], self._boxes.take(others, axis=1)
        touch = (a[2] > b[0]) & (a[0] < b[2]) & (a[3] > b[1]) & (a[1] < b[3])
        touch &= (self._groups[some, None] == self._groups[others]) & is_wanted
        i, j = np.divmod(np.flatnonzero(touch), max(len(others), 1))
        self._budget.spend_on_nms(max(len(i), touch.size // _TESTS_FOR_A_PAIR))
        first, second = np.minimum(some[i], others[j]), np.maximum(some[i], others[j])
        return first, second, ious(self._boxes.take(first, axis=1), self._boxes.take(second, axis=1))
