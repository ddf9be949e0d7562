"""Greedy non-maximum suppression. Boxes are `[4, K]`, best first, and only those of one group compete."""

import numpy as np

from boxwright.arrays import Array
from boxwright.cpu.overlaps import Sweep, between, ious, nearby

FEW = 160
"""Up to this many boxes, NumPy's cost for each call outweighs the arithmetic that a sweep saves."""


def suppress_few(boxes: Array, groups: Array, threshold: float) -> Array:
    """The positions, ascending, of the boxes to keep."""
    count, groups = len(groups), groups.astype(np.int32)
    beats = ious(boxes[:, :, None], boxes[:, None]) > threshold
    spares = beats <= (groups[:, None] != groups)  # it does not beat, or is of another group
    spares.ravel()[:: count + 1] = False
    # A set of boxes is an integer with a byte for each, the best box's highest. Only winners take a turn.
    as_set, winners = int.from_bytes, []
    rows, undecided = spares.tobytes(), as_set(b"\1" * count)
    while undecided:
        winners.append(winner := count - 1 - undecided.bit_length() // 8)
        undecided &= as_set(rows[winner * count : winner * count + count])
    return np.array(winners)


class Suppressor:
    """Takes any number of boxes, a block at a time, and remembers those that it has kept."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._kept: Sweep | None = None

    def admit(self, boxes: Array, groups: Array) -> Array:
        """The positions, ascending, of the block's boxes to keep."""
        block, ranks = Sweep.of(boxes, groups, self._threshold)
        if self._kept is not None:
            clear = np.ones(len(ranks), bool)
            for _, beaten in between(self._kept, block, self._threshold):
                clear[beaten] = False
            block, ranks = block.take(clear.nonzero()[0]), ranks[clear]
        alive = np.zeros(len(groups), bool)
        alive[ranks] = True
        if pairs := list(nearby(block)):
            left, right = ranks.take(np.concatenate(pairs, axis=1))
            self._settle(alive, boxes, np.minimum(left, right), np.maximum(left, right))
        winners = block.take(alive[ranks].nonzero()[0])
        self._kept = winners if self._kept is None else self._kept.merge(winners)
        return alive.nonzero()[0]

    def _settle(self, alive: Array, boxes: Array, better: Array, worse: Array) -> None:
        """Clear `alive` for the boxes that lose, given the pairs that are near enough to matter."""
        # Most boxes lose to the best of their cluster, and then their other pairs need no IoU.
        led = _unrivalled(alive, worse)[better]
        alive[self._overlapping(boxes, better, worse, led)[1]] = False
        better, worse = self._overlapping(boxes, better, worse, ~led & alive[better] & alive[worse])
        while len(better):
            alive[worse[_unrivalled(alive, worse)[better]]] = False
            undecided = alive[better] & alive[worse]
            better, worse = better[undecided], worse[undecided]

    def _overlapping(self, boxes: Array, better: Array, worse: Array, among: Array) -> tuple[Array, Array]:
        at = among.nonzero()[0]
        at = at[ious(boxes.take(better[at], axis=1), boxes.take(worse[at], axis=1)) > self._threshold]
        return better[at], worse[at]


def _unrivalled(alive: Array, worse: Array) -> Array:
    """The living boxes that are the worse of no pair, and so are kept for certain."""
    safe = alive.copy()
    safe[worse] = False
    return safe
