"""The head families: what each one's spec holds, and which tensors it expects."""

from collections.abc import Mapping
from typing import get_args

from boxwright.errors import BadArgumentError, shown
from boxwright.families.spec import Spec
from boxwright.families.ssd import Ssd
from boxwright.families.yolov3 import YoloV3
from boxwright.fields import read

AnySpec = YoloV3 | Ssd
"""The table of families."""

_BY_NAME: dict[str, type[Spec]] = {family.family: family for family in get_args(AnySpec)}


def read_spec(value: object, field: str = "") -> Spec:
    """Check a spec as the family that it names."""
    if isinstance(value, Spec):
        return value
    if not isinstance(value, Mapping):
        raise BadArgumentError(f"{field or 'A detector'} must be an object, not {shown(value)}.", field or None)
    name = value.get("family")
    if not isinstance(name, str) or name not in _BY_NAME:
        path = f"{field}.family" if field else "family"
        raise BadArgumentError(f"{path} must be {' or '.join(map(repr, _BY_NAME))}, not {shown(name)}.", path)
    return read(_BY_NAME[name], value, field)
