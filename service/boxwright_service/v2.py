"""The Open Inference Protocol, with Triton's binary tensor extension. docs/http.md describes it.

Each named detector, and each preset, is a model. Its inputs are its heads, and its outputs are its detections, padded
with zeros to the longest list in the batch.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Annotated, Any, Literal, NamedTuple, cast

import numpy as np

from boxwright import (
    BadArgumentError,
    BadBodyError,
    BadShapeError,
    Detections,
    InputError,
    Masks,
    Quantized,
    UnknownDetectorError,
)
from boxwright.core import (
    Array,
    DtypeName,
    Index,
    NumberLists,
    ParseWith,
    Positive,
    describe_value,
    parse,
    parse_mapping,
    parse_stored_tensor,
    parse_tensor,
    parser_for,
    shape_text,
    with_shape,
)
from boxwright.operations import parse_call
from boxwright.postprocess import Call, Detect, DetectionsResponse
from boxwright.protocol import dump_json
from boxwright.specs import Spec
from boxwright_service.bodies import JSON, Body, Headers, Response, compress, header_text
from boxwright_service.engine import Catalog
from boxwright_service.limits import RequestBudget
from boxwright_service.metrics import Trace

TAG = "Open Inference Protocol"
HEADER_LENGTH = "Inference-Header-Content-Length"
"""The header that gives the length of the JSON, if binary tensors follow it."""

_HEADER_LENGTH = HEADER_LENGTH.lower().encode()
_VERSION = "1"  # Every model has only this one.
_DTYPES: dict[str, DtypeName] = {
    "BF16": "bfloat16",
    "FP16": "float16",
    "FP32": "float32",
    "FP64": "float64",
    "INT8": "int8",
    "UINT8": "uint8",
    "INT16": "int16",
    "UINT16": "uint16",
    "INT32": "int32",
    "INT64": "int64",
}
_DATATYPES = {np.dtype(dtype): datatype for datatype, dtype in _DTYPES.items() if datatype != "BF16"}
_IMAGE_SIZE = "image_size"
_INPUT_NAME = re.compile(f"head_(0|[1-9][0-9]?)|{_IMAGE_SIZE}")
_COUNTS = "num_detections"
_MASKS = "detection_masks"
_FIELD_OF_OUTPUT = {
    "detection_boxes": "boxes",
    "detection_scores": "scores",
    "detection_classes": "class_ids",
    "detection_class_scores": "class_scores",
    "detection_indices": "indices",
    _MASKS: "masks",
    "detection_keypoints": "keypoints",
    "detection_keypoint_scores": "keypoint_scores",
    "detection_rotated_boxes": "rotated_boxes",
}
_OPTION_OF_OUTPUT = {"detection_class_scores": "return_class_scores", "detection_indices": "return_indices"}
_KEYPOINT_OUTPUTS = ("detection_keypoints", "detection_keypoint_scores")
_IGNORED_PARAMETERS = ("priority", "timeout", "content_type")  # Clients send these, and they change no result.

_parse_flag = parser_for(bool)


@dataclass(frozen=True)
class InputParameters:
    """Where an input's bytes lie, and how it is quantized."""

    binary_data_size: Index | None = None
    """The bytes that this input has after the JSON, in place of `data`."""
    scale: Positive | None = None
    zero_point: int | None = None
    content_type: str | None = None
    """MLServer's clients send it. It is ignored."""


@dataclass(frozen=True)
class InferInput:
    """One input tensor."""

    name: str
    """`head_0`, `head_1` and so on, or `image_size`."""
    shape: tuple[Index, ...]
    datatype: Literal[tuple(_DTYPES)]  # type: ignore[valid-type]
    parameters: InputParameters | None = None
    data: Annotated[list[Any] | None, ParseWith(lambda data, _: data)] = None
    """The values in C order, flat or nested."""


@dataclass(frozen=True)
class OutputParameters:
    """Whether an output is wanted as bytes after the JSON."""

    binary_data: bool | None = None


@dataclass(frozen=True)
class InferOutput:
    """One output tensor that is wanted."""

    name: Literal[(_COUNTS, *_FIELD_OF_OUTPUT)]  # type: ignore[valid-type]
    parameters: OutputParameters | None = None


@dataclass(frozen=True)
class InferRequest:
    """A request for a model's detections."""

    inputs: tuple[InferInput, ...]
    outputs: tuple[InferOutput, ...] | None = None
    """All of them by default."""
    parameters: Annotated[dict[str, Any], ParseWith(parse_mapping)] = field(default_factory=dict)
    """The options of `detect`, with lists and maps as JSON strings, and `binary_data_output`."""
    id: str | None = None
    model_name: str | None = None
    """KServe's client sends it. The path decides."""


class Model(NamedTuple):
    """A named detector or a preset."""

    name: str
    spec: Spec


class _TensorType(NamedTuple):
    datatype: str
    """A float output has this datatype for float32 heads."""
    shape: tuple[int, ...]
    """The shape after the batch axis, with -1 for an axis whose length varies."""


class V2Codec:
    """One inference request, which is a call to `detect` with the model's spec."""

    kind: type[Call[Any]] = Detect

    def __init__(self, model: Model, trace: Trace) -> None:
        self._model = model
        self._trace = trace
        self._id: str | None = None
        self._is_binary_by_default = False
        self._wanted_outputs: dict[str, bool] = {}  # Each says whether it is wanted as bytes.

    def parse(self, body: Body, budget: RequestBudget) -> Detect:
        """Return the call that a body asks for, and remember which outputs it wants."""
        json_end = _find_json_end(self._trace.request_headers, len(body))
        request = parse(InferRequest, JSON.load_message(body[:json_end], budget))
        tensors = _parse_inputs(request.inputs, memoryview(body)[json_end:], budget)
        options = {
            name: _parse_option(name, value, budget)
            for name, value in request.parameters.items()
            if name not in _IGNORED_PARAMETERS
        }
        is_binary = _parse_flag(options.pop("binary_data_output", False), "parameters.binary_data_output")
        self._is_binary_by_default = is_binary
        self._id = request.id
        for output in request.outputs or ():
            choice = output.parameters.binary_data if output.parameters else None
            self._wanted_outputs[output.name] = is_binary if choice is None else choice
            if output.name in _OPTION_OF_OUTPUT:
                options[_OPTION_OF_OUTPUT[output.name]] = True
        images = _list_images(tensors.pop(_IMAGE_SIZE), budget) if _IMAGE_SIZE in tensors else None
        arguments = {"detector": self._model.spec, "heads": _list_heads(tensors), "images": images, "options": options}
        budget.check_lengths(arguments)
        self._trace.detector = self._model.spec  # A call that parsing rejects counts against its detector too.
        return parse_call(Detect, arguments)

    def write(self, call: Detect, result: DetectionsResponse, budget: RequestBudget) -> Response:
        """Return the wanted outputs, each in the JSON or as bytes after it, compressed if the caller accepts that."""
        types = _find_output_types(call.spec)
        outputs = []
        binary_outputs: list[Body] = []
        for name, is_binary in self._choose_outputs(call, list(types)).items():
            datatype, shape, data = _write_output(name, types[name], result.results, is_binary)
            output: dict[str, Any] = {"name": name, "datatype": datatype, "shape": shape}
            if is_binary:
                output["parameters"] = {"binary_data_size": len(data)}
                binary_outputs.append(data)
            else:
                output["data"] = data
            outputs.append(output)
        parameters: dict[str, Any] = {"truncated": any(detections.truncated for detections in result.results)}
        if result.warnings:
            parameters["warnings"] = dump_json(result.warnings).decode()
        message: dict[str, Any] = {} if self._id is None else {"id": self._id}
        message.update(model_name=self._model.name, model_version=_VERSION, parameters=parameters, outputs=outputs)
        text = JSON.dump(message, budget)
        headers = JSON.headers
        if binary_outputs:
            headers = {b"content-type": b"application/octet-stream", _HEADER_LENGTH: b"%d" % sum(map(len, text))}
        return compress(Response([*text, *binary_outputs], headers), self._trace.request_headers, budget)

    def _choose_outputs(self, call: Detect, names: list[str]) -> dict[str, bool]:
        """Return which of the model's outputs to write, and whether each is wanted as bytes."""
        plan = call.job.plan
        if not plan.layout.levels[0].keypoints:
            names = [name for name in names if name not in _KEYPOINT_OUTPUTS]
        for name in self._wanted_outputs:
            if name not in names:
                raise BadArgumentError(f"This model gives no {name}. Its outputs are {', '.join(names)}.", "outputs")
        if self._wanted_outputs:
            return self._wanted_outputs
        switched_off = [name for name, option in _OPTION_OF_OUTPUT.items() if not getattr(plan.options, option)]
        return {name: self._is_binary_by_default for name in names if name not in switched_off}


def find_model(catalog: Catalog, path: str) -> Model:
    """Return the model that a path names, with or without `/versions/1`, or raise `UnknownDetectorError`."""
    name, separator, version = path.rpartition("/versions/")
    if not separator or path in catalog.named:
        return Model(path, catalog.find(path))
    spec = catalog.find(name)
    if version != _VERSION:
        message = f"{describe_value(name)} has only version {_VERSION}, not {describe_value(version)}."
        raise UnknownDetectorError(message, "version")
    return Model(name, spec)


def describe_model(model: Model) -> dict[str, Any]:
    """Return a model's metadata. The protocol has one datatype and one shape for an input, so it gets the commonest."""
    layout = model.spec.head_layout
    inputs = {}
    for index, head in enumerate(layout.heads):
        shape = tuple(-1 if isinstance(length, str) else length for length in layout.usual_axes(head))
        inputs[f"head_{index}"] = _TensorType("FP32", shape)
    inputs[_IMAGE_SIZE] = _TensorType("INT32", (2,))
    return {
        "name": model.name,
        "versions": [_VERSION],
        "platform": f"boxwright_{model.spec.family}",
        "inputs": _describe_tensors(inputs),
        "outputs": _describe_tensors(_find_output_types(model.spec)),
    }


def describe_for_triton(model: Model, max_batch: int) -> dict[str, Any]:
    """Return a model's metadata as Triton's `get_model_config` expects it, with no batch axis in its shapes."""

    def convert(tensor: dict[str, Any]) -> dict[str, Any]:
        datatype = tensor["datatype"].replace("BYTES", "STRING")
        converted = {"name": tensor["name"], "data_type": f"TYPE_{datatype}", "dims": tensor["shape"][1:]}
        if not converted["dims"]:
            converted.update(dims=[1], reshape={"shape": []})
        return converted

    metadata = describe_model(model)
    return {
        "name": model.name,
        "platform": metadata["platform"],
        "max_batch_size": max_batch,
        "input": [convert(tensor) | {"optional": tensor["name"] == _IMAGE_SIZE} for tensor in metadata["inputs"]],
        "output": [convert(tensor) for tensor in metadata["outputs"]],
    }


@contextmanager
def in_protocol_words() -> Iterator[None]:
    """Make an error from `detect` call its fields what this protocol calls them."""
    try:
        yield
    except InputError as error:
        renamed_field = None if error.field is None else _rename_fields(error.field)
        raise type(error)(_rename_fields(str(error)), renamed_field) from None


def _rename_fields(text: str) -> str:
    text = re.sub(r"\bheads\[(\d+)\]", r"head_\1", text)
    text = re.sub(r"^images\b", _IMAGE_SIZE, text)
    return re.sub(r"\boptions\.(?=\w)", "parameters.", text)


def _find_json_end(headers: Headers, body_bytes: int) -> int:
    if _HEADER_LENGTH not in headers:
        return body_bytes
    text = header_text(headers, _HEADER_LENGTH)
    if re.fullmatch("[0-9]{1,18}", text) and 0 < int(text) <= body_bytes:
        return int(text)
    raise BadBodyError(
        f"{HEADER_LENGTH} is {describe_value(text)}, but must be the length of the JSON that starts "
        f"the body's {body_bytes} bytes."
    )


def _parse_inputs(inputs: tuple[InferInput, ...], data: memoryview, budget: RequestBudget) -> dict[str, Any]:
    """Return the input tensors by name. Binary ones follow one another in `data`, with no padding."""
    claimed_bytes = sum(item.parameters.binary_data_size or 0 for item in inputs if item.parameters)
    if claimed_bytes != len(data):
        raise BadBodyError(
            f"The inputs' binary_data_size add up to {claimed_bytes}, but {len(data)} bytes follow the JSON, whose "
            f"length is given by {HEADER_LENGTH}."
        )
    tensors: dict[str, Any] = {}
    for index, item in enumerate(inputs):
        name = item.name
        if name in tensors or not _INPUT_NAME.fullmatch(name):
            raise BadArgumentError(
                f"inputs[{index}].name is {describe_value(name)}, but the inputs are head_0, head_1 and so on, "
                f"and {_IMAGE_SIZE}, once each.",
                f"inputs[{index}].name",
            )
        parameters = item.parameters or InputParameters()
        size = parameters.binary_data_size
        if size is None:
            tensors[name] = _parse_json_input(item)
        elif item.data is None:
            tensor = {"dtype": _DTYPES[item.datatype], "shape": item.shape, "data": data[:size]}
            budget.reserve_to_parse(name, tensor)
            tensors[name] = parse_tensor(tensor, name)
            data = data[size:]
        else:
            raise BadArgumentError(f"{name} has both data and a binary_data_size.", name)
        if parameters.scale is not None or parameters.zero_point is not None:
            scale: Any = parameters.scale  # Parsing rejects None.
            tensors[name] = parse_stored_tensor(Quantized(tensors[name], scale, parameters.zero_point or 0), name)
    return tensors


def _parse_json_input(item: InferInput) -> Array:
    data: object = item.data
    if isinstance(data, NumberLists):
        is_flat = data.values.ndim == 1
    elif isinstance(data, list):
        is_flat = not data or not isinstance(data[0], list)
    else:
        raise BadArgumentError(f"{item.name} needs a list as its data, or a binary_data_size.", item.name)
    dtype = _DTYPES[item.datatype]
    if is_flat:
        return parse_tensor({"dtype": dtype, "shape": item.shape, "data": data}, item.name)
    array = parse_tensor(data, item.name, dtype)
    if array.shape != item.shape:
        stated = shape_text(item.shape[:8])
        message = f"{item.name} has shape {stated}, but its data is nested as {shape_text(array.shape)}."
        raise BadShapeError(message, item.name)
    return array


def _parse_option(name: str, value: object, budget: RequestBudget) -> object:
    """Read a string as JSON, since the protocol's parameters cannot be lists, and some clients have only strings."""
    if not isinstance(value, str) or name == "nms":
        return value
    try:
        option = JSON.load(value.encode(), budget)
    except BadBodyError:
        return value  # Parsing the options then takes it as a word, or rejects it by name.
    budget.check_contents({"parameters": {name: option}})
    return option


def _list_heads(tensors: dict[str, Any]) -> list[Any]:
    try:
        return [tensors[f"head_{index}"] for index in range(max(len(tensors), 1))]
    except KeyError as missing:
        raise BadArgumentError(f"inputs has no {missing.args[0]}. Heads are numbered from 0.", "inputs") from None


def _list_images(tensor: Any, budget: RequestBudget) -> list[dict[str, Any]]:
    sizes = with_shape(parse_tensor(tensor, _IMAGE_SIZE), _IMAGE_SIZE, ("N", 2), "heights and widths make")
    budget.check_batch(len(sizes))
    return [{"height": height, "width": width} for height, width in sizes.tolist()]


def _find_output_types(spec: Spec) -> dict[str, _TensorType]:
    """Return the type of each output that a model has."""
    level = spec.head_layout.levels[0]
    num_keypoints, values_per_keypoint = spec.head_layout.keypoint_shape or (0, 0)
    types = {
        _COUNTS: _TensorType("INT32", ()),
        "detection_boxes": _TensorType("FP32", (-1, 4)),
        "detection_scores": _TensorType("FP32", (-1,)),
        "detection_classes": _TensorType("INT32", (-1,)),
        "detection_class_scores": _TensorType("FP32", (-1, spec.num_classes)),
        "detection_indices": _TensorType("INT32", (-1,)),
    }
    if level.mask_coefficients:
        types[_MASKS] = _TensorType("BYTES", (-1,))
    if num_keypoints:
        types["detection_keypoints"] = _TensorType("FP32", (-1, num_keypoints, 2))
    if values_per_keypoint == 3:
        types["detection_keypoint_scores"] = _TensorType("FP32", (-1, num_keypoints))
    if level.angle:
        types["detection_rotated_boxes"] = _TensorType("FP32", (-1, 5))
    return types


def _describe_tensors(types: dict[str, _TensorType]) -> list[dict[str, Any]]:
    return [{"name": name, "datatype": datatype, "shape": (-1, *shape)} for name, (datatype, shape) in types.items()]


def _write_output(
    name: str, tensor_type: _TensorType, results: Sequence[Detections], is_binary: bool
) -> tuple[str, tuple[int, ...], Any]:
    """Return an output's datatype, its shape, and its values in C order, as bytes if `is_binary`."""
    if name == _MASKS:
        rows = _pad_masks(results)
        shape = (len(rows), len(rows[0]) if rows else 0)
        texts = list(chain(*rows))
        if is_binary:
            return "BYTES", shape, b"".join(len(text).to_bytes(4, "little") + text.encode() for text in texts)
        return "BYTES", shape, texts
    tensor = _pad_output(name, tensor_type, results)
    values: Any = tensor.ravel()
    if is_binary:
        values = values.astype(tensor.dtype.newbyteorder("<"), copy=False).view(np.uint8).data
    return _DATATYPES[tensor.dtype], tensor.shape, values


def _pad_masks(results: Sequence[Detections]) -> list[list[str]]:
    """Return each image's masks as strings of JSON, with empty strings for padding."""
    longest = max(map(len, results), default=0)
    rows = [[dump_json(mask).decode() for mask in cast(Masks, detections.masks).to_coco()] for detections in results]
    return [row + [""] * (longest - len(row)) for row in rows]


def _pad_output(name: str, tensor_type: _TensorType, results: Sequence[Detections]) -> Array:
    counts = np.array([len(detections) for detections in results], np.int32)
    if name == _COUNTS:
        return counts
    follows_heads = bool(results) and tensor_type.datatype == "FP32"
    dtype = results[0].scores.dtype if follows_heads else _DTYPES[tensor_type.datatype]
    padded = np.zeros((len(results), counts.max(initial=0), *tensor_type.shape[1:]), dtype)
    for rows, detections in zip(padded, results, strict=True):
        rows[: len(detections)] = getattr(detections, _FIELD_OF_OUTPUT[name])
    return padded
