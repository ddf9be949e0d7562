"""The head families: what each one's spec holds, and which tensors it expects."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cache
from typing import Any, get_args
from weakref import WeakKeyDictionary

from boxwright.errors import BadArgumentError, shown
from boxwright.families.anchored import YoloV3, YoloV5
from boxwright.families.end_to_end import EndToEnd
from boxwright.families.flat import YoloV5Decoded, YoloV8Decoded, YoloX
from boxwright.families.spec import Spec
from boxwright.families.ssd import Ssd
from boxwright.families.yolov8 import YoloV8
from boxwright.fields import read
from boxwright.presets import PRESETS, preset_fields
from boxwright.quantized import plain
from boxwright.wire.sparse import HeadTensor

AnySpec = YoloV3 | YoloV5 | YoloV5Decoded | YoloX | YoloV8 | YoloV8Decoded | EndToEnd | Ssd
"""The table of families."""

_BY_NAME: dict[str, type[Spec]] = {family.family: family for family in get_args(AnySpec)}
_DECODED_FORMS = {"yolov5": "yolov5_decoded", "yolov8": "yolov8_decoded"}
_decoded_twins: WeakKeyDictionary[Spec, Spec] = WeakKeyDictionary()


def read_spec(value: object, field: str = "") -> Spec:
    """Check a spec as the family that it, or its preset, names."""
    if isinstance(value, Spec):
        return value
    if not isinstance(value, Mapping):
        raise BadArgumentError(f"{field or 'A detector'} must be an object, not {shown(value)}.", field or None)
    prefix = f"{field}." if field else ""
    added = {} if value.get("preset") is None else preset_fields(value, prefix)
    name = value.get("family", added.get("family"))
    if "family" in added and _for_decoded_heads(value):
        name = _DECODED_FORMS.get(name, name)
    if not isinstance(name, str) or name not in _BY_NAME:
        hint = f" For that model, set preset to {name!r}." if isinstance(name, str) and name in PRESETS else ""
        raise BadArgumentError(
            f"{prefix}family must be {' or '.join(map(repr, _BY_NAME))}, not {shown(name)}.{hint}", f"{prefix}family"
        )
    family = _BY_NAME[name]
    if added:
        value = {**{own.name: added[own.name] for own in fields(family) if own.name in added}, **value, "family": name}
    return read(family, value, field)


@cache
def preset(name: str) -> Spec:
    return read_spec({"preset": name})


def suited(spec: Spec, tensors: Sequence[HeadTensor]) -> Spec:
    """A preset names a model, and not a way to export it. Given one decoded head, it is the decoded family."""
    if spec.preset is None or spec.family not in _DECODED_FORMS or [plain(one).ndim for one in tensors] != [3]:
        return spec
    if (twin := _decoded_twins.get(spec)) is None:
        shared = {name: getattr(spec, name) for name in ("input_size", "num_classes", "labels", "resize", "layout")}
        twin = _decoded_twins[spec] = _BY_NAME[_DECODED_FORMS[spec.family]](**shared)
    return twin


def _for_decoded_heads(overrides: Mapping[str, Any]) -> bool:
    scales = overrides.get("quantization")
    one_head = isinstance(scales, list | tuple) and len(scales) == 1 and "strides" not in overrides
    return one_head or "normalized" in overrides
