"""Read a spec once, though it comes with every frame. Its checks and its tables cost more than a `detect`."""

import io
import pickle
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from types import MappingProxyType
from typing import Any

from boxwright.base.cache import NOT_PICKLABLE
from boxwright.specs.reading import read_spec
from boxwright.specs.spec import Spec

# Together these bound the memory that requests can leave behind.
_MOST_SPECS, _MOST_BYTES, _MOST_ROWS = 32, 2**21, 2**17

_specs: OrderedDict[bytes, Spec] = OrderedDict()
"""Least recently used first. Each step on it is atomic, so there is no lock for a forked process to find taken."""


class _Fingerprinter(pickle.Pickler):
    """Values with the same pickle are the same, down to their types. Nothing is ever unpickled."""

    dispatch_table: MappingProxyType[type, Callable[[Any], Any]] = MappingProxyType(
        {memoryview: lambda view: (memoryview, (view.tobytes(),))}
    )


def remembered_spec(value: object, field: str) -> Spec:
    """Read a spec as `read_spec` does, but give the same `Spec`, with its plans, for equal values."""
    if isinstance(value, Spec):
        return value
    try:
        _Fingerprinter(file := io.BytesIO()).dump(value)
    except NOT_PICKLABLE:
        return read_spec(value, field)
    key = file.getvalue()
    with suppress(KeyError):
        _specs.move_to_end(key)
        return _specs[key]
    spec = read_spec(value, field)
    if len(key) <= _MOST_BYTES and sum(head.rows for head in spec.head_layout.heads) <= _MOST_ROWS:
        _specs[key] = spec
        if len(_specs) > _MOST_SPECS:
            _specs.popitem(last=False)
    return spec
