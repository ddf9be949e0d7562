"""Find the predictions whose IoU with a true box is above `ignore_thresh`, without trying every pair.

An IoU is at most the IoU along either axis. To pass `t` against a true side `g`, a prediction therefore needs a
side between `g * t` and `g / t`, and a centre within `g * (1 - t) / 2t`. A centre stays near its cell, so only a
window of cells is read, and only the predictions of the right size there are decoded.
"""

import math
from collections.abc import Iterator

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.budget import Budget
from boxwright.base.maths import chunks, runs, scaled_sigmoid
from boxwright.operators.yolo_loss.arguments import LevelProblem

_HAIR = 1e-3  # both bounds are loosened by this share, so that rounding cannot lose a pair
_VALUES_IN_WINDOWS = 3 * 2**14  # at once, for all the anchors
_WIDE = 1 / 4  # of the grid: picking pairs from a larger window can cost more than trying them all


class IgnoredRows:
    """Finds the ignored predictions, from one image's `[A, 4, H * W]` codes and its `[B, 4]` true boxes."""

    def __init__(self, problem: LevelProblem, budget: Budget) -> None:
        self._budget = budget
        self._anchors, self._scale = problem.own_anchors, problem.real(problem.scale_x_y)
        self._grid = np.array(problem.x.shape[:1:-1])  # width, height
        self._threshold, loose = problem.real(problem.ignore_thresh), problem.ignore_thresh * (1 - _HAIR)
        self._leeway, self._reach = (-math.log(loose), (1 - loose) / (2 * loose)) if loose else (math.inf, math.inf)

    def find(self, codes: Array, boxes: Array) -> Iterator[Array]:
        """Yield arrays of ignored rows, which count by anchor and then by cell. A row may come more than once."""
        middles = boxes[:, :2] * self._grid - 0.5
        halves = (boxes[:, 2:] * self._reach + 1e-6) * self._grid + self._scale / 2
        firsts = np.ceil(middles - halves).clip(0, self._grid).astype(np.intp)
        spans = (np.floor(middles + halves) + 1).clip(firsts, self._grid).astype(np.intp) - firsts
        if (wide := spans[:, 0] * spans[:, 1] > _WIDE * codes.shape[2]).any():
            yield from self._among_all(codes, boxes[wide])
            spans[wide] = 0
        yield from self._in_windows(codes, boxes, firsts, spans)

    def _among_all(self, codes: Array, boxes: Array) -> Iterator[Array]:
        anchor, cell = np.indices((len(codes), codes.shape[2])).reshape(2, -1)
        centres, sizes = self._decode(codes.transpose(1, 0, 2).reshape(4, -1), anchor, cell)
        for chunk in chunks(len(boxes), len(cell)):
            self._budget.check_time()
            above = _ious(centres[:, None], sizes[:, None], boxes[chunk].T[..., None]) > self._threshold
            yield np.flatnonzero(above.any(axis=0))

    def _in_windows(self, codes: Array, boxes: Array, firsts: Array, spans: Array) -> Iterator[Array]:
        ideal = np.log(boxes[:, 2:].T / self._anchors[:, :, None])  # [A, 2, B]
        corners, counts = firsts[:, 1] * self._grid[0] + firsts[:, 0], spans[:, 0] * spans[:, 1]
        for box, place in runs(np.zeros_like(counts), counts, _VALUES_IN_WINDOWS // len(codes)):
            self._budget.check_time()
            down, across = np.divmod(place, spans[:, 0][box])
            cell = corners[box] + down * self._grid[0] + across
            misses = np.abs(codes[:, 2].take(cell, axis=1) - ideal[:, 0].take(box, axis=1))
            anchor, at = np.divmod(np.flatnonzero(misses <= self._leeway), len(cell))
            box, cell = box[at], cell[at]
            near = np.flatnonzero(np.abs(codes[anchor, 3, cell] - ideal[anchor, 1, box]) <= self._leeway)
            anchor, box, cell = anchor[near], box[near], cell[near]
            ious = _ious(*self._decode(codes[anchor, :, cell].T, anchor, cell), boxes[box].T)
            yield (anchor * codes.shape[2] + cell)[ious > self._threshold]

    def _decode(self, codes: Array, anchor: Array, cell: Array) -> tuple[Array, Array]:
        """Return `[2, K]` centres and sizes from `[4, K]` codes."""
        centres = np.array(np.divmod(cell, self._grid[0])[::-1], codes.dtype) + scaled_sigmoid(codes[:2], self._scale)
        centres -= (self._scale - 1) / 2
        centres /= self._grid[:, None].astype(codes.dtype)
        return centres, np.exp(codes[2:]) * self._anchors.T.take(anchor, axis=1)


def _ious(centres: Array, sizes: Array, boxes: Array) -> Array:
    """The first axis holds x and y, or a box's four numbers. The steps are those of yolo_loss.cu."""
    overlaps = (sizes + boxes[2:]) / 2 - np.abs(centres - boxes[:2])
    np.minimum(overlaps, sizes, out=overlaps).clip(0, boxes[2:], out=overlaps)
    shared = overlaps[0] * overlaps[1]
    ious: Array = shared / (sizes[0] * sizes[1] + boxes[2] * boxes[3] - shared)
    return ious
