"""Read specs from files. Only here may a spec name other files; a request never can."""

import json
import sys
from collections.abc import Callable, Mapping
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from boxwright.core.errors import BadArgumentError, UnknownDetectorError, describe_value, naming_source, suggest_name
from boxwright.core.validation import parser_for
from boxwright.models.specs import read_model_spec
from boxwright.runtimes.onnx import OnnxFile
from boxwright.specs.parsing import parse_spec, preset
from boxwright.specs.presets import PRESETS
from boxwright.specs.spec import Spec

SUFFIXES = (".json", ".toml", ".onnx")
"""Of the files that hold a spec."""

_read_name = parser_for(str)


def load_spec(path: str | PathLike[str]) -> Spec:
    """Read a file that holds one spec, or an ONNX model."""
    path = Path(path)
    with naming_source(str(path)):
        if path.suffix.lower() == ".onnx":
            return read_model_spec(OnnxFile(path), {})
        return _spec(load_fields(path), path.parent)


def load_fields(path: Path) -> dict[str, Any]:
    """Read a spec file's fields, unchecked, with the labels and priors that it names."""
    return dict(_with_files(load_table(path), path.parent))


def load_detectors(path: str | PathLike[str]) -> dict[str, Spec]:
    """Read a file that holds a table of specs by name."""
    path, detectors = Path(path), {}
    with naming_source(str(path)):
        table = {path.stem: path.name} if path.suffix.lower() == ".onnx" else load_table(path)
        if isinstance(table.get("family", table.get("preset")), str):
            raise BadArgumentError("it holds one spec, but must be a table of specs by name.")
        for name, fields in table.items():
            with naming_source(f"detector {describe_value(name)}"):
                detectors[_read_name(name, "name")] = _spec(_with_files(fields, path.parent), path.parent)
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


def load_table(path: Path) -> dict[str, Any]:
    """Read a JSON or TOML file that holds an object, and none of the files that it names."""
    parsers: dict[str, Callable[[str], Any]] = {".json": _parse_json, ".toml": _parse_toml}
    parse = parsers.get(path.suffix.lower())
    if parse is None:
        raise BadArgumentError("its name must end in .json, .toml or .onnx.")
    table = parse(path.read_text("utf-8-sig"))
    if not isinstance(table, dict):
        raise BadArgumentError(f"it must hold an object, not {describe_value(table)}.")
    return table


def _with_files(fields: Any, folder: Path) -> Any:
    if isinstance(fields, dict):
        for field, load in (("labels", _labels), ("priors", _priors)):
            if isinstance(name := fields.get(field), str):
                with naming_source(f"{field} file {folder / name}", field=field):
                    fields[field] = load(folder / name)
        if fields.get("background_class") == "none":  # TOML has no null
            fields["background_class"] = None
    return fields


def _spec(fields: object, folder: Path) -> Spec:
    if isinstance(fields, str) and fields.lower().endswith(".onnx"):
        fields = {"model": fields}
    if not isinstance(fields, dict) or "model" not in fields:
        return parse_spec(fields)
    overrides = dict(fields)
    with naming_source(f"model file {(path := folder / _read_name(overrides.pop('model'), 'model'))}", field="model"):
        return read_model_spec(OnnxFile(path), overrides)


def _labels(path: Path) -> list[str]:
    text = path.read_text("utf-8-sig").rstrip()
    return [line.strip() for line in text.split("\n")] if text else []


def _priors(path: Path) -> object:
    with path.open("rb") as file:
        return np.lib.format.read_array(file)
