"""Read detectors and heads from files. Only here may a spec name other files; a request never can."""

import json
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.fields import reader_for
from boxwright.errors import BadArgumentError, InputError, UnknownDetectorError, describe_value, suggest_name
from boxwright.specs.presets import PRESETS
from boxwright.specs.reading import preset, read_spec
from boxwright.specs.spec import Spec

_read_name = reader_for(str)


def load_spec(path: str | PathLike[str]) -> Spec:
    """Read a file that holds one spec."""
    path = Path(path)
    with naming_source(str(path)):
        return _spec(_table(path), path.parent)


def load_detectors(path: str | PathLike[str]) -> dict[str, Spec]:
    """Read a file that holds a table of specs by name."""
    path, detectors = Path(path), {}
    with naming_source(str(path)):
        table = _table(path)
        if isinstance(table.get("family", table.get("preset")), str):
            raise BadArgumentError("it holds one spec, but must be a table of specs by name.")
        for name, fields in table.items():
            with naming_source(f"detector {describe_value(name)}"):
                detectors[_read_name(name, "name")] = _spec(fields, path.parent)
    return detectors


def find_detector(detectors: Mapping[str, Spec], name: str) -> Spec:
    """Look a detector up in what `load_detectors` gave, and then among the presets."""
    if name in detectors:
        return detectors[name]
    if name in PRESETS:
        return preset(name)
    known = ", ".join(map(describe_value, islice(detectors, 10))) + (", ..." if len(detectors) > 10 else "")
    own = f" The names are {known}." if detectors else " There are no named detectors."
    hint = suggest_name(name, [*detectors, *PRESETS]) or f"{own} The presets are {', '.join(PRESETS)}."
    raise UnknownDetectorError(f"No detector is named {describe_value(name)}.{hint}", "detector")


def load_heads(path: str | PathLike[str]) -> list[Array]:
    """Read the arrays of a `.npz` file, in the order in which they were saved."""
    with naming_source(str(path), zipfile.BadZipFile, zlib.error, EOFError), Path(path).open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise BadArgumentError("it is not a .npz file. Save the heads with numpy.savez.")
        return list(np.lib.npyio.NpzFile(file).values())


@contextmanager
def naming_source(place: str, *others: type[Exception], field: str | None = None) -> Iterator[None]:
    """Turn what goes wrong with a file, `others` included, into an `InputError` that says where."""
    failures: tuple[type[Exception], ...] = (OSError, ValueError, RecursionError, *others)
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}", error.field) from None
    except UnicodeDecodeError:
        raise BadArgumentError(f"{place}: it is not UTF-8 text.", field) from None
    except failures as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise BadArgumentError(f"{place}: {cause.rstrip('.')}.", field) from None


def _parse_json(text: str) -> Any:
    """Refuse a name that has two values, as TOML does. JSON alone would keep the last, and say nothing."""

    def to_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table = dict(pairs)
        for name, value in pairs:
            if value is not table[name] and value != table[name]:
                raise BadArgumentError(f"{describe_value(name)} is given twice, with different values.")
        return table

    return json.loads(text, object_pairs_hook=to_object)


def _parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        try:
            import tomli as tomllib
        except ImportError:
            raise BadArgumentError("on Python 3.10, TOML needs the package tomli. Install it, or use JSON.") from None
    return tomllib.loads(text)


def _table(path: Path) -> dict[str, Any]:
    parsers: dict[str, Callable[[str], Any]] = {".json": _parse_json, ".toml": _parse_toml}
    parse = parsers.get(path.suffix.lower())
    if parse is None:
        raise BadArgumentError("its name must end in .json or .toml.")
    table = parse(path.read_text("utf-8-sig"))
    if not isinstance(table, dict):
        raise BadArgumentError(f"it must hold an object, not {describe_value(table)}.")
    return table


def _spec(fields: object, folder: Path) -> Spec:
    if isinstance(fields, dict):
        for field, load in (("labels", _labels), ("priors", _priors)):
            if isinstance(name := fields.get(field), str):
                with naming_source(f"{field} file {folder / name}", field=field):
                    fields[field] = load(folder / name)
        if fields.get("background_class") == "none":  # TOML has no null
            fields["background_class"] = None
    return read_spec(fields)


def _labels(path: Path) -> list[str]:
    text = path.read_text("utf-8-sig").rstrip()
    return [line.strip() for line in text.split("\n")] if text else []


def _priors(path: Path) -> object:
    with path.open("rb") as file:
        return np.lib.format.read_array(file)
