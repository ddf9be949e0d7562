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
    (warning,) = (one for one in caught if one.message.code != "coarse_scores" or len(caught) == 1)
    assert warning.filename == __file__
    return warning.message


ONE_LEVEL = {"family": "yolov3", "input_size": {"height": 640, "width": 640}, "strides": [32], "anchors": [[[9, 9]]]}
RAW = ("yolov3", "yolov5", "yolov8")


@pytest.mark.filterwarnings("ignore:The scores in .* move in steps")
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


def cells(height, width, strides=(8, 16, 32)):
    """`[rows, 4]`: a box of two strides around each cell's centre."""
    grids = [(np.mgrid[: -(-height // stride), : -(-width // stride)].reshape(2, -1).T, stride) for stride in strides]
    return np.vstack(
        [np.column_stack([grid[:, ::-1] + 0.5, np.full((len(grid), 2), 2)]) * stride for grid, stride in grids]
    )


def scored(boxes, *scores):
    return np.column_stack([boxes, np.tile(scores, (len(boxes), 1))])[None]


def _list_mistakes():
    """A spec and heads that get a warning, its code, and the words and the fields that put it right."""
    random, v8, wide = np.random.default_rng(0), {"preset": "yolov8", "num_classes": 1}, {"height": 384, "width": 640}
    right = {"input_size": wide}
    yield v8, [scored(cells(384, 640), 0)], "input_size", "one 640 wide by 384 high does", right
    yield (
        v8 | {"normalized": True},
        [scored(cells(320, 320) / 320, 0)],
        "input_size",
        "320 wide",
        {"input_size": dict.fromkeys(wide, 320)},
    )
    yield v8 | {"preset": "yolov5"}, [scored(cells(384, 640).repeat(3, 0), 0, 0)], "input_size", "15120 rows", right
    tall = {"input_size": {"height": 640, "width": 384}}
    yield (
        v8 | tall | {"normalized": True},
        [scored(cells(384, 640) / [640, 384, 640, 384], 0)],
        "input_size",
        "Swap",
        right,
    )
    finished = scored(random.uniform(0, 380, (300, 2)) @ [[1, 0, 1, 0], [0, 1, 0, 1]] + [0, 0, 9, 9], 0.1, 0)
    yield (
        v8 | {"family": "end_to_end", "input_size": dict.fromkeys(wide, 128)},
        [finished],
        "input_size",
        "reach x",
        right,
    )

    offsets, pixels, yolox = (
        scored(random.normal(0.5, 1, (8400, 4)), 0, 0),
        scored(cells(640, 640), 0, 0),
        v8 | {"preset": "yolox"},
    )
    yield yolox, [pixels], "already_decoded", "'yolov5_decoded'", {"family": "yolov5_decoded"}
    yield (
        yolox,
        [pixels / 640],
        "already_decoded",
        "follow their places",
        {"family": "yolov5_decoded", "normalized": True},
    )
    yield yolox | {"family": "yolov5_decoded"}, [offsets], "not_decoded", "'yolox'", {"family": "yolox"}
    corners = [random.random((1, 4420, 2)), np.sort(random.random((1, 4420, 2, 2)), axis=2).reshape(1, -1, 4)]
    table = {"preset": None, "family": "table", "num_classes": 2, "columns": [["box"], ["class_scores"]]}
    table |= {"input_size": wide, "normalized": True}
    yield {"preset": "ultraface", "score_activation": "none"}, corners, "already_decoded", "'table'", table
    centres = [cells(384, 640)[None] / 640, np.zeros((1, 5040, 2))]
    yield (
        table | {"input_size": dict.fromkeys(wide, 640)},
        centres,
        "not_decoded",
        "box_format",
        {"box_format": "cxcywh"},
    )

    crowd = np.repeat(finished[:, :10], 9, axis=1) * [3, 3, 3, 3, 9, 1] / [2, 2, 2, 2, 1, 1] + random.random(
        (90, 6)
    ) * [0.3, 0.3, 0.3, 0.3, 0.05, 0]
    yield (
        v8 | {"family": "end_to_end"},
        [crowd],
        "not_suppressed",
        "'table'",
        {"family": "table", "columns": [["box", "score", "class_id"]]},
    )

    logits, boxes = random.normal(-5, 1, (1, 100, 9)), random.uniform(0.1, 0.5, (1, 100, 4))
    yield {"preset": "detr", "num_classes": 9}, [logits, boxes], "background", "'rtdetr'", {"preset": "rtdetr"}
    yield (
        {"preset": "rtdetr", "num_classes": 9},
        [logits + np.eye(9)[-1] * 12, boxes],
        "background",
        "'detr'",
        {"preset": "detr"},
    )


@pytest.mark.parametrize(("spec", "heads", "code", "words", "remedy"), list(_list_mistakes()))
def test_a_mistake_that_the_shapes_hide(backend, spec, heads, code, words, remedy):
    warning = only_warning(Detector(**spec), heads, backend=backend)
    assert (warning.code, words in str(warning)) == (code, True)
    Detector(**spec | remedy).detect(heads, backend=backend)


@pytest.mark.parametrize("strides", [(8, 16, 32, 64), (4, 8, 16, 32), (4, 8, 16, 32, 64), (16,)])
def test_other_strides_are_no_mistake(strides):
    assert len(Detector(preset="yolov8", num_classes=1).detect([scored(cells(640, 640, strides), 0)])) == 1


def test_scores_that_share_a_scale_with_pixels():
    head, detector = scored(cells(640, 640), 0.9), Detector(preset="yolov8", num_classes=1)
    warning = only_warning(detector, [Quantized(*quantised(head, "u1"))])
    assert (warning.code, "steps of 2.49" in str(warning)) == ("coarse_scores", True)
    detector.detect([Quantized(*quantised(head, "u2"))])


@pytest.mark.parametrize(
    ("preset", "rows", "logits"), [("ssdlite320", 3234, [6, 0, 0, 0]), ("retinanet", 120087, [-6] * 4)]
)
def test_codes_and_logits_of_one_shape_in_the_wrong_order(preset, rows, logits):
    detector, (codes, noise) = (
        Detector(preset=preset, num_classes=4),
        np.random.default_rng(0).normal(0, 0.5, (2, 1, rows, 4)),
    )
    assert only_warning(detector, [noise + logits, codes], score_threshold=0.9).code == "heads_swapped"
    detector.detect([codes, noise + logits])
