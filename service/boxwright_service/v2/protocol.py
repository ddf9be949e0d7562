"""The protocol's names and its request."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from boxwright.core.tensor_forms import DtypeName
from boxwright.core.validation import Index, ParseWith, Positive, parse_mapping

TAG = "Open Inference Protocol"
HEADER_LENGTH = "Inference-Header-Content-Length"
VERSION = "1"
"""Every model's only one."""

DTYPES: dict[str, DtypeName] = {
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
IMAGE_SIZE, COUNTS, MASKS = "image_size", "num_detections", "detection_masks"
OUTPUTS = {
    COUNTS: "",
    "detection_boxes": "boxes",
    "detection_scores": "scores",
    "detection_classes": "class_ids",
    "detection_class_scores": "class_scores",
    "detection_indices": "indices",
    MASKS: "masks",
    "detection_keypoints": "keypoints",
    "detection_keypoint_scores": "keypoint_scores",
    "detection_rotated_boxes": "rotated_boxes",
}
"""Each output's field in a result."""
OPTIONAL_OUTPUTS = {"detection_class_scores": "return_class_scores", "detection_indices": "return_indices"}
"""Each with the option that asks for it."""


@dataclass(frozen=True)
class InputParameters:
    binary_data_size: Index | None = None
    """The bytes that this input has after the JSON, in place of `data`."""
    scale: Positive | None = None
    zero_point: int | None = None
    content_type: str | None = None
    """MLServer's clients send it. It is ignored."""


@dataclass(frozen=True)
class InferInput:
    name: str
    """`head_0`, `head_1` and so on, or `image_size`."""
    shape: tuple[Index, ...]
    datatype: Literal[tuple(DTYPES)]  # type: ignore[valid-type]
    parameters: InputParameters | None = None
    data: Annotated[list[Any] | None, ParseWith(lambda data, _: data)] = None
    """The values in C order, flat or nested."""


@dataclass(frozen=True)
class OutputParameters:
    binary_data: bool | None = None


@dataclass(frozen=True)
class InferOutput:
    name: Literal[tuple(OUTPUTS)]  # type: ignore[valid-type]
    parameters: OutputParameters | None = None


@dataclass(frozen=True)
class InferRequest:
    inputs: tuple[InferInput, ...]
    outputs: tuple[InferOutput, ...] | None = None
    """All of them by default."""
    parameters: Annotated[dict[str, Any], ParseWith(parse_mapping)] = field(default_factory=dict)
    """The options of `detect`, with lists and maps as JSON strings, and `binary_data_output`."""
    id: str | None = None
    model_name: str | None = None
    """KServe's client sends it. The path decides."""
