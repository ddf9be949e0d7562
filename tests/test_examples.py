"""The example runs as typed, on a real ONNX Runtime session."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

onnx, Image = pytest.importorskip("onnx"), pytest.importorskip("PIL.Image")
EXAMPLE = Path(__file__).parents[1] / "examples/onnx_runtime.py"


def red_square_finder():
    """It has YOLOv8's output. Each 32 px cell predicts itself as the box, and calls it a cat if it is red."""
    weights, biases = np.zeros((80, 3, 32, 32), "f4"), np.full(80, -9, "f4")
    weights[15] = np.reshape([12, -12, -12], (3, 1, 1)) / 32**2
    down, across = np.divmod(np.arange(400), 20)
    boxes = np.array([[32 * across + 16, 32 * down + 16, [32] * 400, [32] * 400]], "f4")
    constants = {"weights": weights, "biases": biases, "boxes": boxes, "rows": np.array([1, 80, 400])}
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        finder (float[1, 3, 640, 640] images) => (float[1, 84, 400] output0) {
            grid = Conv <strides = [32, 32]> (images, weights, biases)
            logits = Reshape (grid, rows)
            scores = Sigmoid (logits)
            output0 = Concat <axis = 1> (boxes, scores)
        }""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


def test_the_manuals_picture_of_shapes(tmp_path):
    subprocess.run([sys.executable, EXAMPLE.with_name("shapes.py")], cwd=tmp_path, check=True)
    with Image.open(tmp_path / "shapes.png") as drawing:
        assert drawing.getpixel((160, 160)) != drawing.getpixel((60, 60)) == drawing.getpixel((5, 5))


def test_onnx_runtime(tmp_path):
    onnx.save(red_square_finder(), tmp_path / "model.onnx")
    photo = Image.new("RGB", (1280, 768), "white")  # halved, with four rows of cells above it
    photo.paste("red", (192, 128, 256, 192))
    photo.save(tmp_path / "photo.png")
    command = [sys.executable, EXAMPLE, "model.onnx", "photo.png", "out.png"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    label, score, *corners = printed.split()
    assert (label, float(score) > 0.8, corners) == ("cat", True, ["192", "128", "256", "192"])
    with Image.open(tmp_path / "out.png") as drawing:
        assert drawing.getpixel((193, 180)) != photo.getpixel((193, 180))
