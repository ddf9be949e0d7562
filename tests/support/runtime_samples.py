"""The finder of `onnx_samples`, as LiteRT's and OpenVINO's files."""

import json
import zipfile

import numpy as np
import pytest

from tests.support.onnx_samples import NAMES, save_finder

flatbuffers = pytest.importorskip("flatbuffers")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
openvino = pytest.importorskip("openvino")
yaml = pytest.importorskip("yaml")

DESCRIPTION = {"task": "detect", "imgsz": [128, 160], "stride": 32, "names": NAMES}
BOX_SCALE = (1.0, -128)
SCORE_SCALE = (1 / 256, -128)


def save_openvino_finder(folder, description=DESCRIPTION, **export):
    """Save `best.xml`, `best.bin` and `metadata.yaml` in a new folder, and return that."""
    folder.mkdir()
    graph = openvino.Core().read_model(save_finder(folder / "best.onnx", {}, **export))
    openvino.save_model(graph, folder / "best.xml", compress_to_fp16=False)
    (folder / "best.onnx").unlink()
    (folder / "metadata.yaml").write_text(yaml.safe_dump(description, allow_unicode=True), "utf-8")
    return folder


def save_tflite_finder(path, description=DESCRIPTION, *, batch=1, pixels=None):
    """Save a finder that gives its boxes and its scores apart, and lists them in the file in the other order.

    `pixels` is the type, the scale and the zero point of a quantized input. The outputs are then int8.
    """
    graph = _Graph()
    images = graph.add_tensor("images", [batch, 128, 160, 3], *(pixels or ()))
    reals = graph.add_step("DEQUANTIZE", [images], [batch, 128, 160, 3]) if pixels else images

    color_weights = np.float32([[-1, -1, 1], [1, -1, -1], [-1, 1, -1]])[:, None, None] * np.full((16, 16, 1), 12 / 256)
    logits = graph.add_cells(reals, color_weights, bias=-9, batch=batch)
    scores = graph.add_step("LOGISTIC", [logits], [batch, 80, 3])
    zeros = graph.add_cells(reals, np.zeros((4, 16, 16, 3)), bias=0, batch=batch)
    down, across = np.divmod(np.arange(80), 10)
    cells = np.stack([16 * across + 8, 16 * down + 8, np.full(80, 16), np.full(80, 16)], axis=1)
    boxes = graph.add_step("ADD", [zeros, graph.add_constant(cells[None])], [batch, 80, 4])
    if pixels:
        boxes = graph.add_step("QUANTIZE", [boxes], [batch, 80, 4], "int8", *BOX_SCALE)
        scores = graph.add_step("QUANTIZE", [scores], [batch, 80, 3], "int8", *SCORE_SCALE)

    path.write_bytes(graph.serialize(images, {"PartitionedCall:1": scores, "PartitionedCall:0": boxes}))
    if description:
        with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("metadata.json", json.dumps(description))
    return path


def _make(kind, **fields):
    table = kind()
    vars(table).update(fields)
    return table


class _Graph:
    """A LiteRT graph that is being built. A tensor is known by its index, and a length of -1 may be any."""

    def __init__(self):
        self.tensors = []
        self.buffers = [schema.BufferT()]
        self.codes = []
        self.steps = []

    def add_tensor(self, name, shape, dtype="float32", scale=None, zero_point=0):
        tensor = _make(schema.TensorT, name=name, shape=np.abs(shape).tolist(), shapeSignature=shape)
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if scale:
            tensor.quantization = _make(schema.QuantizationParametersT, scale=[scale], zeroPoint=[zero_point])
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def add_constant(self, values, dtype="float32"):
        values = np.asarray(values, dtype)
        index = self.add_tensor("constant", values.shape, dtype)
        self.tensors[index].buffer = len(self.buffers)
        self.buffers.append(_make(schema.BufferT, data=np.frombuffer(values.tobytes(), np.uint8)))
        return index

    def add_step(self, operator, inputs, *output):
        code = getattr(schema.BuiltinOperator, operator)
        result = self.add_tensor(operator, *output)
        self.steps.append(_make(schema.OperatorT, opcodeIndex=len(self.codes), inputs=inputs, outputs=[result]))
        self.codes.append(_make(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code))
        return result

    def add_cells(self, images, weights, bias, batch):
        """Add a convolution that gives a row for each 16 px cell."""
        depth = len(weights)
        inputs = [images, self.add_constant(weights), self.add_constant(np.full(depth, bias))]
        grid = self.add_step("CONV_2D", inputs, [batch, 8, 10, depth])
        self.steps[-1].builtinOptionsType = schema.BuiltinOptions.Conv2DOptions
        self.steps[-1].builtinOptions = _make(schema.Conv2DOptionsT, strideW=16, strideH=16)
        return self.add_step("RESHAPE", [grid, self.add_constant([-1, 80, depth], "int32")], [batch, 80, depth])

    def serialize(self, images, outputs):
        for name, index in outputs.items():
            self.tensors[index].name = name
        graph = _make(schema.SubGraphT, tensors=self.tensors, operators=self.steps)
        graph.inputs = [images]
        graph.outputs = list(outputs.values())
        model = _make(schema.ModelT, version=3, operatorCodes=self.codes, subgraphs=[graph], buffers=self.buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
