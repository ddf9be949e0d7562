"""Lay heads out from the names of their columns, such as `[["box"], ["class_scores"]]`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from boxwright.errors import BadArgumentError
from boxwright.specs.layout import MOST_HEADS, HeadShape, Level, Span

Columns = Sequence[Sequence[str]]
"""For each head of a level, what its rows hold, in order."""


class Run(NamedTuple):
    """The rows of one level."""

    name: str = ""
    """What an error message calls the level, if there are several."""
    grid: tuple[int, ...] | None = None
    anchors: int | None = None
    """These two are as in a `HeadShape`."""


def place_columns(columns: Columns, widths: Mapping[str, int], runs: Sequence[Run] = (Run(),)) -> dict[str, Any]:
    """Return the fields of a `Layout` that say where values lie, for levels that each have these columns.

    A column that is not in `widths` has one value.
    """
    heads, levels, spans = list[HeadShape](), list[Level](), dict[str, Span]()
    for run in runs:
        for own in columns:
            depth = 0
            for column in own:
                spans[column] = Span(len(heads), depth, widths.get(column, 1))
                depth += spans[column].length
            name = run.name or "the output"
            if len(columns) > 1:
                name = f"the {' + '.join(own).replace('_', ' ')}{' at ' * bool(run.name)}{run.name}"
            heads.append(HeadShape(name, depth, (1,) if "count" in own else run.grid, run.anchors))
        classes = spans.get("class_scores") or spans["score"]
        levels.append(Level(spans["box"], classes, *map(spans.get, Level._fields[2:])))
    return {"heads": heads, "levels": levels, "count": spans.get("count"), "image": spans.get("image")}


def check_columns(columns: Columns) -> set[str]:
    """Refuse columns that no family could read. Return their names."""
    if not 1 <= len(columns) <= MOST_HEADS or not all(columns):
        raise refuse_columns(f"must be 1 to {MOST_HEADS} lists, each naming what one head's rows hold")
    counts = Counter(column for own in columns for column in own)
    for column, count in counts.items():
        if count > 1 and column != "skip":
            raise refuse_columns(f"has {column!r} {count} times")
    if "box" not in counts:
        raise refuse_columns("has no 'box'")
    return set(counts)


def refuse_columns(reason: str) -> BadArgumentError:
    return BadArgumentError(f"columns {reason}.", "columns")
