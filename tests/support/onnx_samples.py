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
BALL_COLORS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255), "yellow": (255, 255, 0)}
BALL_BOXES = [[95, 75, 205, 185], [325, 295, 415, 385]]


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


def paint_balls(color="red", balls=((150, 130, 55), (370, 340, 45))):
    """Return `[512, 512, 3]` pixels with balls on white, each given as its center and radius."""
    ys, xs = np.mgrid[:512, :512] + 0.5
    pixels = np.full((512, 512, 3), 255, np.uint8)
    for x, y, radius in balls:
        pixels[np.hypot(xs - x, ys - y) < radius] = BALL_COLORS[color]
    return pixels


def save_locator(path, *, mean=0, std=255, bgr=False, decoded=False, colors=("red", "green", "yellow"), batch=1):
    """It has YOLOX's rows and no metadata, and takes 128 px. Each cell measures the ball of a known color around it.

    It knows a color only in the pixels that `mean`, `std` and `bgr` describe. Raw codes measure from a cell's corner.
    """
    known = np.float32([BALL_COLORS[name] for name in colors])[:, :: -1 if bgr else 1] / 255
    ys, xs = np.mgrid[:128, :128] + 0.5
    constants = {
        "gain": np.broadcast_to(std, 3).reshape(3, 1, 1) / 255,
        "shift": np.broadcast_to(mean, 3).reshape(3, 1, 1) / 255,
        # With the squares' sum, these give 6 - 20 times a pixel's squared distance from each color.
        "weights": 40 * known[..., None, None],
        "biases": 6 - 20 * (known**2).sum(axis=1),
        "two": 2,
        "twenty": 20,
        "tiny": 1e-5,
        "positions": [[xs, ys]],
    }
    box = "center#, size#, size#" if decoded else "offset#, log#, log#"
    levels = ""
    for stride in (8, 16, 32):
        side = stride + 48
        constants |= {f"stride{stride}": stride, f"area{stride}": 4 * side**2 / np.pi}
        constants[f"corners{stride}"] = np.mgrid[: 128 // stride, : 128 // stride][::-1]
        window = f"<strides = {[stride] * 2}, kernel_shape = {[side] * 2}, pads = {[24] * 4}, count_include_pad = 1>"
        levels += f"""
            density# = AveragePool {window} (mass)
            moments# = AveragePool {window} (weighted)
            center# = Div (moments#, density#)
            squared# = Mul (density#, area#)
            size# = Sqrt (squared#)
            in_cells# = Div (center#, stride#)
            offset# = Sub (in_cells#, corners#)
            ratio# = Div (size#, stride#)
            log# = Log (ratio#)
            coverage# = AveragePool <strides = {[stride] * 2}, kernel_shape = {[stride] * 2}> (masks)
            objectness# = ReduceMax <axes = [1]> (coverage#)
            sharp# = Mul (coverage#, twenty)
            shifted# = Sub (sharp#, two)
            classes# = Sigmoid (shifted#)
            grid# = Concat <axis = 1> ({box}, objectness#, classes#)
            rows# = Reshape (grid#, flat)
        """.replace("#", str(stride))
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        locator (float[{batch}, 3, 128, 128] images) => (float[{batch}, 336, 8] output) {{
            scaled = Mul (images, gain)
            colors = Add (scaled, shift)
            squares = ReduceSumSquare <axes = [1]> (colors)
            penalty = Mul (squares, twenty)
            products = Conv (colors, weights, biases)
            logits = Sub (products, penalty)
            masks = Sigmoid (logits)
            colored = ReduceMax <axes = [1]> (masks)
            mass = Add (colored, tiny)
            weighted = Mul (positions, mass)
            {levels}
            joined = Concat <axis = 2> (rows8, rows16, rows32)
            output = Transpose <perm = [0, 2, 1]> (joined)
        }}""")
    constants = {name: np.array(value, np.float32) for name, value in constants.items()}
    return _save(model, constants | {"flat": np.array([0, 8, -1])}, {}, path)


def save_traced_centerface(path):
    """It has CenterFace's outputs, and declares a batch of 10 at 32 px. A white cell is the center of a 40 px box."""
    biases = {"logits": [-20], "sizes": [np.log(10)] * 2, "offsets": [0, 0], "points": [0.5] * 10}
    constants = {}
    nodes = ""
    for name, bias in biases.items():
        gain = 0.002 if name == "logits" else 0
        constants[f"{name}_weights"] = np.full((len(bias), 3, 4, 4), gain, np.float32)
        constants[f"{name}_biases"] = np.float32(bias)
        nodes += f"{name} = Conv <strides = [4, 4]> (images, {name}_weights, {name}_biases) "
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        traced (float[10, 3, 32, 32] images) => (
            float[10, 1, 8, 8] heat, float[10, 2, 8, 8] sizes, float[10, 2, 8, 8] offsets, float[10, 10, 8, 8] points
        ) <float[10, 1, 8, 8] logits> {{
            {nodes}
            heat = Sigmoid (logits)
        }}""")
    return _save(model, constants, {}, path)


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
