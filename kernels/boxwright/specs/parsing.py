"""Read a spec as the family that it, or its preset, names."""

import io
import pickle
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from types import MappingProxyType
from typing import Any, get_args

from boxwright.core.cache import cache_parser
from boxwright.core.errors import BadArgumentError, describe_value
from boxwright.core.validation import parse, parser_for
from boxwright.specs.families import AnySpec
from boxwright.specs.presets import PRESETS, preset_fields
from boxwright.specs.spec import Spec

FAMILIES: dict[str, type[Spec]] = {family.family: family for family in get_args(AnySpec)}
FAMILY_NAMES = {family: name for name, family in FAMILIES.items()}

CHECKED_FIELDS = (
    "family",
    "input_size",
    "activated",
    "score_activation",
    "normalized",
    "box_format",
    "box_coding",
    "columns",
)
"""The fields that the values in heads can prove wrong."""

NMS_FIELD = "options.nms"
"""It is listed as assumed too, if a preset has turned NMS off."""

_read_names = parser_for(tuple[str, ...] | None)


def parse_spec(value: object, field: str = "") -> Spec:
    """Check a mapping of a spec's fields. `field` is where it lies in the request."""
    if isinstance(value, Spec):
        return value
    if not isinstance(value, Mapping):
        raise BadArgumentError(
            f"{field or 'A detector'} must be an object, not {describe_value(value)}.", field or None
        )
    prefix = f"{field}." if field else ""
    added = {} if value.get("preset") is None else preset_fields(value, prefix)
    name = value.get("family", added.get("family"))
    if not isinstance(name, str) or name not in FAMILIES:
        hint = f" For that model, set preset to {name!r}." if isinstance(name, str) and name in PRESETS else ""
        raise BadArgumentError(
            f"{prefix}family must be {' or '.join(map(repr, FAMILIES))}, not {describe_value(name)}.{hint}",
            f"{prefix}family",
        )
    family = FAMILIES[name]
    if "family" in added and _is_for_decoded_heads(value):
        family = family.decoded_family or family
    inherited = {own.name: added[own.name] for own in fields(family) if own.name in added}
    assumed = [name for name in list_assumed(value, prefix) if name in family.__dataclass_fields__]
    if _is_nms_assumed(value, inherited):
        assumed.append(NMS_FIELD)
    return parse(family, {**value, **inherited, "family": FAMILY_NAMES[family], "assumed": assumed or None}, field)


@cache
def preset(name: str) -> Spec:
    return parse_spec({"preset": name})


def list_assumed(given: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Return the checked fields that the user left out, or that `given` itself lists as assumed."""
    listed = _read_names(given.get("assumed"), f"{prefix}assumed") or ()
    return [name for name in CHECKED_FIELDS if name not in given or name in listed]


def _is_nms_assumed(given: Mapping[str, Any], inherited: Mapping[str, Any]) -> bool:
    if NMS_FIELD in (given.get("assumed") or ()):
        return True
    return "nms" in inherited.get("options", ()) and "nms" not in (given.get("options") or ())


def _is_for_decoded_heads(overrides: Mapping[str, Any]) -> bool:
    scales = overrides.get("quantization")
    one_head = isinstance(scales, list | tuple) and len(scales) == 1 and "strides" not in overrides
    return one_head or "normalized" in overrides


class _Fingerprinter(pickle.Pickler):
    """Pickles a spec's fields, among which priors from a frame are a memoryview."""

    dispatch_table: MappingProxyType[type, Callable[[Any], Any]] = MappingProxyType(
        {memoryview: lambda view: (memoryview, (view.tobytes(),))}
    )


def _fingerprint(value: object) -> bytes:
    file = io.BytesIO()
    _Fingerprinter(file).dump(value)
    return file.getvalue()


def _has_few_priors(spec: Spec) -> bool:
    return sum(head.rows for head in spec.head_layout.heads) <= 2**17


_read_once = cache_parser(
    parse_spec, capacity=32, max_key_bytes=2**21, fingerprint=_fingerprint, is_small=_has_few_priors
)


def parse_spec_cached(value: object, field: str) -> Spec:
    """Parse a spec that comes with every frame. Equal values give the same `Spec`, with the plans that it has made."""
    return value if isinstance(value, Spec) else _read_once(value, field)
