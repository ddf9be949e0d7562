"""Check `input_size` where no shape is refused for it: against a count of rows, and against where their boxes lie."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import product
from typing import Any, cast

import numpy as np

from boxwright.core.images import Canvas, Size, size_text
from boxwright.core.tensors import Array
from boxwright.postprocess.checks.findings import Check, Finding, find_positions, read_rows, spread_rows
from boxwright.postprocess.heads import Head, Stored
from boxwright.postprocess.plan import Plan
from boxwright.specs.families.common import PROTOTYPE_STRIDE
from boxwright.specs.layout import Coding, Layout, Span
from boxwright.specs.priors import Grid

PYRAMIDS = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (4, 8, 16, 32, 64)
"""The strides that YOLOs have."""

_MIN_SIDE = 64
_MAX_STEPS = 256  # The longest side that is tried is this many of the coarsest stride.
_MAX_RATIO = 5  # Of the long side to the short one.
_MIN_CELLS = 256  # A smaller grid does not show its line length.
_PROBED_CELLS = 12
_MAX_CHANNELS = 8
_MIN_FOLLOWING_ROWS = 5  # Fewer could lie on another size's cells by chance.
# One way of reading a grid is smoother than another if its neighbors differ by less than this share of the other's.
_SMOOTHER = 0.75
_CLEARLY_SMOOTHER = 0.8


def count_cells(size: Size, strides: Sequence[int]) -> int:
    """Return the number of cells in all the grids that an input of that size has at those strides."""
    return sum(Grid(size, stride).rows for stride in strides)


def list_sizes_with(cells: int, strides: Sequence[int], step: int = 32) -> list[Size]:
    """Return the likely sizes, in multiples of `step`, whose grids have so many cells. The squarest come first."""
    sides, counts = _tabulate_cells(tuple(strides), step)
    pairs = sides[np.transpose(np.divmod(np.flatnonzero(counts == cells), len(sides)))].tolist()
    pairs.sort(key=lambda pair: (max(pair) / min(pair), pair))
    return [
        Size(height=height, width=width)
        for height, width in pairs
        if max(height, width) <= _MAX_RATIO * min(height, width)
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
    sides = np.arange(_MIN_SIDE, step * _MAX_STEPS + 1, step, dtype=np.int32)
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
    return best.input_size if measure(width) < _CLEARLY_SMOOTHER * aside else None


def list_size_checks(plan: Plan, arrays: Sequence[Stored]) -> Iterator[Check]:
    """Yield the checks that suit this layout and this number of rows."""
    layout = plan.layout
    span = layout.levels[0].box
    head = plan.heads[span.head]
    canvas = cast(Canvas, plan.canvas)
    size = canvas.size
    rows = sum(plan.count_rows(arrays))
    grid = next(iter(layout.priors), None)
    if layout.rows_per_cell:
        cells = [count_cells(size, strides) for strides in PYRAMIDS]
        is_own_count = any(rows == per_cell * count for per_cell in layout.rows_per_cell for count in cells)
        others = [] if is_own_count else list_yolo_sizes(rows, layout.rows_per_cell)
        if others:
            likeliest = min(others, key=partial(_rank_size, size))
            yield partial(_check_row_count, layout, head, canvas, rows, likeliest)
        if rows in cells and len(layout.levels) == 1:
            grid = Grid(size, PYRAMIDS[cells.index(rows)][0])
    if plan.prototypes and not layout.needs_nms:
        yield from _list_prototype_checks(plan.prototypes, size)
    if isinstance(grid, Grid) and not head.is_sparse and len(head.shape.grid or [0]) == 1:
        yield from _list_line_checks(head, arrays[span.head], span, grid)


def find_followed_size(layout: Layout, head: Head, array: Stored, canvas: Canvas) -> Size | None:
    """Return the input size, if it is not the canvas's, on whose grids' cells a decoded head's boxes lie in turn.

    Rows that a caller has filtered may be as many as some size's cells, but they do not lie on those cells.
    """
    if len(layout.levels) > 1:
        return None
    count = head.count_rows(array)
    sample = spread_rows(len(array.values) if head.is_sparse else count)
    if len(sample) < _MIN_FOLLOWING_ROWS:
        return None
    rows = array.indices[sample] % count if head.is_sparse else sample
    boxes = _to_centers_and_sizes(layout, read_rows(head, array, layout.levels[0].box, sample))
    distances = {}
    for rows_per_cell, strides in product(layout.rows_per_cell, PYRAMIDS):
        cells_in_all, remainder = divmod(count, rows_per_cell)
        sizes = [] if remainder else list_sizes_with(cells_in_all, strides, step=strides[-1])
        for size, by_cell in product(sizes, {False, rows_per_cell > 1}):
            cells = _locate_cells(size, strides, rows_per_cell, by_cell, rows)
            unit = [size.width, size.height] * 2 if layout.normalized else 1
            distances[size.height, size.width, strides, by_cell] = _measure_distance(boxes * unit, cells)
    best = min(distances, key=distances.__getitem__, default=None)
    if best is None or distances[best] == np.inf or best[:2] == (canvas.height, canvas.width):
        return None
    return Size(height=best[0], width=best[1])


def _rank_size(given: Size, other: Size) -> tuple[bool, bool]:
    """Sort a square size first, and then one whose long side is the given width, as a letterboxed frame's is."""
    return other.height != other.width, given.width != max(other.height, other.width)


def _to_centers_and_sizes(layout: Layout, boxes: Array) -> Array:
    if layout.y_first:
        boxes = boxes[:, [1, 0, 3, 2]]
    with np.errstate(all="ignore"):
        sizes = boxes[:, 2:] - boxes[:, :2] if layout.coding == Coding.CORNERS else boxes[:, 2:]
        centers = boxes[:, :2] if layout.coding == Coding.CENTER_SIZE else boxes[:, :2] + sizes / 2
    return np.hstack([centers, sizes])


def _locate_cells(size: Size, strides: Sequence[int], rows_per_cell: int, by_cell: bool, rows: Array) -> Array:
    """Return `[rows, 3]`: the x and y of the middle of each row's cell, and its stride."""
    heights, widths = np.transpose([Grid(size, stride).shape for stride in strides])
    level_rows = heights * widths * rows_per_cell
    ends = level_rows.cumsum()
    levels = ends.searchsorted(rows, side="right")
    within = rows - (ends - level_rows)[levels]
    cells = within // rows_per_cell if by_cell else within % (heights * widths)[levels]
    down, across = np.divmod(cells, widths[levels])
    stride = np.array(strides)[levels]
    return np.column_stack([(across + 0.5) * stride, (down + 0.5) * stride, stride])


def _measure_distance(boxes: Array, cells: Array) -> float:
    """Return the median distance from boxes' centers to their cells, in strides, or infinity if they do not follow.

    A model's box holds its own cell, or nearly, and most boxes have their center within a few cells of it.
    """
    strides = cells[:, 2:]
    with np.errstate(all="ignore"):
        offsets = np.abs(boxes[:, :2] - cells[:, :2])
        holds_its_cell = (offsets <= boxes[:, 2:] / 2 + 1.5 * strides).all(axis=1)
        distance = float(np.median((offsets / strides).max(axis=1)))
    return distance if holds_its_cell.mean() >= 0.95 and distance <= 4 else np.inf


def _check_row_count(
    layout: Layout, head: Head, canvas: Canvas, rows: int, likeliest: Size, arrays: Sequence[Any]
) -> Finding:
    followed = find_followed_size(layout, head, arrays[layout.levels[0].box.head], canvas)
    given = size_text(canvas.size)
    message = (
        f"{head.field} has {rows} rows, which no input {given} gives, but one {size_text(followed or likeliest)} does"
    )
    if followed is None:
        return Finding("input_size", f"{message}.", is_proof=False)
    return Finding("input_size", f"{message}, and their boxes lie on its cells.", is_proof=True, input_size=followed)


def _list_prototype_checks(head: Head, size: Size) -> Iterator[Check]:
    """The prototypes are all that shows an end-to-end model's size."""
    shape = cast(tuple[int, ...], head.read_shape)
    height, width = shape[1:3] if head.channels_last else shape[2:4]
    strides = [stride for stride in (1, 2, 4, 8, 16) if Grid(size, stride).shape == (height, width)]
    if strides and strides[0] <= PROTOTYPE_STRIDE:
        return
    implied = Size(height=PROTOTYPE_STRIDE * height, width=PROTOTYPE_STRIDE * width)
    message = f"The prototypes in {head.field} are those of an input {size_text(implied)}, not {size_text(size)}."
    finding = Finding("input_size", message, is_proof=not strides, input_size=implied)
    yield lambda _: finding


def _list_line_checks(head: Head, array: Stored, span: Span, grid: Grid) -> Iterator[Check]:
    """A flattened grid has as many rows with its height and its width swapped."""
    height, width = grid.shape
    if height == width or height * width < _MIN_CELLS or min(height, width) <= 4:
        return
    rows_per_cell = grid.rows_per_cell if grid.by_cell else 1
    count = height * width * rows_per_cell
    lags = np.array([0, width, height, (width + height) // 2]) * rows_per_cell
    starts = np.linspace(0, count - 1 - lags.max(), _PROBED_CELLS + 2)[1:-1].astype(int)
    probe = find_positions(head, array, (starts[:, None] + lags[:3]).ravel(), span.first)
    span = span._replace(length=min(span.length, _MAX_CHANNELS))
    yield partial(_check_line_length, head, span, probe, lags, count, grid.input_size)


def _check_line_length(
    head: Head, span: Span, probe: Array, lags: Array, count: int, size: Size, arrays: Sequence[Any]
) -> Finding | None:
    """A cell is like the one below it, which lies one line of the grid further on."""
    array = arrays[span.head]
    values = iter(array.flat[probe].tolist())
    excess = 0
    for value, below, other in zip(values, values, values, strict=True):
        excess += abs(value - below) - abs(value - other)
    if not excess > 0:
        return None
    rows = spread_rows(count - lags.max())
    cells, *others = (read_rows(head, array, span, rows + lag) for lag in lags)
    with np.errstate(all="ignore"):
        below, if_swapped, aside = (np.abs(cells - other).mean() for other in others)
    if not if_swapped < _SMOOTHER * below or below < _SMOOTHER * aside:  # A mosaic repeats in both ways.
        return None
    swapped = Size(height=size.width, width=size.height)
    message = f"The rows of {head.field} repeat as those of an input {size_text(swapped)} do, not {size_text(size)}."
    return Finding("input_size", message, is_proof=False, input_size=swapped)
