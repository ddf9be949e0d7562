import numpy as np
import pytest

from boxwright import BadArgumentError, BadShapeError, NotFiniteError, ops
from tests.recorded import from_paddle
from tests.support.samples import LEVEL, assert_close, yolo_heads

SIZES = [[100, 200], [300, 150]]


@pytest.fixture
def x():
    """Only row 7 of image 1 (anchor 1, at the top, second across) is confident."""
    x = yolo_heads()[0]
    x[:, 4::8] = -9
    x[1, 12, 0, 1] = 3
    return x


@pytest.mark.parametrize(("arguments", "wanted"), from_paddle("yolo_box"))
def test_matches_paddle(backend, arguments, wanted):
    boxes, scores = ops.yolo_box(**arguments, backend=backend)
    tolerance = 1e-11 if boxes.dtype == np.float64 else 1e-5
    assert_close(boxes, wanted["boxes"], rtol=tolerance, atol=20 * tolerance)
    assert_close(scores, wanted["scores"], rtol=tolerance)


def test_a_confidence_on_the_threshold_is_kept_and_one_just_under_is_not(backend, x):
    x[0, 4, 0, :2] = 0, -1e-6
    boxes, _ = ops.yolo_box(x, SIZES, **LEVEL | {"conf_thresh": 0.5}, backend=backend)
    assert np.argwhere(boxes.any(axis=2)).tolist() == [[0, 0], [1, 7]]


def test_fractional_anchors(backend):
    boxes, _ = ops.yolo_box(np.zeros((1, 6, 1, 1)), [[32, 32]], [2.5, 0.5], 1, 0.5, 32, backend=backend)
    assert boxes.tolist() == [[[14.75, 15.75, 17.25, 16.25]]]


def test_float16_is_computed_as_float32(backend):
    narrow = yolo_heads()[0].astype(np.float16)
    got, wanted = (ops.yolo_box(x, SIZES, **LEVEL, backend=backend) for x in (narrow, narrow.astype(np.float32)))
    np.testing.assert_array_equal(got.boxes, wanted.boxes, strict=True)
    np.testing.assert_array_equal(got.scores, wanted.scores, strict=True)


def test_the_input_is_left_as_it_was(backend, x):
    before = x.copy()
    ops.yolo_box(x, SIZES, **LEVEL | {"conf_thresh": 0}, backend=backend)
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize(("shape", "rows"), [((0, 16, 2, 3), 12), ((2, 16, 0, 3), 0)])
def test_empty_input_gives_empty_output(backend, shape, rows):
    boxes, scores = ops.yolo_box(np.zeros(shape), SIZES[: shape[0]], **LEVEL, backend=backend)
    assert (boxes.shape, scores.shape) == ((shape[0], rows, 4), (shape[0], rows, 3))


def test_an_endless_width_is_clipped_or_else_refused(backend, x):
    x[1, 10, 0, 1] = 1000
    assert ops.yolo_box(x, SIZES, **LEVEL, backend=backend).boxes[1, 7, ::2].tolist() == [0, 149]
    with pytest.raises(NotFiniteError, match=r"x\[1, 10, 0, 1\] is 1000"):
        ops.yolo_box(x, SIZES, **LEVEL, clip_bbox=False, backend=backend)


@pytest.mark.parametrize("position", [(0, 4, 1, 2), (1, 8, 0, 1), (1, 11, 0, 1), (1, 15, 0, 1)])
def test_a_nan_that_matters_is_refused_by_position(backend, x, position):
    x[position] = np.nan
    with pytest.raises(NotFiniteError) as caught:
        ops.yolo_box(x, SIZES, **LEVEL, backend=backend)
    assert f"x{list(position)} is nan" in str(caught.value)


def test_a_nan_in_a_row_under_the_threshold_is_harmless(backend, x):
    wanted = ops.yolo_box(x, SIZES, **LEVEL, backend=backend)
    x[0, :4] = np.nan
    x[0, 5:8] = np.nan
    np.testing.assert_array_equal(ops.yolo_box(x, SIZES, **LEVEL, backend=backend).boxes, wanted.boxes)


@pytest.mark.parametrize(
    ("change", "kind", "field", "words"),
    [
        ({"class_num": 4}, BadShapeError, "x", "[2, 16, 2, 3], but anchors and class_num imply [N, 18, H, W]"),
        ({"iou_aware": True}, BadShapeError, "x", "iou_aware and class_num imply [N, 18, H, W]"),
        ({"img_size": [[5, 5]]}, BadShapeError, "img_size", "[1, 2], but x implies [2, 2]"),
        ({"img_size": [[5, 5], [0, 5]]}, BadArgumentError, "img_size", "img_size[1, 0] is 0"),
        ({"img_size": np.full((2, 2), 5.5)}, BadArgumentError, "img_size", "whole number"),
        ({"anchors": [1, 2, 3]}, BadArgumentError, "anchors", "pairs"),
        ({"anchors": [1, 2, 3, -4]}, BadArgumentError, "anchors[3]", "above 0"),
        ({"x": np.zeros((2, 16, 2, 3), np.int8)}, BadArgumentError, "x", "scale"),
    ],
)
def test_bad_arguments(x, change, kind, field, words):
    with pytest.raises(kind) as caught:
        ops.yolo_box(**{"x": x, "img_size": SIZES} | LEVEL | change)
    assert caught.value.field == field
    assert words in str(caught.value)
