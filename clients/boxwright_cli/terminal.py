"""Print a response as JSON, or detections as a table."""

import unicodedata
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import echo

from boxwright import Detections


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would otherwise obey."""
    return "".join(repr(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in text)


def print_json(response: object) -> None:
    from boxwright_service.bodies import JSON  # slow to import

    echo(JSON.dump(response))  # bytes, since JSON is UTF-8 in any locale


def print_results(results: Sequence[Detections]) -> None:
    console = Console(highlight=False)
    for image, found in enumerate(results):
        if len(results) > 1:
            console.print(f"Image {image}")
        console.print(_table(found) if len(found) else "Nothing found.")
        if found.truncated:
            console.print("There were more; raise --max-detections to see them.")


def _table(found: Detections) -> Table:
    table = Table("class", box=box.SIMPLE_HEAD)
    for heading in ("score", "x1", "y1", "x2", "y2"):
        table.add_column(heading, justify="right")
    for name, score, corners in zip(found.labels or found.class_ids, found.scores, found.boxes, strict=True):
        table.add_row(Text(printable(str(name))), f"{score:.3f}", *(f"{corner:.1f}" for corner in corners))
    return table
