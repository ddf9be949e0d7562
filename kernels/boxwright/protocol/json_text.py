"""Write a message as JSON, for the server and the commands. Only this module needs orjson."""

import numpy as np

from boxwright.core.masks import Masks
from boxwright.core.validation import as_mapping


def dump_json(message: object) -> bytes:
    """Write a message made of dataclasses, arrays and JSON values, in UTF-8."""
    import orjson  # The library and the SDK are installed without it.

    return orjson.dumps(message, _to_json_value, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATACLASS)


def _to_json_value(value: object) -> object:
    """Convert what orjson leaves to us: dataclasses, masks, and arrays that are not contiguous."""
    if isinstance(value, Masks):
        return value.to_coco()
    return value.tolist() if isinstance(value, np.ndarray) else as_mapping(value)
