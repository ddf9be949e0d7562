"""Matrix NMS, in its linear form: no box is dropped, but one that overlaps a better one loses score.

A box's factor is the least, over the better boxes `j`, of `(1 - iou with j) / (1 - most[j])`, where `most[j]` is
the largest IoU of `j` with a box better still. The best box of a group has a `most` of 0, so no factor is above 1.
A pair that does not overlap gives 1 or more, so only those that do are visited.
"""

from collections.abc import Iterator

import numpy as np

from boxwright.arrays import Array
from boxwright.cpu.overlaps import Sweep, ious, nearby


def decay_factors(boxes: Array, groups: Array) -> Array:
    """`[K]` for `[4, K]` boxes, best first. Only boxes of one group decay one another."""
    sweep, ranks = Sweep.of(boxes, groups, 0)

    def overlaps() -> Iterator[tuple[Array, Array, Array]]:
        for i, j in nearby(sweep):
            left, right = ranks[i], ranks[j]
            iou = ious(boxes.take(left, axis=1), boxes.take(right, axis=1))
            yield np.minimum(left, right), np.maximum(left, right), np.nan_to_num(iou, copy=False)

    most, factors = np.zeros(len(groups), boxes.dtype), np.ones(len(groups), boxes.dtype)
    for _, worse, iou in overlaps():
        np.maximum.at(most, worse, iou)
    for better, worse, iou in overlaps():  # found again, so that memory stays bounded
        room = 1 - most[better]
        np.minimum.at(factors, worse, np.where(room > 0, (1 - iou) / room, 1))
    return factors
