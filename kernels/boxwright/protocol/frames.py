"""The binary frame: a JSON header, then the tensors' bytes as they lie. See docs/wire.md for the format."""

import json
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from boxwright.core.errors import BadBodyError, OverLimitError
from boxwright.core.masks import Masks
from boxwright.core.tensor_forms import DTYPE_NAMES, WIRE_DTYPES, Sparse
from boxwright.core.tensors import Array, Quantized
from boxwright.core.validation import as_mapping

MEDIA_TYPE = "application/x-boxwright"
MAGIC = b"BXW1"

_PREFIX = struct.Struct("<4sI")  # the magic, and the header's length
_ALIGNMENT = 8


Pieces = list[bytes | memoryview]


def pack(message: object) -> bytes:
    """Write a message made of dataclasses, arrays and JSON values."""
    return b"".join(pieces(message))


def _dump_json(message: object, describe: Callable[[Any], Any]) -> bytes:
    return json.dumps(message, check_circular=False, default=describe, separators=(",", ":")).encode()


def pieces(message: object, dump: Callable[[object, Callable[[Any], Any]], bytes] = _dump_json) -> Pieces:
    """Write a message as the pieces of a frame, with its arrays left where they lie.

    `dump` writes the header. It is given a function that describes whatever is not a JSON value.
    """
    chunks: Pieces = []
    size = 0

    def place(array: Array) -> dict[str, Any]:
        nonlocal size
        name = DTYPE_NAMES.get(array.dtype) or array.dtype.name
        stored = np.ascontiguousarray(array, WIRE_DTYPES[name])
        data = stored.data.cast("B") if stored.size else b""
        span = {"start": size, "length": len(data)}
        padding = bytes(-len(data) % _ALIGNMENT)
        chunks.extend((data, padding))
        size += len(data) + len(padding)
        return {"dtype": name, "shape": array.shape, "data": span}

    def describe(value: object) -> object:
        """If it called itself, it would be a cycle, and keep the arrays until the collector ran."""
        if isinstance(value, np.ndarray):
            return place(value)
        if isinstance(value, Quantized):
            return place(value.array) | as_mapping(value.quantization)
        if type(value) is Masks:
            return value.to_coco()
        return vars(value) if type(value) is Sparse else as_mapping(value)

    header = dump(message, describe)
    header += b" " * (-len(header) % _ALIGNMENT)
    return [_PREFIX.pack(MAGIC, len(header)) + header, *chunks]


def split(frame: bytes | bytearray | memoryview) -> tuple[memoryview, memoryview]:
    """Return a frame's JSON header and its data."""
    if len(frame) < _PREFIX.size or frame[: len(MAGIC)] != MAGIC:
        raise BadBodyError(f"A binary frame must start with {MAGIC.decode()} and the length of its header.")
    end = _PREFIX.size + _PREFIX.unpack_from(frame)[1]
    if end > len(frame):
        raise BadBodyError(f"The frame is cut short: it has {len(frame)} bytes, but its header ends at {end}.")
    return memoryview(frame)[_PREFIX.size : end], memoryview(frame)[end:]


def unpack(frame: bytes | bytearray | memoryview) -> Any:
    """Read a message. Each tensor's `data` becomes a view of `frame`, which `parse_tensor` takes."""
    header, data = split(frame)
    return read_header(bytes(header), data)


def read_header(header: bytes, data: memoryview) -> Any:
    """Do what `unpack` does, for a frame that has been split."""
    claimed = 0

    def resolve(node: dict[str, Any]) -> object:
        nonlocal claimed
        if len(node) != 2 or "start" not in node or "length" not in node:
            return node
        start, length = node["start"], node["length"]
        if type(start) is not int or type(length) is not int or not 0 <= start <= start + length <= len(data):
            raise BadBodyError(f"A tensor's start and length must lie within the frame's {len(data)} bytes of data.")
        if (claimed := claimed + length) > len(data):  # or a frame's size would not bound its tensors'
            raise BadBodyError(f"The tensors' lengths add up to more than the frame's {len(data)} bytes of data.")
        return data[start : start + length]

    try:
        return json.loads(header, object_hook=resolve)
    except BadBodyError:
        raise
    except RecursionError:
        raise OverLimitError("The frame's header is nested too deeply (max_json_depth).") from None
    except ValueError as error:
        raise BadBodyError(f"The frame's header is not JSON: {error}.") from None
