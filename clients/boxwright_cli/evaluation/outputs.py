"""Check where the report will go, before the work starts."""

import os
from collections.abc import Iterable
from pathlib import Path

from boxwright import BadArgumentError
from boxwright.core.errors import naming_source
from boxwright.core.files import check_not_an_input
from boxwright_cli.evaluation.annotations.files import is_file, is_folder

_HTML_SUFFIXES = (".html", ".htm")
_HTML_START = b"<!doctype html>"


def check_report_path(report: Path, inputs: Iterable[Path]) -> None:
    """Refuse a path that cannot be written, or that would replace an input or any other file that is not a page.

    The last rule keeps the files that a run cannot list, such as a model's external weights or another split's photos.
    """
    target = Path(os.path.realpath(report))
    if is_folder(report):
        raise BadArgumentError(f"{report}: it is a folder. Give --report a file's name, such as report.html.")
    if not is_folder(report.parent):
        raise BadArgumentError(f"{report.parent}: it is not a folder.")
    check_not_an_input(report, inputs)
    if not is_file(report) or target.suffix.lower() in _HTML_SUFFIXES:
        return
    with naming_source(str(report)), report.open("rb") as file:
        start = file.read(len(_HTML_START))
    if start.lower() not in (b"", _HTML_START):
        raise BadArgumentError(f"Writing {report} would replace a file that is not a report. Give another path.")
