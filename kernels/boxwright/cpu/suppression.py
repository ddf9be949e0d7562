"""Greedy non-maximum suppression. Boxes are `[4, K]`, best first, and only those of one group compete."""

import numpy as np

from boxwright.arrays import Array
from boxwright.cpu.overlaps import Sweep, between, ious, within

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
        winners = self._winners(block, ranks)
        self._kept = block.take(winners) if self._kept is None else self._kept.merge(block.take(winners))
        return np.sort(ranks[winners])

    def _winners(self, block: Sweep, ranks: Array) -> Array:
        alive = np.ones(len(ranks), bool)
        if pairs := list(within(block, self._threshold)):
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
