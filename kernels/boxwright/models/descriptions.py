"""What the makers' files share: reading a description as data, and rejecting what Boxwright cannot honor in it."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from boxwright.core.errors import BadArgumentError, describe_value
from boxwright.core.tensors import shape_text
from boxwright.core.validation import parser_for
from boxwright.runtimes.model import Shape
from boxwright.specs.preprocessing import Color

Fields = dict[str, Any]
"""Some of a spec's fields, as `parse_spec` takes them."""

Key = TypeVar("Key")
Value = TypeVar("Value")

MAX_PIXEL = 255
"""The brightest value of a pixel."""
_MAX_BYTES = 2**24

_parse_color = parser_for(Color)


def read_description(path: Path) -> str:
    """Return the text of a file that lies beside a model. One that is too long to be a description is rejected."""
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise BadArgumentError(f"it is over {_MAX_BYTES:,} bytes, which is too long for a model's description.")
    return data.decode("utf-8-sig")


def parse_channels(value: object, field: str, factor: float) -> list[float] | float:
    """Parse one number, or a list with one for each channel, and multiply it by `factor`."""
    parsed = _parse_color(value, field)
    if not isinstance(parsed, tuple):
        return float(parsed * factor)
    if len(parsed) not in (1, 3):
        raise BadArgumentError(f"{field} must be one number, or 3.")
    return [channel * factor for channel in parsed]


def describe_shapes(shapes: Sequence[Shape]) -> str:
    """Write declared shapes for a message, with "any" for a length that is open."""
    return " and ".join(shape_text([length or "any" for length in shape]) for shape in shapes)


def look_up_setting(meanings: Mapping[Key, Value], name: str, value: Key) -> Value:
    """Return what a setting's value means, or reject a value that is not among `meanings`."""
    if value not in meanings:
        reject_setting(name, value)
    return meanings[value]


def reject_setting(name: str, value: object) -> NoReturn:
    """Raise the error for a setting that Boxwright cannot honor, where skipping it could give wrong boxes."""
    raise BadArgumentError(
        f"Boxwright cannot honor {name}, which is {describe_value(value)}. "
        "To describe the model yourself, give a spec with its family, as docs/makers.md shows."
    )


def reject_unknown_settings(settings: Mapping[str, Any], known: Collection[str], prefix: str = "") -> None:
    """Reject the first setting that is not among `known`, unless it is null or false, and so asks for nothing."""
    for name, value in settings.items():
        is_off = value is None or value is False
        if name not in known and not is_off:
            reject_setting(prefix + describe_value(name).strip("'"), value)


def reject_other_outputs(names: Sequence[str], known: Sequence[str]) -> None:
    """Reject a model that gives more than the outputs in `known`, such as masks that Boxwright would leave unread."""
    others = ", ".join(describe_value(name) for name in names if name not in known)
    if others:
        raise BadArgumentError(f"it also gives {others}, which Boxwright cannot read. Export only {', '.join(known)}.")
