"""Turn an inference request into the arguments of `detect`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from boxwright.core.budget import Budget
from boxwright.core.errors import BadArgumentError, BadBodyError, BadShapeError, InputError, describe_value
from boxwright.core.tensor_forms import NumberLists, parse_stored_tensor, parse_tensor
from boxwright.core.tensors import Quantized, shape_text, with_shape
from boxwright.core.validation import parse, parser_for
from boxwright_service.bodies import JSON, Body
from boxwright_service.limits import Limits
from boxwright_service.v2.protocol import (
    DTYPES,
    HEADER_LENGTH,
    IMAGE_SIZE,
    OPTIONAL_OUTPUTS,
    InferInput,
    InferRequest,
    InputParameters,
    OutputParameters,
)

_IGNORED = ("priority", "timeout", "content_type")  # clients send these, and they change no result
_read_flag = parser_for(bool)


class Inference(NamedTuple):
    arguments: dict[str, Any]
    """All of `detect`'s but the detector."""
    outputs: dict[str, bool]
    """The names that are wanted, and whether each is wanted as bytes. If there are none, all are wanted."""
    binary: bool
    """Whether they are then wanted as bytes."""
    id: str | None


def read_inference(body: Body, header_length: str | None, limits: Limits, budget: Budget) -> Inference:
    end = len(body) if header_length is None else _end_of_json(header_length, len(body))
    request = parse(InferRequest, JSON.message(body[:end], limits, budget))
    tensors = _tensors(request.inputs, memoryview(body)[end:])
    sizes = tensors.pop(IMAGE_SIZE, None)
    options = {
        name: _option(name, value, limits, budget) for name, value in request.parameters.items() if name not in _IGNORED
    }
    binary = _read_flag(options.pop("binary_data_output", False), "parameters.binary_data_output")
    outputs = {}
    for output in request.outputs or ():
        own = (output.parameters or OutputParameters()).binary_data
        outputs[output.name] = binary if own is None else own
    options |= {option: True for name, option in OPTIONAL_OUTPUTS.items() if name in outputs}
    images = None if sizes is None else _images(sizes, limits)
    return Inference({"heads": _heads(tensors), "images": images, "options": options}, outputs, binary, request.id)


def _end_of_json(header_length: str, size: int) -> int:
    if not re.fullmatch("[0-9]{1,18}", header_length) or not 0 < int(header_length) <= size:
        raise BadBodyError(
            f"{HEADER_LENGTH} is {describe_value(header_length)}, but must be the length of the JSON that starts "
            f"the body's {size} bytes."
        )
    return int(header_length)


def _tensors(inputs: tuple[InferInput, ...], data: memoryview) -> dict[str, Any]:
    """Read the inputs by name. Binary ones follow one another in `data`, with no padding."""
    claimed = sum(one.parameters.binary_data_size or 0 for one in inputs if one.parameters)
    if claimed != len(data):
        raise BadBodyError(
            f"The inputs' binary_data_size add up to {claimed}, but {len(data)} bytes follow the JSON, whose length "
            f"is given by {HEADER_LENGTH}."
        )
    tensors: dict[str, Any] = {}
    for at, one in enumerate(inputs):
        if one.name in tensors or not re.fullmatch(f"head_(0|[1-9][0-9]?)|{IMAGE_SIZE}", one.name):
            field = f"inputs[{at}].name"
            raise BadArgumentError(
                f"{field} is {describe_value(one.name)}, but the inputs are head_0, head_1 and so on, "
                f"and {IMAGE_SIZE}, once each.",
                field,
            )
        parameters = one.parameters or InputParameters()
        if (size := parameters.binary_data_size) is None:
            tensor = _from_json(one)
        elif one.data is None:
            tensor = parse_tensor({"dtype": DTYPES[one.datatype], "shape": one.shape, "data": data[:size]}, one.name)
            data = data[size:]
        else:
            raise BadArgumentError(f"{one.name} has both data and a binary_data_size.", one.name)
        if parameters.scale is not None or parameters.zero_point is not None:
            scale: Any = parameters.scale  # reading it refuses None
            tensor = parse_stored_tensor(Quantized(tensor, scale, parameters.zero_point or 0), one.name)
        tensors[one.name] = tensor
    return tensors


def _from_json(one: InferInput) -> Any:
    if not isinstance(data := one.data, list | NumberLists):
        raise BadArgumentError(f"{one.name} needs a list as its data, or a binary_data_size.", one.name)
    dtype = DTYPES[one.datatype]
    if data.values.ndim == 1 if isinstance(data, NumberLists) else not data or not isinstance(data[0], list):
        return parse_tensor({"dtype": dtype, "shape": one.shape, "data": one.data}, one.name)
    array = parse_tensor(one.data, one.name, dtype)
    if array.shape != one.shape:
        raise BadShapeError(
            f"{one.name} has shape {shape_text(one.shape[:8])}, but its data is nested as {shape_text(array.shape)}.",
            one.name,
        )
    return array


def _heads(tensors: dict[str, Any]) -> list[Any]:
    try:
        return [tensors[f"head_{at}"] for at in range(len(tensors) or 1)]
    except KeyError as missing:
        raise BadArgumentError(f"inputs has no {missing.args[0]}. Heads are numbered from 0.", "inputs") from None


def _images(tensor: Any, limits: Limits) -> list[dict[str, Any]]:
    sizes = with_shape(parse_tensor(tensor, IMAGE_SIZE), IMAGE_SIZE, ("N", 2), "heights and widths make")
    limits.check_batch(len(sizes))
    return [{"height": height, "width": width} for height, width in sizes.tolist()]


def _option(name: str, value: object, limits: Limits, budget: Budget) -> object:
    """The protocol's parameters are only numbers, flags and strings, and some clients have only strings."""
    if not isinstance(value, str) or name == "nms":
        return value
    try:
        option = JSON.load(value.encode(), limits, budget)
    except BadBodyError:
        return value  # which reading the options refuses, by name
    limits.check_contents({"parameters": {name: option}}, budget)
    return option


@contextmanager
def in_protocol_words() -> Iterator[None]:
    """Make an error of `detect`'s call things what this protocol calls them."""
    try:
        yield
    except InputError as error:
        raise type(error)(_rename_fields(str(error)), error.field and _rename_fields(error.field)) from None


def _rename_fields(text: str) -> str:
    text = re.sub(r"\bheads\[(\d+)\]", r"head_\1", text)
    text = re.sub(r"^images\b", IMAGE_SIZE, text)
    return re.sub(r"\boptions\.(?=\w)", "parameters.", text)
