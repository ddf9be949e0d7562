"""Work out a mask's outline at the image's own size, without visiting its pixels.

Logits are read bilinearly. So down any column of the image they are straight lines from one row of the prototypes to
the next, and the pixel at which each line crosses 0 can be solved for.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from boxwright.core.tensors import Array

MAX_SIDE, MAX_PIXELS = 2**16, 2**31 - 1

_LOGITS_AT_ONCE = 2**18
_OWNER_BIT = 32  # while several masks' edges lie in one array, these bits say whose each is


class Axis(NamedTuple):
    """Along x or y, the image's pixel `p` lies at `p * scale + shift` among the prototypes' cells."""

    scale: float
    shift: float
    pixels: int
    cells: int

    def cover(self, lows: Array, highs: Array) -> Array:
        """Return `[4, K]`: the start and the stop of the pixels in each range, and of the cells that they read."""
        pixels = np.ceil(np.minimum(np.maximum([lows, highs], 0, dtype=np.float64), self.pixels))
        cells = np.minimum(np.maximum((pixels - [[0], [1]]) * self.scale + self.shift, 0), self.cells - 1)
        return np.array([*pixels, cells[0], np.ceil(cells[1]) + 1]).astype(np.int64)


def group_masks(xs: Array, ys: Array) -> Iterator[tuple[list[int], int]]:
    """Yield masks to trace together, and the logits that takes. `xs` and `ys` are from `Axis.cover`.

    A mask whose box holds no pixel is left out.
    """
    widths, heights = np.maximum(xs[1] - xs[0], xs[3] - xs[2]).tolist(), (ys[3] - ys[2] + 2).tolist()
    group, columns, tallest = list[int](), 0, 0
    for at in ((xs[1] > xs[0]) & (ys[1] > ys[0])).nonzero()[0].tolist():
        if group and (columns + widths[at]) * max(tallest, heights[at]) > _LOGITS_AT_ONCE:
            yield group, columns * tallest
            group, columns, tallest = [], 0, 0
        group.append(at)
        columns, tallest = columns + widths[at], max(tallest, heights[at])
    if group:
        yield group, columns * tallest


def trace_masks(logits: Sequence[Array], across: Axis, down: Axis, xs: Array, ys: Array) -> list[Array] | None:
    """Return the edges, as `Masks` has them, of each box's pixels whose logits are above 0.

    Each of `logits` is `[height, width]`, for the cells in `xs` and `ys`. If one is not finite, return None.
    """
    heights, widths, counts = ys[3] - ys[2], xs[3] - xs[2], xs[1] - xs[0]
    starts, depth = (widths + 1).cumsum() - widths - 1, heights.max() + 2
    by_column = np.full((starts[-1] + widths[-1] + 1, depth), -1, logits[0].dtype)  # beyond a box, no pixel is set
    for start, own in zip(starts.tolist(), logits, strict=True):
        by_column[start : start + own.shape[1], 1 : len(own) + 1] = own.T
    steps = by_column[1:] - by_column[:-1]
    if not math.isfinite(np.abs(steps).max() * 2):
        return None

    owners = np.arange(len(logits)).repeat(counts)
    columns = np.arange(len(owners)) + (xs[1] - counts.cumsum()).take(owners)
    places = np.minimum(np.maximum(columns * across.scale + across.shift, 0), across.cells - 1)
    cells = places.astype(np.intp)
    before = cells + (starts - xs[2]).take(owners)
    lines = steps.take(before, axis=0)
    lines *= (places - cells).astype(lines.dtype)[:, None]
    lines += by_column.take(before, axis=0)

    is_set = (values := lines.ravel()) > 0
    crossings = (is_set[:-1] != is_set[1:]).nonzero()[0]  # they alternate, from unset to set first
    line = crossings // depth
    cell, owner, above = crossings - line * depth, owners.take(line), values.take(crossings).astype(np.float64)
    rows = (cell + above / (above - values[1:].take(crossings)) + (ys[2] - 1 - down.shift).take(owner)) / down.scale
    rows[cell == 0], rows[cell == heights.take(owner)] = -math.inf, math.inf
    rows[::2], rows[1::2] = np.floor(rows[::2]) + 1, np.ceil(rows[1::2])
    rows = np.minimum(np.maximum(rows, ys[0].take(owner)), ys[1].take(owner))
    edges = (owner << _OWNER_BIT) + columns.take(line) * down.pixels + rows.astype(np.int64)
    edges = _drop_empty_runs(np.maximum.accumulate(edges))
    ends, edges = edges.searchsorted(np.arange(len(logits) + 1) << _OWNER_BIT).tolist(), edges.astype(np.int32)
    return [edges[start:end] for start, end in pairwise(ends)]


def _drop_empty_runs(edges: Array) -> Array:
    """Leave out the runs that have no pixels, and then join those that touch."""
    runs = edges.reshape(-1, 2)
    edges = runs.compress(runs[:, 0] < runs[:, 1], axis=0).ravel()
    if (touches := edges[1:-1:2] == edges[2::2]).any():
        edges = edges[np.concatenate([[True], ~touches.repeat(2), [True]])]
    return edges
