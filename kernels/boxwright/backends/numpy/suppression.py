"""Greedy NMS and Matrix NMS. Boxes are `[4, K]`, best first, and only those of one group are rivals."""

import numpy as np

from boxwright.backends.numpy.overlaps import Scene
from boxwright.base.arrays import Array
from boxwright.base.budget import Budget

_MOST_RIVALS_EACH = 32
_FEW = 256


def suppress(boxes: Array, groups: Array, already_kept: int, threshold: float, budget: Budget) -> Array:
    """Return the positions, ascending, that greedy NMS keeps. The first `already_kept` are known to be among them."""
    scene, iou_threshold = Scene(boxes, groups, budget), boxes.dtype.type(threshold)
    is_kept = np.ones(len(groups), bool)

    def settle(winners: Array, challengers: Array) -> None:
        """Decide the challengers, given the winners that they have not yet met. All of those are better."""
        for _, worse, iou in scene.overlaps_between(winners, challengers):
            is_kept[worse[iou > iou_threshold]] = False
        challengers = challengers[is_kept[challengers]]
        rivalries, count = [], 0
        for better, worse, iou in scene.overlaps_within(challengers):
            rivalries.append(np.array([better, worse])[:, iou > iou_threshold])
            if (count := count + len(iou)) > _MOST_RIVALS_EACH * len(challengers) > _MOST_RIVALS_EACH * _FEW:
                # In a crowd, the best few clear away most of the others, whose pairs then need never be listed.
                best, rest = np.split(challengers, [len(challengers) // 4])
                settle(winners[:0], best)
                settle(best[is_kept[best]], rest)
                return
        pairs, beaten = np.concatenate(rivalries, axis=1), set[int]()
        for better_one, worse_one in zip(*pairs[:, pairs[0].argsort()].tolist(), strict=True):
            if better_one not in beaten:
                beaten.add(worse_one)
        is_kept[list(beaten)] = False

    settle(np.arange(already_kept), np.arange(already_kept, len(groups)))
    return np.flatnonzero(is_kept)


def find_decay_factors(boxes: Array, groups: Array, budget: Budget) -> Array:
    """Return what Matrix NMS, in its linear form, multiplies each box's score by.

    That is the least, over the better boxes `j`, of `(1 - iou with j) / (1 - most[j])`, where `most[j]` is the largest
    IoU of `j` with a box better still. The best box of a group has a `most` of 0, so no factor is above 1. A pair that
    does not overlap gives 1 or more, so only those that do are visited.
    """
    scene, everything = Scene(boxes, groups, budget), np.arange(len(groups))
    most, factors = np.zeros(len(groups), boxes.dtype), np.ones(len(groups), boxes.dtype)
    for _, worse, iou in scene.overlaps_within(everything):
        np.maximum.at(most, worse, iou)
    for better, worse, iou in scene.overlaps_within(everything):  # found again, so that memory stays bounded
        room = 1 - most[better]
        np.minimum.at(factors, worse, np.where(room > 0, (1 - iou) / room, 1))
    return factors
