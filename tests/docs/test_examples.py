"""The programs in `examples/` run as typed, and the committed sample is what its program writes."""

import subprocess
import sys

import numpy as np
import onnx
from PIL import Image

from tests.support.manual import ROOT
from tests.support.onnx_samples import NAMES, RED_SQUARE, paint_photo, save_finder

EXAMPLES = ROOT / "examples"


def run_example(folder, name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], cwd=folder, encoding="utf-8")


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


def test_the_manuals_drawing_of_shapes(tmp_path):
    run_example(tmp_path, "shapes.py")
    with Image.open(tmp_path / "shapes.png") as drawing:
        background = drawing.getpixel((5, 5))
        assert drawing.getpixel((160, 160)) != background
        assert drawing.getpixel((60, 60)) == background


def test_onnx_runtime(tmp_path):
    save_finder(tmp_path / "model.onnx")
    image = paint_photo()
    image.save(tmp_path / "image.png")
    printed = run_example(tmp_path, "onnx_runtime.py", "model.onnx", "image.png", "out.png")
    label, score, *corners = printed.rsplit(maxsplit=5)
    assert label == NAMES[1]
    assert float(score) > 0.8
    assert corners == list(map(str, RED_SQUARE))
    with Image.open(tmp_path / "out.png") as drawing:
        assert drawing.getpixel((193, 180)) != image.getpixel((193, 180))


def test_the_committed_sample_is_up_to_date(tmp_path):
    run_example(tmp_path, "make_sample.py", ".")
    assert onnx.load(tmp_path / "model.onnx") == onnx.load(EXAMPLES / "model.onnx")
    for path in [EXAMPLES / "data.yaml", *EXAMPLES.glob("labels/*")]:
        assert (tmp_path / path.relative_to(EXAMPLES)).read_text("utf-8") == path.read_text("utf-8")
    for path in EXAMPLES.glob("images/*"):
        np.testing.assert_array_equal(read_pixels(tmp_path / "images" / path.name), read_pixels(path))
