"""Write a model's metadata, and its detections as zero-padded tensors."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, cast

import numpy as np

from boxwright.core.detections import Detections
from boxwright.core.errors import BadArgumentError
from boxwright.core.masks import Masks
from boxwright.core.tensors import Array
from boxwright.postprocess.calls import Detect, DetectionsResponse
from boxwright.postprocess.plan import Plan
from boxwright.protocol.json_text import dump_json
from boxwright.specs.spec import Spec
from boxwright_service.bodies import JSON, Room
from boxwright_service.transfer import Answer
from boxwright_service.v2.protocol import (
    COUNTS,
    DTYPES,
    HEADER_LENGTH,
    IMAGE_SIZE,
    MASKS,
    OPTIONAL_OUTPUTS,
    OUTPUTS,
    VERSION,
)
from boxwright_service.v2.requests import Inference

_DATATYPES = {np.dtype(dtype): datatype for datatype, dtype in DTYPES.items()}


def _outputs(spec: Spec) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Return the datatype for float32 heads, and the shape after the batch axis, of each output that a model has."""
    level, (points, values) = spec.head_layout.levels[0], spec.head_layout.keypoint_shape or (0, 0)
    kinds: dict[str, Any] = {
        "": ("INT32", ()),
        "boxes": ("FP32", (-1, 4)),
        "scores": ("FP32", (-1,)),
        "class_ids": ("INT32", (-1,)),
        "class_scores": ("FP32", (-1, spec.num_classes)),
        "indices": ("INT32", (-1,)),
        "masks": level.mask_coefficients and ("BYTES", (-1,)),
        "keypoints": points and ("FP32", (-1, points, 2)),
        "keypoint_scores": values == 3 and ("FP32", (-1, points)),
        "rotated_boxes": level.angle and ("FP32", (-1, 5)),
    }
    return {name: kinds[field] for name, field in OUTPUTS.items() if kinds[field]}


def _choose_outputs(spec: Spec, asked: Inference, plan: Plan) -> dict[str, bool]:
    """Return the outputs to write, and whether each is wanted as bytes."""
    names = [name for name in _outputs(spec) if plan.layout.levels[0].keypoints or "keypoint" not in name]
    for name in asked.outputs:
        if name not in names:
            raise BadArgumentError(f"This model gives no {name}. Its outputs are {', '.join(names)}.", "outputs")
    usual = [name for name in names if name not in OPTIONAL_OUTPUTS or getattr(plan.options, OPTIONAL_OUTPUTS[name])]
    return asked.outputs or dict.fromkeys(usual, asked.binary)


def metadata(name: str, spec: Spec) -> dict[str, Any]:
    """The protocol has one datatype and one shape for an input, so these are the usual ones."""
    inputs = {
        f"head_{at}": ("FP32", tuple(-1 if isinstance(length, str) else length for length in shape))
        for at, shape in enumerate(map(spec.head_layout.usual_axes, spec.head_layout.heads))
    }
    return {
        "name": name,
        "versions": [VERSION],
        "platform": f"boxwright_{spec.family}",
        "inputs": _describe_tensors(inputs | {IMAGE_SIZE: ("INT32", (2,))}),
        "outputs": _describe_tensors(_outputs(spec)),
    }


def configuration(name: str, spec: Spec, max_batch: int) -> dict[str, Any]:
    """Return the metadata as Triton's `get_model_config` expects it, with no batch axis in its shapes."""
    model = metadata(name, spec)

    def describe(tensor: dict[str, Any]) -> dict[str, Any]:
        described = {
            "name": tensor["name"],
            "data_type": f"TYPE_{tensor['datatype'].replace('BYTES', 'STRING')}",
            "dims": tensor["shape"][1:],
        }
        return described if described["dims"] else described | {"dims": [1], "reshape": {"shape": []}}

    return {
        "name": name,
        "platform": model["platform"],
        "max_batch_size": max_batch,
        "input": [describe(one) | {"optional": one["name"] == IMAGE_SIZE} for one in model["inputs"]],
        "output": list(map(describe, model["outputs"])),
    }


def _describe_tensors(tensors: dict[str, tuple[str, tuple[int, ...]]]) -> list[dict[str, Any]]:
    return [{"name": name, "datatype": datatype, "shape": (-1, *shape)} for name, (datatype, shape) in tensors.items()]


def write_inference(name: str, call: Detect, asked: Inference, found: DetectionsResponse, room: Room) -> Answer:
    outputs, chunks, kinds = [], list[bytes | memoryview](), _outputs(call.spec)
    for output, binary in _choose_outputs(call.spec, asked, call.job.plan).items():
        values: Any
        raw: bytes | memoryview
        if output == MASKS:
            texts = _write_masks(found.results)
            datatype, shape, values = "BYTES", (len(texts), len(texts[0]) if texts else 0), list(chain(*texts))
            raw = b"".join(len(text).to_bytes(4, "little") + text.encode() for text in values) if binary else b""
        else:
            tensor = _pad_output(output, *kinds[output], found.results)
            datatype, shape, values = _DATATYPES[tensor.dtype], tensor.shape, tensor.ravel()
            raw = tensor.astype(tensor.dtype.newbyteorder("<"), copy=False).ravel().view(np.uint8).data
        data = {"parameters": {"binary_data_size": len(raw)}} if binary else {"data": values}
        outputs.append({"name": output, "datatype": datatype, "shape": shape, **data})
        chunks += [raw] * binary
    parameters: dict[str, Any] = {"truncated": any(one.truncated for one in found.results)}
    if found.warnings:
        parameters["warnings"] = dump_json(found.warnings).decode()
    message = {"model_name": name, "model_version": VERSION, "parameters": parameters, "outputs": outputs}
    text = JSON.dump(message if asked.id is None else {"id": asked.id, **message}, room)
    if not chunks:
        return Answer(text, {"Content-Type": JSON.media_type})
    headers = {"Content-Type": "application/octet-stream", HEADER_LENGTH: str(sum(map(len, text)))}
    return Answer([*text, *chunks], headers)


def _write_masks(results: Sequence[Detections]) -> list[list[str]]:
    """Return each mask as a string of JSON, and empty strings for padding."""
    most = max(map(len, results), default=0)
    texts = [[dump_json(mask).decode() for mask in cast(Masks, found.masks).to_coco()] for found in results]
    return [own + [""] * (most - len(own)) for own in texts]


def _pad_output(output: str, datatype: str, shape: tuple[int, ...], results: Sequence[Detections]) -> Array:
    counts = np.array(list(map(len, results)), np.int32)
    if output == COUNTS:
        return counts
    dtype = results[0].scores.dtype if results and datatype == "FP32" else DTYPES[datatype]
    padded = np.zeros((len(results), counts.max(initial=0), *shape[1:]), dtype)
    for rows, found in zip(padded, results, strict=True):
        rows[: len(found)] = getattr(found, OUTPUTS[output])
    return padded
