"""List the files that a detector is read from, so that no output replaces one."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from boxwright.models.spec_files import SUFFIXES, load_table

_FIELDS_THAT_NAME_FILES = ("labels", "priors", "model")


def list_detector_files(detector: str | None, detectors: Path | None) -> Iterator[Path]:
    """Yield the files of `--detector` and `--detectors`, and the labels, priors and models that those name."""
    is_file = detector is not None and detector.lower().endswith(SUFFIXES)
    spec_file = Path(detector) if detector and is_file else None
    for path in filter(None, [spec_file, detectors]):
        yield path
        with suppress(OSError, ValueError, RecursionError):  # a model names no files, and loading reports a bad file
            yield from (path.parent / name for name in _list_names(load_table(path)))


def _list_names(table: dict[str, object]) -> Iterator[str]:
    """Yield the file names in one spec, or in a table of specs by name."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _list_names(value)
        elif isinstance(value, str) and (key in _FIELDS_THAT_NAME_FILES or value.lower().endswith(".onnx")):
            yield value
