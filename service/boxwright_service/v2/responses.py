"""Write a model's metadata, and its detections as zero-padded tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boxwright.base.arrays import Array
from boxwright.operators.selecting import DetectionsResponse
from boxwright.results.detections import Detections
from boxwright.specs.spec import Spec
from boxwright.wire.json_text import dump_json
from boxwright_service.bodies import JSON, Room
from boxwright_service.transfer import Answer
from boxwright_service.v2.protocol import DTYPES, HEADER_LENGTH, IMAGE_SIZE, OUTPUTS, VERSION
from boxwright_service.v2.requests import Inference

_DATATYPES = {np.dtype(dtype): datatype for datatype, dtype in DTYPES.items()}
_ATTRIBUTES = dict(zip(OUTPUTS[1:], ("boxes", "scores", "class_ids", "class_scores"), strict=True))


def _outputs(spec: Spec) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Return each output's datatype for float32 heads, and its shape after the batch axis."""
    kinds = [("INT32", ()), ("FP32", (-1, 4)), ("FP32", (-1,)), ("INT32", (-1,)), ("FP32", (-1, spec.num_classes))]
    return dict(zip(OUTPUTS, kinds, strict=True))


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
        described = {"name": tensor["name"], "data_type": f"TYPE_{tensor['datatype']}", "dims": tensor["shape"][1:]}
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


def write_inference(name: str, spec: Spec, asked: Inference, found: DetectionsResponse, room: Room) -> Answer:
    outputs, chunks, kinds = [], [], _outputs(spec)
    for output, binary in asked.outputs.items():
        tensor = _pad_output(output, *kinds[output], found.results)
        data = {"parameters": {"binary_data_size": tensor.nbytes}} if binary else {"data": tensor.ravel()}
        outputs.append({"name": output, "datatype": _DATATYPES[tensor.dtype], "shape": tensor.shape, **data})
        if binary:
            chunks.append(tensor.astype(tensor.dtype.newbyteorder("<"), copy=False).ravel().view(np.uint8).data)
    parameters: dict[str, Any] = {"truncated": any(one.truncated for one in found.results)}
    if found.warnings:
        parameters["warnings"] = dump_json(found.warnings).decode()
    message = {"model_name": name, "model_version": VERSION, "parameters": parameters, "outputs": outputs}
    text = JSON.dump(message if asked.id is None else {"id": asked.id, **message}, room)
    if not chunks:
        return Answer(text, {"Content-Type": JSON.media_type})
    headers = {"Content-Type": "application/octet-stream", HEADER_LENGTH: str(sum(map(len, text)))}
    return Answer([*text, *chunks], headers)


def _pad_output(output: str, datatype: str, shape: tuple[int, ...], results: Sequence[Detections]) -> Array:
    counts = np.array(list(map(len, results)), np.int32)
    if output not in _ATTRIBUTES:
        return counts
    dtype = results[0].scores.dtype if results and datatype == "FP32" else DTYPES[datatype]
    padded = np.zeros((len(results), counts.max(initial=0), *shape[1:]), dtype)
    for rows, found in zip(padded, results, strict=True):
        rows[: len(found)] = getattr(found, _ATTRIBUTES[output])
    return padded
