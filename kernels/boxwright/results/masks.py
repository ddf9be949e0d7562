"""Work out a mask's outline at the image's own size, without visiting its pixels.

Logits are read bilinearly. So down any column of the image they are straight lines from one row of the prototypes to
the next, and the pixel at which each line crosses 0 can be solved for.
"""

import math
from typing import NamedTuple

import numpy as np

from boxwright.base.arrays import Array

LONGEST_SIDE, MOST_PIXELS = 2**16, 2**31 - 1


class Axis(NamedTuple):
    """Along x or y, the image's pixel `p` lies at `p * scale + shift` among the prototypes' cells."""

    scale: float
    shift: float
    pixels: int
    cells: int

    def cover(self, low: float, high: float) -> tuple[range, slice]:
        """Return the image's pixels from `low` up to but not including `high`, and the cells that they read."""
        pixels = range(math.ceil(min(max(low, 0), self.pixels)), math.ceil(min(max(high, 0), self.pixels)))
        first, last = (
            min(max(at * self.scale + self.shift, 0), self.cells - 1) for at in (pixels.start, pixels.stop - 1)
        )
        return pixels, slice(int(first), math.ceil(last) + 1)


def trace_mask(logits: Array, across: Axis, down: Axis, columns: range, rows: range, left: int, top: int) -> Array:
    """Return the edges, as `Masks` has them, of the pixels among `columns` and `rows` whose logits are above 0.

    `logits` is `[height, width]`, and covers the cells that those pixels read, from `left` and `top` on.
    """
    height, width = logits.shape
    places = np.arange(columns.start, columns.stop) * across.scale + (across.shift - left)
    places = np.minimum(np.maximum(places, 0), width - 1)
    before, by_column = places.astype(np.intp), np.empty((width + 1, height + 2), logits.dtype)
    by_column[:-1, 1:-1] = logits.T
    by_column[-1, 1:-1] = logits[:, -1]
    by_column[:, :: height + 1] = -1  # above and below the box, no pixel is set
    lines = by_column.take(before, axis=0)
    lines += (by_column.take(before + 1, axis=0) - lines) * (places - before).astype(logits.dtype)[:, None]

    values = lines.ravel()
    is_set = values > 0
    crossings = (is_set[:-1] != is_set[1:]).nonzero()[0]  # they alternate, from unset to set first
    column, cell = np.divmod(crossings, height + 2)
    above = values[crossings].astype(np.float64)
    ys = (cell + above / (above - values[crossings + 1]) + (top - 1 - down.shift)) / down.scale
    ys[cell == 0], ys[cell == height] = -math.inf, math.inf
    ys[::2], ys[1::2] = np.floor(ys[::2]) + 1, np.ceil(ys[1::2])
    ys = np.minimum(np.maximum(ys, rows.start), rows.stop)
    return _drop_empty_runs(np.maximum.accumulate((column + columns.start) * down.pixels + ys.astype(np.int64)))


def _drop_empty_runs(edges: Array) -> Array:
    """Leave out the runs that have no pixels, and then join those that touch."""
    runs = edges.reshape(-1, 2)
    edges = runs.compress(runs[:, 0] < runs[:, 1], axis=0).ravel()
    if (touches := edges[1:-1:2] == edges[2::2]).any():
        edges = edges[np.concatenate([[True], ~touches.repeat(2), [True]])]
    return edges.astype(np.int32)
