"""Print a response as JSON, tables and warnings."""

import math
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table
from rich.text import Text
from typer import echo

from boxwright import Detections
from boxwright.core.call_warnings import CallWarning
from boxwright.protocol.json_text import dump_json

T = TypeVar("T")


def escape_controls(text: str) -> str:
    """Spell out control characters, which a terminal would otherwise obey."""
    return "".join(repr(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in text)


@contextmanager
def showing_progress(items: Sequence[T], what: str) -> Iterator[Iterable[T]]:
    """Give the items, and show a bar as they are taken if that is on a terminal. What is printed goes above it."""
    console, columns = Console(stderr=True), (*Progress.get_default_columns(), MofNCompleteColumn())
    is_shown, is_shared = console.is_terminal, sys.stdout.isatty()
    with Progress(
        *columns, console=console, transient=True, disable=not is_shown, redirect_stdout=is_shared
    ) as progress:
        yield progress.track(items, description=what)


def print_json(response: object) -> None:
    text = dump_json(response)
    echo(text.decode() if sys.stdout.isatty() else text)  # for a program, JSON is UTF-8 in any locale


def print_results(results: Sequence[Detections]) -> None:
    console = Console(highlight=False)
    for image, found in enumerate(results):
        if len(results) > 1:
            console.print(f"Image {image}")
        console.print(_table(found) if len(found) else "Nothing found.")
        if found.truncated:
            console.print("There were more; raise --max-detections to see them.")


def _table(found: Detections) -> Table:
    columns, names = [found.boxes], ["x1", "y1", "x2", "y2"]
    if found.rotated_boxes is not None:
        columns, names = [found.rotated_boxes * [1, 1, 1, 1, 180 / math.pi]], ["x", "y", "width", "height", "degrees"]
    formats = ["{:.1f}"] * len(names)
    counts = {"mask pixels": found.masks.areas} if found.masks is not None else {}
    if found.keypoints is not None:
        scores = np.ones(found.keypoints.shape[:2]) if found.keypoint_scores is None else found.keypoint_scores
        counts["points seen"] = (scores >= 0.5).sum(axis=1)
    formats += ["{:,.0f}"] * len(counts)
    rows = zip(
        found.labels or found.class_ids, found.scores, np.column_stack([*columns, *counts.values()]), strict=True
    )
    cells = ([str(name), f"{score:.3f}", *map(str.format, formats, numbers)] for name, score, numbers in rows)
    return text_table(["class", "score", *names, *counts], cells)


def text_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """Make a table whose first column holds the user's text, and whose others hold numbers."""
    table = Table(Column(headings[0], overflow="fold"), box=box.SIMPLE_HEAD, collapse_padding=True)
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    for name, *numbers in rows:
        table.add_row(Text(escape_controls(name)), *numbers)
    return table


def print_warnings(notices: Iterable[CallWarning]) -> None:
    for notice in notices:
        print(f"boxwright: warning: {escape_controls(notice.message)}", file=sys.stderr)


def print_skipped(reason: str) -> None:
    """Say that a file or a folder was left out. `reason` starts with its path."""
    print(f"boxwright: skipped {escape_controls(reason)}", file=sys.stderr)
