"""A model's second inputs are fed so that its boxes come back in the image's pixels."""

import numpy as np
import pytest

from boxwright import BadArgumentError, Model
from boxwright.runtimes import open_model
from tests.support.onnx_samples import onnx
from tests.support.runtime_samples import openvino

IMAGE = np.zeros((100, 400, 3), np.uint8)
ROWS = {"family": "table", "columns": [["box", "score", "class_id"]], "num_classes": 1, "box_format": "xyxy"}
PIXELS = {"preprocessing": {"color_order": "rgb", "std": 255}}


@pytest.fixture(params=["onnx", "xml"])
def save(request, tmp_path):
    """Return a function that saves a model of one row, whose corners `steps` make from `fractions` and `inputs`."""

    def save_model(inputs, steps):
        model = onnx.parser.parse_model(f"""
            <ir_version: 8, opset_import: ["" : 17]>
            sample ({inputs}, float[1, 3, 64, 128] images) => (float[1, 1, 6] rows)
            <float[1, 4] fractions = {{0.25, 0.5, 0.75, 1}}, float[1, 2] rest = {{0.9, 0}}, int64[1] zero = {{0}},
             int64[4] xyxy = {{1, 0, 1, 0}}> {{
                {steps}
                row = Concat <axis = 1> (corners, rest)
                rows = Unsqueeze (row, zero)
            }}""")
        onnx.save(model, tmp_path / "model.onnx")
        if request.param == "xml":
            graph = openvino.Core().read_model(tmp_path / "model.onnx")
            openvino.save_model(graph, tmp_path / "model.xml", compress_to_fp16=False)
        return tmp_path / f"model.{request.param}"

    return save_model


def test_the_size_of_the_image(save):
    steps = """
        sides = Cast <to = 1> (orig_target_sizes)
        scales = Concat <axis = 1> (sides, sides)
        corners = Mul (fractions, scales)"""
    (found,) = Model(save("int64[1, 2] orig_target_sizes", steps), **ROWS, **PIXELS, resize="stretch").predict(IMAGE)
    np.testing.assert_allclose(found.boxes, [[100, 50, 300, 100]])


def test_paddles_shape_and_scales(save):
    steps = """
        sides = Div (im_shape, scale_factor)
        scales = Gather <axis = 1> (sides, xyxy)
        corners = Mul (fractions, scales)"""
    path = save("float[1, 2] im_shape, float[1, 2] scale_factor", steps)
    (found,) = Model(path, **ROWS, **PIXELS, resize="stretch").predict(IMAGE)
    np.testing.assert_allclose(found.boxes, [[100, 50, 300, 100]])


@pytest.mark.parametrize("mask_shape", ["1, 64, 128", "1, 16, 16"])
@pytest.mark.parametrize(("resize", "share"), [("stretch", 1), ("letterbox", 0.5), ("letterbox_top_left", 0.5)])
def test_a_mask_marks_the_image_and_boxes_are_fractions_of_that(save, mask_shape, resize, share):
    steps = """
        reals = Cast <to = 1> (pixel_mask)
        share = ReduceMean <keepdims = 0> (reals)
        corners = Mul (fractions, share)"""
    model = Model(save(f"int64[{mask_shape}] pixel_mask", steps), **ROWS, **PIXELS, normalized=True, resize=resize)
    (found,) = model.predict(IMAGE)
    np.testing.assert_allclose(found.boxes, np.array([[100, 50, 300, 100]]) * share)


def test_an_unknown_input_is_named(save):
    path = save("float[1, 4] prompt", "corners = Mul (fractions, prompt)")
    assert open_model(path).other_inputs == {"prompt": ("float32", [1, 4])}
    with pytest.raises(BadArgumentError, match="also takes 'prompt', so run it yourself"):
        Model(path, **ROWS, **PIXELS).predict(IMAGE)
