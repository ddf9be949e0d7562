"""Small ONNX graphs that really look at their input, so that a wrong channel order, scale or fit shows."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
Image = pytest.importorskip("PIL.Image")
pytest.importorskip("onnxruntime")
pytest.importorskip("cv2")

NAMES = {0: "blue", 1: "rouge 赤", 2: "green"}
ULTRALYTICS = {"task": "detect", "imgsz": "[128, 160]", "stride": "32", "names": repr(NAMES)}
RED_SQUARE = [192, 128, 256, 192]


def paint_photo():
    """A quarter of its size fills the input's width, with two rows of cells above it, and the square fills a cell."""
    photo = Image.new("RGB", (640, 256), "white")
    photo.paste("red", RED_SQUARE)
    return photo


def save_finder(path, metadata=ULTRALYTICS, *, batch=1, sides=(128, 160), pixels="float", last=False, unit=(1, 1)):
    """It has YOLOv8's decoded output. Each 16 px cell predicts itself as the box, and its colour as the class."""
    weights = np.float32([[-1, -1, 1], [1, -1, -1], [-1, 1, -1]])[..., None, None] * np.full((16, 16), 12 / 256, "f4")
    down, across = np.divmod(np.arange(80), 10)
    boxes = np.float32([[16 * across + 8, 16 * down + 8, [16] * 80, [16] * 80]]) / np.float32(unit * 2)[:, None]
    constants = {"weights": weights / (255 if pixels == "uint8" else 1), "biases": np.full(3, -9, "f4"), "cells": boxes}
    constants |= {"rows": np.array([0, 3, 80]), "zero": np.float32([[[0]] * 4]), "axes": np.array([1])}
    shape = [batch, *sides, 3] if last else [batch, 3, *sides]
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        finder ({pixels}[{",".join(map(str, shape))}] images) => (float[{batch}, 7, 80] output0) {{
            reals = Cast <to = 1> (images)
            planes = Transpose <perm = {[0, 3, 1, 2] if last else [0, 1, 2, 3]}> (reals)
            grid = Conv <strides = [16, 16]> (planes, weights, biases)
            logits = Reshape (grid, rows)
            scores = Sigmoid (logits)
            each = ReduceSum (scores, axes)
            zeros = Mul (each, zero)
            boxes = Add (zeros, cells)
            output0 = Concat <axis = 1> (boxes, scores)
        }}""")
    return _save(model, constants, metadata, path)


def save_constant(path, outputs, metadata, sides=(64, 64)):
    """A model that always gives these outputs."""
    names = [f"out{index}" for index in range(len(outputs))]
    declared = ", ".join(f"float{list(output.shape)} {name}" for name, output in zip(names, outputs, strict=True))
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        constant (float[1, 3, {sides[0]}, {sides[1]}] images) => ({declared}) {{
            {" ".join(f"{name} = Identity (of_{name})" for name in names)}
        }}""")
    constants = {f"of_{name}": np.float32(output) for name, output in zip(names, outputs, strict=True)}
    return _save(model, constants, metadata, path)


def _save(model, constants, metadata, path):
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path
