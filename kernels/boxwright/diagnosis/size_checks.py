"""Check `input_size` where no shape is refused for it: against a count of rows, and against how values repeat."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from boxwright.diagnosis.evidence import size_text
from boxwright.diagnosis.notices import Check, Notice, find_positions, read_rows, spread_rows
from boxwright.diagnosis.sizes import PYRAMIDS, count_cells, list_yolo_sizes
from boxwright.plan import Plan
from boxwright.results.images import Canvas, Size
from boxwright.specs.families.extras import PROTOTYPE_STRIDE
from boxwright.specs.heads import Head, Stored
from boxwright.specs.layout import Span
from boxwright.specs.priors import Grid

_FEWEST_CELLS, _PROBED, _MOST_CHANNELS = 256, 12, 8
_SMOOTHER = 0.75


def list_size_checks(plan: Plan, arrays: Sequence[Stored]) -> Iterator[Check]:
    layout, span, canvas = plan.layout, plan.layout.levels[0].box, cast(Canvas, plan.canvas)
    head, size = plan.heads[span.head], Size(height=canvas.height, width=canvas.width)
    rows, grid = sum(plan.count_rows(arrays)), next(iter(layout.priors), None)
    if layout.rows_per_cell:
        cells = [count_cells(size, strides) for strides in PYRAMIDS]
        is_own = any(rows == count * own for count in layout.rows_per_cell for own in cells)
        if not is_own and (notice := _explain_rows(head, rows, layout.rows_per_cell, size)):
            yield lambda _: notice
        if rows in cells and len(layout.levels) == 1:
            grid = Grid(size, PYRAMIDS[cells.index(rows)][0])
    if plan.prototypes and not layout.needs_nms and (mismatch := _explain_prototypes(plan.prototypes, size)):
        yield lambda _: mismatch
    if isinstance(grid, Grid) and not head.is_sparse and len(head.shape.grid or [0]) == 1:
        yield from _list_line_checks(head, arrays[span.head], span, grid)


def _list_line_checks(head: Head, array: Stored, span: Span, grid: Grid) -> Iterator[Check]:
    """A flattened grid has as many rows with its height and its width swapped."""
    (height, width), each = grid.shape, grid.rows_per_cell if grid.by_cell else 1
    if height != width and height * width >= _FEWEST_CELLS and min(height, width) > 4:
        count, lags = height * width * each, np.array([0, width, height, (width + height) // 2]) * each
        starts = np.linspace(0, count - 1 - lags.max(), _PROBED + 2)[1:-1].astype(int)
        probe = find_positions(head, array, (starts[:, None] + lags[:3]).ravel(), span.first)
        span = span._replace(length=min(span.length, _MOST_CHANNELS))
        yield partial(_check_line_length, head, span, probe, lags, count, grid.input_size)


def _explain_rows(head: Head, rows: int, rows_per_cell: Sequence[int], size: Size) -> Notice | None:
    if not (others := list_yolo_sizes(rows, rows_per_cell)):
        return None
    others.sort(key=lambda other: (other.height != other.width, size.width != max(other.height, other.width)))
    return Notice(
        "input_size",
        f"{head.field} has {rows} rows, which no input {size_text(size)} gives, but one {size_text(others[0])} does. "
        "Set input_size to the network's.",
    )


def _explain_prototypes(head: Head, size: Size) -> Notice | None:
    """They are all that shows an end-to-end model's size."""
    height, width = cast(Any, head.read_shape)[2 - head.channels_last :][:2]
    if any(Grid(size, stride).shape == (height, width) for stride in (1, 2, 4)):
        return None
    usual = Size(height=PROTOTYPE_STRIDE * height, width=PROTOTYPE_STRIDE * width)
    message = f"The prototypes in {head.field} are those of an input {size_text(usual)}, not {size_text(size)}."
    return Notice("input_size", f"{message} Set input_size to the network's.")


def _check_line_length(
    head: Head, span: Span, probe: Any, lags: Any, count: int, size: Size, arrays: Sequence[Any]
) -> Notice | None:
    """A cell is like the one below it, which lies one line of the grid further on."""
    values, excess = iter((array := arrays[span.head]).flat[probe].tolist()), 0
    for value, below, other in zip(values, values, values, strict=True):
        excess += abs(value - below) - abs(value - other)
    if not excess > 0:
        return None
    rows = spread_rows(count - lags.max())
    own, *others = (read_rows(head, array, span, rows + lag) for lag in lags)
    with np.errstate(all="ignore"):
        below, if_swapped, aside = (np.abs(own - one).mean() for one in others)
    if not if_swapped < _SMOOTHER * below or below < _SMOOTHER * aside:  # a mosaic repeats in both ways
        return None
    swapped = Size(height=size.width, width=size.height)
    return Notice(
        "input_size",
        f"The rows of {head.field} repeat as those of an input {size_text(swapped)} do, not {size_text(size)}. "
        "Swap the height and the width in input_size.",
    )
