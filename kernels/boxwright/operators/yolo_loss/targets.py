"""What each true box asks of a YOLO head. It reads no prediction, so both back ends use it."""

from typing import NamedTuple

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.budget import UNLIMITED, Budget
from boxwright.base.maths import chunks
from boxwright.operators.yolo_loss.arguments import LevelProblem


class Targets(NamedTuple):
    """What the head should predict, with an entry for each of the batch's `M` true boxes."""

    matches: Array
    """The position of its anchor in `anchor_mask`, or -1 if another level has that anchor."""
    rows: Array
    """The prediction that it owns, counted by anchor, then down the grid, then across. Negative if there is none."""
    codes: Array
    """`[M, 4]`: what `sigmoid(tx)`, `sigmoid(ty)`, `tw` and `th` should be."""
    weights: Array
    """Of those four terms. Small boxes count for more."""


def assign(problem: LevelProblem, budget: Budget = UNLIMITED) -> Targets:
    centres, sizes, (height, width) = problem.truth.boxes[:, :2], problem.truth.boxes[:, 2:], problem.x.shape[2:]
    best = _best_anchors(sizes, problem.anchors, budget)
    positions = np.full(len(problem.anchors), -1, np.int32)
    positions[list(problem.anchor_mask[::-1])] = np.arange(len(problem.anchor_mask))[::-1]  # the first of equals wins
    matches = positions[best]

    places = centres * np.array([width, height], centres.dtype)
    cells = np.minimum(places.astype(np.int32), np.array([width - 1, height - 1], np.int32))
    rows = (matches * height + cells[:, 1]) * width + cells[:, 0]
    codes = np.hstack([places - cells.astype(places.dtype), np.log(sizes / problem.anchors[best])])
    return Targets(matches, rows, codes, (2 - sizes[:, 0] * sizes[:, 1]) * problem.scores)


def _best_anchors(sizes: Array, anchors: Array, budget: Budget) -> Array:
    """Return the anchor whose shape has the highest IoU with each size. The first wins a tie."""
    best, (anchor_widths, anchor_heights) = np.empty(len(sizes), np.intp), anchors.T
    for chunk in chunks(len(sizes), len(anchors)):
        budget.check_time()
        widths, heights = sizes[chunk, :1], sizes[chunk, 1:]
        shared = np.minimum(widths, anchor_widths) * np.minimum(heights, anchor_heights)
        best[chunk] = (shared / (anchor_widths * anchor_heights + widths * heights - shared)).argmax(axis=1)
    return best
