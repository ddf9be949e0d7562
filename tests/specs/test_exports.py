"""However a model's heads are cut up and shaped, they give the boxes of its usual export."""

import numpy as np
import pytest

from boxwright import BadArgumentError, BadShapeError, Detector, NotFiniteError, Quantized
from tests.conftest import putter
from tests.support.export_samples import EXPORTS, SIZE, decoded, split_levels
from tests.support.family_samples import quantized
from tests.support.samples import assert_same_detections


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_what_the_usual_one_does(backend, name):
    spec, heads, usual_spec, usual_heads = EXPORTS[name]
    wanted = Detector(**usual_spec).detect(usual_heads, backend=backend)
    assert all(map(len, wanted))
    assert_same_detections(Detector(**spec).detect(list(map(putter(backend), heads)), backend=backend), wanted)


@pytest.mark.parametrize("dtype", ["i1", "u2"])
def test_each_part_has_its_own_scale_which_a_spec_lists_by_level(backend, dtype):
    spec = {"preset": "yolov8", "input_size": SIZE, "num_classes": 5, "activated": True}
    parts = [quantized(head, dtype) for head in split_levels(5, with_sums=True)]
    dequantized = [(integers.astype("f4") - zero_point) * np.float32(scale) for integers, scale, zero_point in parts]
    wanted = Detector(**spec).detect(
        [np.hstack(dequantized[first : first + 2]) for first in (0, 3, 6)], backend=backend
    )
    assert_same_detections(Detector(**spec).detect([Quantized(*part) for part in parts], backend=backend), wanted)
    scales = [{"scale": scale, "zero_point": zero_point} for _, scale, zero_point in parts]
    integers = [part[0] for part in parts]
    assert_same_detections(Detector(**spec, quantization=scales).detect(integers[::-1], backend=backend), wanted)
    with pytest.raises(BadArgumentError, match=r"quantization must be a list of 9 \(the box at stride 8 .* not of 6"):
        Detector(**spec, quantization=scales[:6]).detect(integers)


def test_a_grid_that_fits_both_ways_follows_the_others():
    """At 64 px, the 8 classes of the finest level are `[8, 8, 8]`."""
    detector = Detector(preset="yolov8", input_size={"height": 64, "width": 64}, num_classes=8, activated=True)
    heads = [head[..., : head.shape[2]] for head in split_levels(8)]
    wanted = detector.detect([np.hstack(heads[first : first + 2]) for first in (0, 2, 4)])
    assert_same_detections(detector.detect(heads), wanted)
    assert_same_detections(detector.detect([head.transpose(0, 2, 3, 1) for head in heads]), wanted)
    with pytest.raises(BadShapeError, match=r"heads\[1\] has shape \[2, 8, 8, 8\], which fits both"):
        detector.detect([heads[0].transpose(0, 2, 3, 1), *heads[1:]])


@pytest.mark.parametrize("shape", [(1, 9, 9), (9, 9), (1, 9, 9, 1), (1, 1, 9, 9)])
def test_a_square_is_never_taken_for_a_batch_of_single_rows(shape):
    with pytest.raises(BadShapeError, match="fits both"):
        Detector(preset="yolov8", num_classes=5).detect([np.zeros(shape)])


@pytest.mark.parametrize("shape", [(126, 9), (1, 126, 9), (1, 126, 9, 1)])
def test_rows_in_the_other_channel_order_are_never_taken_for_a_batch(shape):
    with pytest.raises(BadShapeError, match="with layout 'channels_first'"):
        Detector(preset="yolov8", num_classes=5, layout="channels_first").detect([np.zeros(shape)])


def test_an_error_names_a_value_where_the_caller_has_it(backend):
    head = decoded(5)[0, None, :, None].copy()
    head[0, 6, 0, 17] = np.nan
    with pytest.raises(NotFiniteError, match=r"heads\[0\]\[0, 6, 0, 17\] is nan"):
        Detector(preset="yolov8", input_size=SIZE, num_classes=5).detect([putter(backend)(head)], backend=backend)


@pytest.mark.parametrize(
    ("heads", "words"),
    [
        (split_levels(5)[:5], "list of 3 (stride 8 and stride 16 and stride 32), not of 5. Other exports have 1 or 2"),
        ([*split_levels(5)[:5], np.zeros((2, 7, 2, 3))], "imply [N, 5, 2, 3] for the class scores at stride 32"),
        ([np.zeros((1, 4, 126)), np.zeros((1, 5, 120))], "has 120 rows as the class scores, but heads[0] has 126"),
    ],
)
def test_an_error_is_about_the_export_that_was_meant(heads, words):
    with pytest.raises(BadShapeError) as caught:
        Detector(preset="yolov8", input_size=SIZE, num_classes=5).detect(heads)
    assert words in str(caught.value)


def test_yolov7s_one_class_is_not_read(backend):
    rows = [[[[20, 20, 8, 8, 0.75, 0.5]]]]
    for spec, score in (({"preset": "yolov7"}, 0.75), ({"preset": "yolov5"}, 0.375)):
        for classes in ({"num_classes": 1}, {"labels": ["cat"]}):
            assert Detector(**spec, **classes).detect(rows, backend=backend)[0].scores.tolist() == [score]
    raw = [np.full((1, 18, 64 // stride, 96 // stride), -3.0) for stride in (8, 16, 32)]
    raw[1][0, 10, 2, 2] = 0
    assert Detector(preset="yolov7", num_classes=1, input_size=SIZE).detect(raw, backend=backend)[0].scores == [0.5]
