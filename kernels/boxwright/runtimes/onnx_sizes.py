"""Leave open the sizes that an ONNX file declares, since ONNX Runtime has no setting that overrules them.

The file is a protobuf message, whose parser skips fields that it does not know. Giving a field an unused number
therefore removes it and moves no other byte, so this needs neither the `onnx` package nor a writer.
"""

from collections.abc import Iterator
from typing import NamedTuple

# The fields' numbers in onnx.proto.
_GRAPH = 7
_INPUT = 11
_OUTPUT = 12
_VALUE_INFO = 13
_NAME = 1
_PATH_TO_AXES = (2, 1, 2, 1)
"""From a tensor's declaration, these are its `type`, `tensor_type`, `shape` and each `dim`."""
_DIM_VALUE = 1
_UNUSED = 4
"""Neither a graph nor a `dim` has a field of this number."""

_VARINT = 0
_WITH_LENGTH = 2
_WIRE_TYPE_BITS = 3
_WIRE_TYPE_MASK = 0b111
_CHANNEL_AXIS = 1


class _Field(NamedTuple):
    """The offsets of a field's key, and of the start and the end of its value."""

    key: int
    start: int
    end: int


def leave_sizes_open(model: bytes, input_name: str) -> bytes:
    """Return a model in which that input and all outputs, which are `[N, C, H, W]`, declare only their channels.

    Raises:
        ValueError: If the message has a kind of field that ONNX does not use there.
    """
    data = bytearray(model)
    for graph in _find_fields(model, _Field(0, 0, len(model)), _GRAPH):
        inputs = [tensor for tensor in _find_fields(model, graph, _INPUT) if _is_named(model, tensor, input_name)]
        removed = list(_find_fields(model, graph, _VALUE_INFO))  # These hold the inner tensors' shapes.
        for tensor in [*inputs, *_find_fields(model, graph, _OUTPUT)]:
            removed += _find_sizes(model, tensor)
        for field in removed:
            data[field.key] = _UNUSED << _WIRE_TYPE_BITS | data[field.key] & _WIRE_TYPE_MASK
    return bytes(data)


def _is_named(data: bytes, tensor: _Field, name: str) -> bool:
    return any(data[field.start : field.end] == name.encode() for field in _find_fields(data, tensor, _NAME))


def _find_sizes(data: bytes, tensor: _Field) -> Iterator[_Field]:
    """Yield the fields that fix the length of any of a tensor's axes but its channels."""
    messages = [tensor]
    for number in _PATH_TO_AXES:
        messages = [field for message in messages for field in _find_fields(data, message, number)]
    for axis, message in enumerate(messages):
        if axis != _CHANNEL_AXIS:
            yield from _find_fields(data, message, _DIM_VALUE)


def _find_fields(data: bytes, message: _Field, number: int) -> Iterator[_Field]:
    position = message.start
    while position < message.end:
        key, start = _read_varint(data, position)
        value, end = _read_varint(data, start)
        wire_type = key & _WIRE_TYPE_MASK
        if wire_type == _WITH_LENGTH:
            start = end
            end += value
        elif wire_type != _VARINT:
            raise ValueError(f"a field has the wire type {wire_type}.")
        if key >> _WIRE_TYPE_BITS == number:
            yield _Field(position, start, end)
        position = end


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """Return a number that is stored seven bits to a byte, lowest first, and the offset that follows it."""
    last = start
    while data[last] >= 128:
        last += 1
    value = sum(byte % 128 * 128**place for place, byte in enumerate(data[start : last + 1]))
    return value, last + 1
