"""The advice in a `bad_shape` message gives the right boxes when it is followed, or else there is none."""

import numpy as np
import pytest

from boxwright import Detector, Quantized, ops
from boxwright.models.preprocess import resolve_preprocessing
from boxwright.specs.matching import fits_layouts
from tests.inspection.test_inspect import anchored, distances, finished, normal, offsets, rows, sigmoid, size
from tests.specs.test_grid import SIZE, one_object
from tests.specs.test_tables import ENDINGS, spec_for
from tests.support.advice import read_advice, refuse
from tests.support.geometry_samples import SAMPLES

pytestmark = pytest.mark.filterwarnings("error::boxwright.BoxwrightWarning")

IMAGES = [{"height": 300, "width": 500}]
ANCHORS = [[[side, 2 * side], [side, side], [2 * side, side]] for side in (7, 19, 41)]
SMALL = size(64, 96) | {"strides": [8, 16, 32], "anchors": ANCHORS}
CORNERS = np.sort(np.random.default_rng(0).random((120, 2, 2)), axis=1).reshape(120, 4)
QUERIES = np.random.default_rng(0).uniform([0.2, 0.2, 0.02, 0.02], [0.8, 0.8, 0.3, 0.3], (1, 300, 4))
FINISHED = {"family": "table", "columns": [["box", "score", "class_id"]], **size(640, 640)}


def with_object(heads, *index):
    """Return the heads with a high logit at that index of the first one."""
    heads[0][0][index] = 4
    return heads


def finished_queries(classes):
    """Ultralytics' RT-DETR: a center and a size in fractions, a score and a class."""
    return np.dstack([QUERIES, [[0.9, 0.6, *np.linspace(0.1, 0, 298)]], [np.arange(300) % classes]])


def query_logits(classes):
    return with_object([normal(-5, 0.7, 300, classes)], 3, 1)[0]


RT_DETR = FINISHED | {"box_format": "cxcywh", "normalized": True, "resize": "stretch", "options": {"nms": "none"}}
MODELS = {
    "yolov5": (with_object(anchored(7), slice(4, 6), 2, 3), {"family": "yolov5", "num_classes": 7, **SMALL}),
    "yolov3": (with_object(anchored(80), slice(4, 6), 2, 3), {"family": "yolov3", "num_classes": 80, **SMALL}),
    "yolov5, activated": (
        list(map(sigmoid, with_object(anchored(7), slice(4, 6), 2, 3))),
        {"family": "yolov5", "num_classes": 7, "activated": True, **SMALL},
    ),
    "yolov8": (with_object(distances(2), 2, 3, 65), {"preset": "yolov8", "num_classes": 2, **size(64, 96)}),
    "yolov8, in fractions": (
        [rows(2100, 3, False).transpose(0, 2, 1)],
        {"preset": "yolov8", "num_classes": 3, "normalized": True, **size(320, 320)},
    ),
    "yolov8, with no batch axis": (
        [rows(2100, 5, False, 320)[0]], {"preset": "yolov8", "num_classes": 5, **size(320, 320)}
    ),
    "yolov8, not square": ([rows(5040, 3, False, 380)], {"preset": "yolov8", "num_classes": 3, **size(384, 640)}),
    "yolox": ([offsets(2100, 3)], {"preset": "yolox", "num_classes": 3, **size(320, 320)}),
    "yolox, decoded": (
        [rows(2100, 5, True, 320)],
        {"family": "yolov5_decoded", "num_classes": 5, "resize": "letterbox_top_left", **size(320, 320)},
    ),
    "end to end": ([finished(50)], {"family": "end_to_end", "num_classes": 7, **size(512, 512)}),
    "end to end, before NMS": ([finished(50)[:, [0] * 8 + list(range(1, 50))]], FINISHED | {"num_classes": 7}),
    "ssd": (
        with_object([normal([6, 0, 0], 1, 120, 3) - 4, normal(0, 1, 120, 4)], 7, 1),
        {"family": "ssd", "num_classes": 3, "priors": CORNERS, **size(200, 200)},
    ),
    "rtdetr": ([QUERIES, query_logits(9)], {"preset": "rtdetr", "num_classes": 9}),
    "rtdetr, four classes after the boxes": (
        [QUERIES, query_logits(4)],
        RT_DETR | {"columns": [["box"], ["class_scores"]], "num_classes": 4, "score_activation": "sigmoid"},
    ),
    **{f"rtdetr, finished, {n}": ([finished_queries(n)], RT_DETR | {"num_classes": n}) for n in (1, 2, 80)},
    "nanodet": (one_object("nanodet"), {"preset": "nanodet", "input_size": SIZE, "num_classes": 3}),
    "scrfd": (one_object("scrfd"), {"preset": "scrfd", "input_size": SIZE}),
    **{name: (ENDINGS[name], spec_for(name)) for name in ("TFLite", "DetectionOutput", "The stock UltraFace")},
    **{name: (sample.heads, sample.fields) for name, sample in SAMPLES.items()},
}  # fmt: skip
WRONG_PRESETS = ("yolov3", "yolov7", "yolox", "yolov8", "yolov8-pose", "picodet", "detr", "ssd300")
"""One of each kind. `tests/real_heads` tries them all."""


@pytest.mark.parametrize("name", MODELS)
def test_following_the_advice_gives_the_models_boxes(name):
    heads, true_fields = MODELS[name]
    true_detector = Detector(**true_fields)
    (wanted,) = true_detector.detect(heads, IMAGES)
    known = {"preprocessing": {"color_order": "bgr", "std": 1}} | true_fields
    mismatches = [preset for preset in WRONG_PRESETS if not fits_layouts(Detector(preset=preset).spec.layouts, heads)]
    assert len(wanted)
    assert mismatches
    for preset in mismatches:
        advice = read_advice(refuse({"preset": preset}, heads))
        assert advice, preset
        assert not {"anchors", "priors"} & set(advice.spec)
        (found,) = Detector(**advice.follow(known)).detect(heads, IMAGES)
        np.testing.assert_allclose(found.boxes, wanted.boxes, atol=1e-3, err_msg=preset)
        np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-6, err_msg=preset)
        assert found.class_ids.tolist() == wanted.class_ids.tolist()


def _list_other_families():
    """Outputs that no preset or family of its own decodes, with values like a trained model's."""
    heat_map = sigmoid(normal(-6, 1, 1, 32, 32))
    return {
        "one level of YOLOX": [np.hstack([normal(0.5, 0.2, 4, 22, 22), sigmoid(normal(-6, 1, 81, 22, 22))])],
        "YOLOv2": anchored(20, anchors=5, grids=[(13, 13)]),
        "YOLOX before its sigmoids": anchored(80, anchors=1),
        "YOLOv5's sigmoids, joined": [sigmoid(normal([0, 0, 0, 0, -9, -2, -2, -2], 0.6, 6300, 8))],
        "MediaPipe's palm detector": [normal([0, 0, 30, 30, *[0] * 14], 5, 2016, 18), normal(-8, 3, 2016, 1)],
        "CenterNet with one class": [heat_map, normal(3, 1, 2, 32, 32), normal(0.5, 0.2, 2, 32, 32)],
        "CenterNet": [sigmoid(normal(-6, 1, 80, 32, 32)), normal(9, 3, 2, 32, 32), normal(0.5, 0.2, 2, 32, 32)],
        "MMDetection's rows by class": [np.column_stack([CORNERS[:n] * 640, np.full(n, 0.8)]) for n in (3, 1, 2, 6)],
        "a classifier": [normal(0, 2, 1000)],
        "a segmenter": [normal(np.linspace(4, -4, 21)[:, None, None], 1, 21, 64, 64)],
    }  # fmt: skip


OTHER_FAMILIES = _list_other_families()


@pytest.mark.parametrize("name", OTHER_FAMILIES)
def test_heads_of_another_family_get_no_advice(name):
    heads = OTHER_FAMILIES[name]
    for preset in ("yolov3", "yolov8", "ssd300"):
        message = refuse({"preset": preset}, heads)
        assert read_advice(message) is None, message
        assert f"decodes {list(heads[0].shape)}" in message
        assert "docs/own-models.md" in message
    assert all("But" in candidate.why for candidate in ops.inspect(heads).candidates)


def _spoil(head, index, value):
    head[index] = value
    return [head]


@pytest.mark.parametrize(
    "heads",
    [
        _spoil(rows(2100, 3, False, 320), (0, 0, 1), np.nan),
        _spoil(rows(2100, 3, False, 320), (0, 0, 2), 1e30),
        _spoil(finished(50), (0, 0, 5), -7),
        _spoil(finished(50), (0, 0, 5), 1.1),
        [Quantized((rows(2100, 3, False, 320) / 1.25).round().astype("u1"), 1.25)],
    ],
    ids=["NaN", "a huge box", "a negative class", "a fractional class", "one scale for boxes and scores"],
)
def test_heads_that_the_likely_spec_would_not_decode_get_no_advice(heads):
    assert read_advice(refuse({"preset": "ssd300"}, heads)) is None
    assert ops.inspect(heads).candidates == ()


def test_anchors_are_asked_for_and_no_preset_is_taken_for_granted():
    advice = read_advice(refuse({"preset": "yolov7"}, anchored(2)))
    assert advice.spec == {**size(64, 96), "num_classes": 2, "strides": [8, 16, 32]}
    assert (advice.to_add, advice.presets) == (["family", "anchors"], ["yolov3", "yolov4", "yolov5", "yolov7"])
    assert read_advice(refuse({"preset": "yolov7"}, anchored(2, anchors=4))).presets == []
    assert read_advice(refuse({"preset": "yolov8"}, one_object("nanodet"))).only_for == "nanodet"


def test_the_given_input_size_is_kept_only_if_the_heads_bear_it_out():
    given = {"preset": "yolov8", **size(384, 640)}
    assert read_advice(refuse(given, [rows(5040, 3, False, 380)])).spec["input_size"] == given["input_size"]
    assert read_advice(refuse(given, [finished(50)])).to_add == ["input_size", "num_classes"]


def test_the_advice_keeps_what_the_user_said_of_the_input_and_nothing_of_a_wrong_preset():
    heads = [offsets(2100, 3)]
    advised = Detector(**read_advice(refuse({"preset": "yolov8"}, heads)).spec).spec
    assert (advised.resize, resolve_preprocessing(advised)["color_order"]) == ("letterbox_top_left", "bgr")
    stated = {"resize": "stretch", "preprocessing": {"color_order": "rgb", "std": 255}}
    assert stated.items() <= read_advice(refuse({"preset": "yolov8", **stated}, heads)).spec.items()


def test_a_preset_that_is_right_but_for_its_size_keeps_its_labels():
    advice = read_advice(refuse({"preset": "yolo11"}, distances(80)))
    assert Detector(**advice.spec).spec.labels[0] == "person"


def test_heads_that_fit_both_channel_orders_are_told_which():
    head = rows(84, 80, False, 64)
    advice = read_advice(refuse({"preset": "yolov8", **size(64, 64)}, [head]))
    assert (advice.spec["layout"], advice.to_add) == ("channels_last", [])
