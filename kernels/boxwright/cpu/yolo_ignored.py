"""Find the predictions whose IoU with a true box is above `ignore_thresh`, without trying every pair.

An IoU is at most the IoU along either axis. To pass `t` against a true side `g`, a prediction therefore needs a
side between `g * t` and `g / t`, and a centre within `g * (1 - t) / 2t`. A centre stays near its cell, so only a
window of cells is read, and only the predictions of the right size there are decoded.
"""

import math
from collections.abc import Iterator

import numpy as np

from boxwright.arrays import Array
from boxwright.calls.yolo_loss import LevelProblem
from boxwright.cpu.maths import scaled_sigmoid

_HAIR = 1e-3  # both bounds are loosened by this share, so that rounding cannot lose a pair
_CELLS_AT_ONCE = 2**13


def ignored_rows(problem: LevelProblem, codes: Array, boxes: Array) -> Iterator[Array]:
    """`codes` is one image's `[A, 4, H * W]`, and `boxes` its `[B, 4]`. A row may be given more than once."""
    real, (height, width) = problem.real, problem.x.shape[2:]
    anchors, loose = problem.anchors[list(problem.anchor_mask)], problem.ignore_thresh * (1 - _HAIR)
    leeway = -math.log(loose) if loose else math.inf
    ideal = np.log(boxes[:, 2:].T / anchors[:, :, None])  # [A, 2, B]
    for box, cell in _windows(problem, boxes, (1 - loose) / (2 * loose) if loose else math.inf):
        anchor, at = (np.abs(codes[:, 2].take(cell, axis=1) - ideal[:, 0].take(box, axis=1)) <= leeway).nonzero()
        box, cell = box[at], cell[at]
        near = (np.abs(codes[anchor, 3, cell] - ideal[anchor, 1, box]) <= leeway).nonzero()[0]
        anchor, box, cell = anchor[near], box[near], cell[near]

        logits, scale = codes[anchor, :, cell].T, real(problem.scale_x_y)
        centres = np.array(np.divmod(cell, width)[::-1], real) + scaled_sigmoid(logits[:2], scale) - (scale - 1) / 2
        centres /= np.array([[width], [height]], real)
        ious = _ious(centres, np.exp(logits[2:]) * anchors[anchor].T, boxes[box].T)
        yield (anchor * (height * width) + cell)[ious > real(problem.ignore_thresh)]


def _windows(problem: LevelProblem, boxes: Array, reach: float) -> Iterator[tuple[Array, Array]]:
    """Pair each box with the cells whose centres can come within `reach` times its size."""
    grid = np.array(problem.x.shape[:1:-1], np.float64)  # width, height
    middles, halves = boxes[:, :2] * grid - 0.5, boxes[:, 2:] * grid * reach + (problem.scale_x_y / 2 + grid * 1e-6)
    first = np.ceil(middles - halves).clip(0, grid).astype(np.intp)
    spans = (np.floor(middles + halves) + 1).clip(first, grid).astype(np.intp) - first
    counts, width = spans[:, 0] * spans[:, 1], problem.x.shape[3]
    corners, starts = first[:, 1] * width + first[:, 0], counts.cumsum() - counts
    for group in np.split(np.arange(len(boxes)), np.diff(starts // _CELLS_AT_ONCE).nonzero()[0] + 1):
        box = group.repeat(counts[group])
        down, across = np.divmod(np.arange(len(box)) + starts[group[0]] - starts[box], spans[:, 0][box])
        yield box, corners[box] + down * width + across


def _ious(centres: Array, sizes: Array, boxes: Array) -> Array:
    """Of `[2, K]` predictions with `[4, K]` true boxes, by the same steps as in yolo_loss.cu."""
    overlaps = np.minimum((sizes + boxes[2:]) / 2 - np.abs(centres - boxes[:2]), np.minimum(sizes, boxes[2:]))
    shared = np.maximum(overlaps[0], 0) * np.maximum(overlaps[1], 0)
    ious: Array = shared / (sizes[0] * sizes[1] + boxes[2] * boxes[3] - shared)
    return ious
