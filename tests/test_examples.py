"""The example runs as typed, on a real ONNX Runtime session."""

import subprocess
import sys
from pathlib import Path

from PIL import Image

from tests.onnx_samples import NAMES, RED_SQUARE, paint_photo, save_finder

EXAMPLE = Path(__file__).parents[1] / "examples/onnx_runtime.py"


def test_the_manuals_picture_of_shapes(tmp_path):
    subprocess.run([sys.executable, EXAMPLE.with_name("shapes.py")], cwd=tmp_path, check=True)
    with Image.open(tmp_path / "shapes.png") as drawing:
        assert drawing.getpixel((160, 160)) != drawing.getpixel((60, 60)) == drawing.getpixel((5, 5))


def test_onnx_runtime(tmp_path):
    save_finder(tmp_path / "model.onnx")
    (photo := paint_photo()).save(tmp_path / "photo.png")
    command = [sys.executable, EXAMPLE, "model.onnx", "photo.png", "out.png"]
    printed = subprocess.check_output(command, cwd=tmp_path, encoding="utf-8")
    label, score, *corners = printed.rsplit(maxsplit=5)
    assert (label, float(score) > 0.8, corners) == (NAMES[1], True, list(map(str, RED_SQUARE)))
    with Image.open(tmp_path / "out.png") as drawing:
        assert drawing.getpixel((193, 180)) != photo.getpixel((193, 180))
