"""The grids of a detector that predicts at several strides."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from boxwright.errors import BadArgumentError
from boxwright.images import Size

MOST_LEVELS = 16
USUAL_STRIDES = (8, 16, 32)


class Grid(NamedTuple):
    """One level. Its rows run by anchor, then down the grid, then across."""

    stride: int
    height: int
    width: int
    first_row: int
    end_row: int


def check_strides(strides: Sequence[int]) -> None:
    if not 1 <= len(strides) <= MOST_LEVELS:
        raise BadArgumentError(f"strides must have 1 to {MOST_LEVELS} levels, not {len(strides)}.", "strides")


def lay_out(size: Size, strides: Sequence[int], anchor_counts: Sequence[int] | None = None) -> list[Grid]:
    grids, first_row = [], 0
    for stride, anchors in zip(strides, anchor_counts or [1] * len(strides), strict=True):
        height, width = math.ceil(size.height / stride), math.ceil(size.width / stride)
        grids.append(Grid(stride, height, width, first_row, first_row := first_row + anchors * height * width))
    return grids


def find_row(grids: Sequence[Grid], row: int) -> tuple[int, int]:
    """A row's level, and its number within that."""
    at = sum(grid.end_row <= row for grid in grids)
    return at, row - grids[at].first_row
