"""Print a response as JSON, tables and warnings."""

import sys
import unicodedata
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text
from typer import echo

from boxwright import Detections
from boxwright.diagnosis.notices import Notice
from boxwright.wire.json_text import dump_json


def escape_controls(text: str) -> str:
    """Spell out control characters, which a terminal would otherwise obey."""
    return "".join(repr(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in text)


def print_json(response: object) -> None:
    echo(dump_json(response))  # bytes, since JSON is UTF-8 in any locale


def print_results(results: Sequence[Detections]) -> None:
    console = Console(highlight=False)
    for image, found in enumerate(results):
        if len(results) > 1:
            console.print(f"Image {image}")
        console.print(_table(found) if len(found) else "Nothing found.")
        if found.truncated:
            console.print("There were more; raise --max-detections to see them.")


def _table(found: Detections) -> Table:
    rows = zip(found.labels or found.class_ids, found.scores, found.boxes, strict=True)
    cells = ([str(name), f"{score:.3f}", *(f"{corner:.1f}" for corner in corners)] for name, score, corners in rows)
    return text_table(["class", "score", "x1", "y1", "x2", "y2"], cells)


def text_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """Make a table whose first column holds the user's text, and whose others hold numbers."""
    table = Table(Column(headings[0], overflow="fold"), box=box.SIMPLE_HEAD)
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    for name, *numbers in rows:
        table.add_row(Text(escape_controls(name)), *numbers)
    return table


def print_notices(notices: Iterable[Notice]) -> None:
    for notice in notices:
        print(f"boxwright: warning: {escape_controls(notice.message)}", file=sys.stderr)
