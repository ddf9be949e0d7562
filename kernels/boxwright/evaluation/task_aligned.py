"""YOLOv8's task-aligned assignment: which cells answer for which true boxes, and for how high a score.

A cell is a *candidate* for a box that holds its centre. Its *overlap* with the box is the CIoU of what it predicts, and
its *alignment* is `sqrt(probability of the box's class) * overlap^6`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.budget import Budget
from boxwright.base.maths import runs
from boxwright.specs.priors import Grid

_CLAIMS_FOR_A_BOX, _PAIRS_AT_ONCE = 10, 2**14


class Positives(NamedTuple):
    """The `K` cells that answer for a true box."""

    rows: Array
    owners: Array
    """The position of each one's true box."""
    targets: Array
    """The score that each should have for that box's class."""


def describe_boxes(corners: Array) -> Array:
    """Return `[4, K]` corners with two more rows: each box's area, and the angle of its diagonal."""
    width, height = corners[2:] - corners[:2]
    return np.vstack([corners, width * height, np.arctan2(width, height) * (2 / math.pi)])


def complete_ious(a: Array, b: Array) -> Array:
    """Return the CIoUs of pairs from `describe_boxes`: the IoU, less what differs in place and in shape."""
    shared = np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0)
    iou = shared[0] * shared[1]
    iou /= a[4] + b[4] - iou
    moved = a[:4] - b[:4]
    apart, hull = np.square(moved[:2] + moved[2:]), np.square(np.maximum(a[2:4], b[2:4]) - np.minimum(a[:2], b[:2]))
    unlike = np.square(a[5] - b[5])
    result: Array = iou - (apart[0] + apart[1]) / (4 * (hull[0] + hull[1])) - unlike**2 / (1 - iou + unlike + 1e-7)
    return result


class Candidates:
    """The cells whose centres lie strictly within each of `[B, 4]` true boxes, as a window of each level's grid."""

    def __init__(self, boxes: Array, grids: Sequence[Grid]) -> None:
        strides, sides = np.array([[grid.stride] for grid in grids]), np.array([grid.shape[::-1] for grid in grids])
        spare = np.maximum(np.sort(strides, axis=None)[:2].max() - (boxes[:, 2:] - boxes[:, :2]), 0) / 2
        firsts = np.floor((boxes[:, :2] - spare)[:, None] / strides + 0.5).clip(0, sides).astype(np.intp)
        ends = np.ceil((boxes[:, 2:] + spare)[:, None] / strides - 0.5).clip(0, sides).astype(np.intp)
        self._widths, self._heights = np.moveaxis(np.maximum(ends - firsts, 0), 2, 0)  # each is `[B, levels]`
        self._pitches, cells = sides[:, 0], sides.prod(axis=1)
        self._firsts = cells.cumsum() - cells + firsts[..., 1] * self._pitches + firsts[..., 0]
        self.counts: Array = (self._widths * self._heights).sum(axis=1)

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        """Yield some boxes at a time, with the rows of all their candidates, box by box and ascending."""
        for start, stop in pairwise(self._split()):
            heights = self._heights[start:stop].ravel()
            windows, down = next(runs(np.zeros_like(heights), heights, heights.sum()))
            firsts = self._firsts[start:stop].take(windows) + down * self._pitches[windows % len(self._pitches)]
            widths = self._widths[start:stop].take(windows)
            yield slice(start, stop), np.arange(widths.sum()) + (firsts + widths - widths.cumsum()).repeat(widths)

    def _split(self) -> list[int]:
        return [*np.flatnonzero(np.diff(self.counts.cumsum() // _PAIRS_AT_ONCE, prepend=-1)).tolist(), len(self.counts)]


def assign(
    candidates: Candidates,
    truth: Array,
    predicted: Array,
    probabilities: Callable[[Array, Array], Array],
    budget: Budget,
) -> Positives:
    """`truth` and `predicted` come from `describe_boxes`. `probabilities` takes the owners and the rows of some pairs.

    A NaN in a candidate's box gives a NaN among the targets.
    """

    def measure(owners: Array, rows: Array, own_truth: Array) -> tuple[Array, Array]:
        overlaps = np.maximum(complete_ious(predicted.take(rows, axis=1), own_truth), 0)
        return overlaps, np.sqrt(probabilities(owners, rows)) * np.square(overlaps * overlaps * overlaps)

    claims, numbers = [np.empty((2, 0), np.intp)], np.arange(truth.shape[1])
    for some, rows in candidates:
        budget.check_time()
        owners = numbers[some].repeat(counts := candidates.counts[some])
        _, alignments = measure(owners, rows, truth[:, some].repeat(counts, axis=1))
        best = _pick_best(alignments, counts)
        claims.append(np.array([rows[best], owners[best]]))
    rows, owners = np.hstack(claims)
    rows, firsts, times = np.unique(rows, return_index=True, return_counts=True)
    owners = owners[firsts]
    if (is_contested := times > 1).any():
        owners[is_contested] = _settle(rows[is_contested], candidates, truth, predicted, budget)

    overlaps, alignments = np.array(measure(owners, rows, truth[:, owners]), np.float64)
    most = np.zeros((2, len(numbers)))
    np.maximum.at(most[0], owners, overlaps)
    np.maximum.at(most[1], owners, alignments)
    return Positives(rows, owners, alignments * (most[0] / (most[1] + 1e-9))[owners])


def _pick_best(alignments: Array, counts: Array) -> Array:
    """Return the positions of the best ten above 0 in each run of `counts`, and of any NaN. The first wins a tie."""
    ends, least = counts.cumsum(), np.zeros(len(counts), alignments.dtype)
    for at, (start, end) in enumerate(pairwise([0, *ends.tolist()])):
        if end - start > _CLAIMS_FOR_A_BOX:
            least[at] = np.partition(alignments[start:end], -_CLAIMS_FOR_A_BOX)[-_CLAIMS_FOR_A_BOX]
    best = np.flatnonzero(~(alignments < least.repeat(counts)) & (alignments != 0))
    owners = ends.searchsorted(best, "right")
    best = best[np.lexsort((-np.nan_to_num(alignments[best], nan=np.inf), owners))]
    return best[np.arange(len(best)) - owners.searchsorted(owners) < _CLAIMS_FOR_A_BOX]


def _settle(contested: Array, candidates: Candidates, truth: Array, predicted: Array, budget: Budget) -> Array:
    """Return, for each of some rows, the box that it overlaps most of all those for which it is a candidate."""
    is_contested, highest = np.zeros(predicted.shape[1], bool), np.zeros(predicted.shape[1], predicted.dtype)
    is_contested[contested], winners = True, np.zeros(len(highest), np.intp)
    for some, rows in candidates:
        budget.check_time()
        pairs = np.flatnonzero(is_contested[rows])
        rows, owners = rows[pairs], some.start + candidates.counts[some].cumsum().searchsorted(pairs, "right")
        overlaps, before = complete_ious(predicted.take(rows, axis=1), truth.take(owners, axis=1)), highest[rows]
        np.fmax.at(highest, rows, overlaps)
        wins = np.flatnonzero((overlaps > before) & (overlaps == highest[rows]))[
            ::-1
        ]  # so that the first is written last
        winners[rows[wins]] = owners[wins]
    return winners[contested]
