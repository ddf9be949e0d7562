"""Greedy, Fast and Matrix NMS. A scene's boxes come best first, and only those of one group are rivals."""

from itertools import chain

import numpy as np

from boxwright.core.sweep_index import SweepIndex
from boxwright.core.tensors import Array, Real

_FEW_RIVALRIES = 2**14  # with so many more overlapping pairs than boxes, they are a crowd


def suppress(scene: SweepIndex, already_kept: int) -> Array:
    """Return the positions, ascending, that greedy NMS keeps. The first `already_kept` are known to be among them."""
    is_kept = np.ones(len(scene), bool)

    def kept_among(start: int, stop: int) -> Array:
        mask = np.zeros(len(scene), bool)
        mask[start:stop] = is_kept[start:stop]
        return mask

    def challenge(start: int, middle: int, stop: int) -> None:
        """Drop the boxes from `middle` to `stop` that lose to one from `start` to `middle`, which are all decided."""
        for _, worse, _ in scene.overlaps_between(kept_among(start, middle), kept_among(middle, stop)):
            is_kept[worse] = False

    def decide(start: int, stop: int) -> None:
        """Decide the boxes from `start` to `stop`, which have met all the kept ones before them."""
        members = kept_among(start, stop)
        size = int(np.count_nonzero(members))
        if (rivalries := _list_rivalries(scene, members, size + _FEW_RIVALRIES)) is not None:
            _settle_rivalries(is_kept, *rivalries)
            return
        # In a crowd, the best few clear away most of the others, whose pairs then need never be listed.
        middle = members.nonzero()[0][size // 4]
        decide(start, middle)
        challenge(start, middle, stop)
        decide(middle, stop)

    if already_kept:
        challenge(0, already_kept, len(scene))
    decide(already_kept, len(scene))
    return is_kept.nonzero()[0]


def suppress_fast(scene: SweepIndex, already_seen: int) -> Array:
    """Return the positions, ascending and from `already_seen` on, of the boxes that no better one overlaps."""
    is_new = np.arange(len(scene)) >= already_seen
    is_kept = is_new.copy()
    for _, worse, _ in chain(
        scene.overlaps_within(is_new), scene.overlaps_between(~is_new, is_new) if already_seen else ()
    ):
        is_kept[worse] = False
    return is_kept.nonzero()[0]


def _list_rivalries(scene: SweepIndex, members: Array, most: int) -> tuple[Array, Array] | None:
    """Return the better and the worse box of each overlapping pair, or None if there are more than `most`."""
    betters, worses, count = [np.empty(0, np.intp)], [np.empty(0, np.intp)], 0
    for better, worse, _ in scene.overlaps_within(members):
        if (count := count + len(better)) > most:
            return None
        betters.append(better)
        worses.append(worse)
    return np.concatenate(betters), np.concatenate(worses)


def _settle_rivalries(is_kept: Array, better: Array, worse: Array) -> None:
    """Drop the worse box of each pair whose better box is kept."""
    # Most boxes lose to one that has no better rival. That needs no loop, and leaves few pairs undecided.
    is_safe = is_kept.copy()
    is_safe[worse] = False
    is_kept[worse[is_safe[better]]] = False
    undecided = (is_kept[better] & is_kept[worse]).nonzero()[0]
    undecided, beaten = undecided[better[undecided].argsort()], set[int]()
    for better_one, worse_one in zip(better[undecided].tolist(), worse[undecided].tolist(), strict=True):
        if better_one not in beaten:
            beaten.add(worse_one)
    is_kept[list(beaten)] = False


def find_decay_factors(scene: SweepIndex, real: Real) -> Array:
    """Return what Matrix NMS, in its linear form, multiplies each box's score by.

    That is the least, over the better boxes `j`, of `(1 - iou with j) / (1 - most[j])`, where `most[j]` is the largest
    IoU of `j` with a box better still. The best box of a group has a `most` of 0, so no factor is above 1. A pair that
    does not overlap gives 1 or more, so only those that do are visited.
    """
    everything, most, factors = np.ones(len(scene), bool), np.zeros(len(scene), real), np.ones(len(scene), real)
    for _, worse, iou in scene.overlaps_within(everything):
        np.maximum.at(most, worse, iou)
    for better, worse, iou in scene.overlaps_within(everything):  # found again, so that memory stays bounded
        room = 1 - most[better]
        np.minimum.at(factors, worse, np.where(room > 0, (1 - iou) / room, 1))
    return factors
