"""pytest turns a warning into an error here, so every other test shows that right input raises none."""

import warnings

import numpy as np
import pytest

from boxwright import BoxwrightWarning, Detector, Quantized
from tests.family_samples import in_some_layout, quantised, random_detector
from tests.samples import SSD, YOLO, ssd_heads, yolo_heads


def sample(family, **fields):
    """The first random detector that has those fields."""
    for seed in range(100):
        spec, heads = random_detector(random := np.random.default_rng(seed), family, num_classes=5)
        if all(spec[name] == value for name, value in fields.items()) and heads[0].size > 700:
            return spec, in_some_layout(random, spec, heads)
    raise AssertionError("no seed gives them")


def only_warning(detector, heads, **options):
    with pytest.warns(BoxwrightWarning) as caught:
        detector.detect(heads, **options)
    (warning,) = caught
    assert warning.filename == __file__
    return warning.message


ONE_LEVEL = {"family": "yolov3", "input_size": {"height": 640, "width": 640}, "strides": [32], "anchors": [[[9, 9]]]}
RAW = ("yolov3", "yolov5", "yolov8")


@pytest.mark.parametrize("store", [np.float16, lambda head: Quantized(*quantised(head, "i1"))])
@pytest.mark.parametrize(
    ("family", "field", "right", "wrong", "code", "words"),
    [
        *((family, "activated", True, False, "already_activated", "activated to true") for family in RAW),
        *((family, "activated", False, True, "not_activated", "activated to false") for family in RAW),
        ("ssd", "score_activation", "none", "softmax", "already_activated", "score_activation to 'none'"),
        ("ssd", "score_activation", "sigmoid", "none", "not_activated", "score_activation to 'softmax' or 'sigmoid'"),
        ("yolov8_decoded", "normalized", True, False, "already_normalized", "normalized to true"),
        ("yolov5_decoded", "normalized", False, True, "not_normalized", "normalized to false"),
    ],
)  # fmt: skip
def test_a_warning_names_the_setting_that_silences_it(backend, store, family, field, right, wrong, code, words):
    spec, heads = sample(family, **{field: right})
    heads = list(map(store, heads))
    warning = only_warning(Detector(**spec | {field: wrong}), heads, backend=backend)
    assert (warning.code, words in str(warning)) == (code, True)
    Detector(**spec).detect(heads, backend=backend)


@pytest.mark.parametrize(
    ("spec", "row", "code"),
    [
        ({"preset": "yolov8"}, [0.5, 0.5, 0.2, 0.1, *[0.9] * 80], "already_normalized"),
        ({"preset": "yolov8", "normalized": True}, [320, 320, 80, 60, *[0.9] * 80], "not_normalized"),
        ({"preset": "yolov8"}, [320, 320, 80, 60, 3, *[-7] * 79], "not_activated"),
        ({"preset": "yolov8"}, [320, 320, 80, 60, *[0.9] * 80], None),
        (ONE_LEVEL | {"num_classes": 80}, [0.5] * 4 + [0.9] * 81, "already_activated"),
        (ONE_LEVEL | {"num_classes": 1}, [0.5] * 4 + [0.9] * 2, None),  # a weak detection's logits can be such
    ],
)
def test_the_rows_of_a_sparse_head_can_show_a_mistake(spec, row, code):
    shape = [1, len(row), *([8400] if "preset" in spec else [20, 20])]
    head = {"shape": shape, "indices": list(range(10)), "values": np.float32([row] * 10), "gated_at": 0.25}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Detector(**spec).detect([head])
        Detector(**spec).detect([head | {"indices": [], "values": np.empty((0, len(row)), "f4")}])
    assert [warning.message.code for warning in caught] == [code] * bool(code)


@pytest.mark.parametrize("family", ["yolov5_decoded", "yolov8_decoded", "yolox", "end_to_end"])
def test_logits_in_a_family_that_has_no_such_setting(family):
    spec, heads = random_detector(np.random.default_rng(0), family, num_classes=5)
    heads[0][..., 4 : 5 if family == "end_to_end" else None] -= 6
    warning = only_warning(Detector(**spec), heads)
    assert (warning.code, "Check family" in str(warning)) == ("not_activated", True)


def test_one_logit_outside_the_range_in_any_image_clears_a_head():
    heads = [np.zeros_like(head) for head in yolo_heads()]
    heads[0][1, 13, 1, 0] = 4
    assert "heads[1]" in str(only_warning(Detector(**YOLO), heads))
    heads[1][0, 4, 2, 2] = -0.1
    assert len(Detector(**YOLO).detect(heads)) == 2


def test_masked_classes_and_rounding_are_not_logits():
    scores = np.tile([-np.inf, 1.01, -0.01], (2, 7, 1))
    assert len(Detector(**SSD, score_activation="none").detect([ssd_heads()[0], scores])[0])
