"""Work out an input size from how many cells its grids have."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np

from boxwright.base.arrays import Array
from boxwright.results.images import Size
from boxwright.specs.priors import Grid

PYRAMIDS = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (4, 8, 16, 32, 64)
"""The strides that YOLOs have."""

_SHORTEST, _MOST_STEPS, _LONGEST_RATIO = 64, 256, 5
_SMOOTHER = 0.8


def count_cells(size: Size, strides: Sequence[int]) -> int:
    return sum(Grid(size, stride).rows for stride in strides)


def list_sizes_with(cells: int, strides: Sequence[int], step: int = 32) -> list[Size]:
    """Return the likely sizes, in multiples of `step`, whose grids have so many cells. The squarest come first."""
    sides, counts = _tabulate_cells(tuple(strides), step)
    pairs = sides[np.transpose(np.divmod(np.flatnonzero(counts == cells), len(sides)))].tolist()
    pairs.sort(key=lambda pair: (max(pair) / min(pair), pair))
    return [
        Size(height=height, width=width)
        for height, width in pairs
        if max(height, width) <= _LONGEST_RATIO * min(height, width)
    ]


def list_yolo_sizes(rows: int, rows_per_cell: Sequence[int]) -> list[Size]:
    """Return the likely input sizes for which some YOLO has so many rows."""
    return [
        size
        for count, strides in product(rows_per_cell, PYRAMIDS)
        if rows % count == 0
        for size in list_sizes_with(rows // count, strides, step=strides[-1])
    ]


@lru_cache(maxsize=32)
def _tabulate_cells(strides: tuple[int, ...], step: int) -> tuple[Array, Array]:
    sides = np.arange(_SHORTEST, step * _MOST_STEPS + 1, step, dtype=np.int32)
    lengths = -(-sides[:, None] // np.array(strides, np.int32))
    return sides, lengths @ lengths.T


def choose_by_lines(sizes: Sequence[Size], stride: int, rows_per_cell: int, values: Array) -> Size | None:
    """Return the size in which cells are clearly most like those below them, if there is one.

    `values` is `[rows, channels]`, and starts with a flattened grid of that stride.
    """
    if not sizes:
        return None
    grids = [Grid(size, stride) for size in sizes]
    values = values[: min(grid.rows for grid in grids) * rows_per_cell]

    def measure(width: int) -> float:
        return float(np.abs(values[width * rows_per_cell :] - values[: -width * rows_per_cell]).mean())

    best = min(grids, key=lambda grid: measure(grid.shape[1]))
    width = best.shape[1]
    aside = min(measure(width // 2), measure(width + width // 2))  # the cells half a line to either side
    return best.input_size if measure(width) < _SMOOTHER * aside else None
