"""The presets against their models' configurations, and how a user's fields override them."""

import math

import numpy as np
import pytest

from boxwright import COCO_CATEGORY_IDS, PRESETS, BadArgumentError, Detector, Quantized, ops
from boxwright.core.validation import as_mapping
from tests.recorded import from_torchvision
from tests.support.family_samples import quantized
from tests.support.samples import assert_same_detections

# As the models' configuration files have them: one flat list, and a mask for each stride.
V3 = [10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326]
V4 = [12, 16, 19, 36, 40, 28, 36, 75, 76, 55, 72, 146, 142, 110, 192, 243, 459, 401]
TINY = [10, 14, 23, 27, 37, 58, 81, 82, 135, 169, 344, 319]
MASKS = {8: [0, 1, 2], 16: [3, 4, 5], 32: [6, 7, 8]}


def spec_of(name, **overrides):
    return Detector(preset=name, **overrides).spec


@pytest.mark.parametrize(
    ("name", "anchors", "masks"),
    [
        *((name, V3, MASKS) for name in ("yolov3", "ppyolo", "yolov5")),
        *((name, V4, MASKS) for name in ("yolov4", "yolov7")),
        ("yolov3-tiny", TINY, {32: [3, 4, 5], 16: [0, 1, 2]}),
        ("yolov4-tiny", TINY, {32: [3, 4, 5], 16: [1, 2, 3]}),
    ],
)
def test_anchors_stay_with_their_strides_in_any_order(name, anchors, masks):
    pairs = list(zip(anchors[::2], anchors[1::2], strict=True))
    wanted = {stride: tuple(pairs[index] for index in mask) for stride, mask in masks.items()}
    for spec in (spec_of(name), spec_of(name, strides=list(masks)), spec_of(name, strides=list(masks)[::-1])):
        assert dict(zip(spec.strides, spec.anchors, strict=True)) == wanted


def test_scale_x_y_stays_with_its_strides():
    assert spec_of("yolov4", strides=[32, 8]).scale_x_y == (1.05, 1.2)


def test_ssd300s_priors_are_those_of_the_prior_box_operator():
    sides = [30, 60, 111, 162, 213, 264, 315]
    size = {"height": 300, "width": 300}
    levels = []
    for level, (cells, step) in enumerate(zip([38, 19, 10, 5, 3, 1], [8, 16, 32, 64, 100, 300], strict=True)):
        grid = {"height": cells, "width": cells}
        ratios = [2, 3] if cells in (19, 10, 5) else [2]
        settings = {"flip": True, "steps": [step, step], "min_max_aspect_ratios_order": True}
        levels.append(
            ops.prior_box(grid, size, [sides[level]], [sides[level + 1]], ratios, **settings).boxes.reshape(-1, 4)
        )
    centers, sizes = np.hsplit(spec_of("ssd300").priors, 2)
    assert len(centers) == 8732
    np.testing.assert_allclose(np.hstack([centers - sizes / 2, centers + sizes / 2]), np.vstack(levels), atol=1e-6)


@pytest.mark.parametrize(("case", "answer"), from_torchvision("anchors"))
def test_torchvisions_anchors(case, answer):
    spec = spec_of(case["preset"], input_size=case["input_size"])
    priors = spec.head_layout.priors.table(np.float64)
    centers = priors[case["rows"], :2]
    half_sizes = priors[case["rows"], 4:]
    assert len(priors) == case["count"]
    np.testing.assert_allclose(np.hstack([centers - half_sizes, centers + half_sizes]), answer["corners"], atol=1e-3)


def test_priors_follow_the_input_size():
    assert [len(spec_of(name).priors) for name in ("ultraface", "ssd-mobilenet-v1")] == [4420, 1917]
    priors = spec_of("ultraface", input_size={"height": 480, "width": 640}).priors
    assert (len(priors), priors[4].tolist()) == (17640, pytest.approx([12 / 640, 4 / 480, 16 / 640, 16 / 480]))
    priors = spec_of("ssd-mobilenet-v1", input_size={"height": 320, "width": 640}).priors
    assert priors[1] * [640, 320, 640, 320] == pytest.approx([8, 8, 64 * math.sqrt(2), 64 / math.sqrt(2)])


def test_class_names():
    coco = spec_of("yolov8").labels
    by_id = spec_of("ssd-mobilenet-v1").labels
    assert (len(set(coco)), coco[0], coco[15], coco[79]) == (80, "person", "cat", "toothbrush")
    assert (by_id[1], by_id[13], by_id[17], by_id[90]) == ("person", "stop sign", "cat", "toothbrush")
    assert tuple(by_id[category] for category in COCO_CATEGORY_IDS) == coco
    assert (spec_of("ssd300").labels[15], spec_of("ultraface").labels[1]) == ("person", "face")


def test_the_names_go_with_the_class_count():
    assert spec_of("yolov5", num_classes=80).labels[0] == "person"
    assert spec_of("yolov5", num_classes=2).labels is None
    assert spec_of("yolov5", num_classes=2, labels=["a", "b"]).labels == ("a", "b")


@pytest.mark.parametrize("overrides", [{}, {"labels": None}])
@pytest.mark.parametrize("name", PRESETS)
def test_a_presets_spec_survives_being_written_out(name, overrides):
    fields = as_mapping(spec_of(name, **overrides))
    np.testing.assert_equal(as_mapping(Detector(**fields).spec), fields)


@pytest.mark.parametrize(("name", "channels"), [("yolov5", 7), ("yolov7", 7), ("yolov8", 6), ("yolo11", 6)])
def test_a_preset_takes_the_decoded_export_too(backend, name, channels):
    shared = {"num_classes": 2, "labels": ["a", "b"], "input_size": {"height": 64, "width": 96}, "resize": "stretch"}
    head = np.random.default_rng(0).random((1, 20, channels)) * ([9] * 4 + [1] * (channels - 4))
    integers, scale, zero_point = quantized(head, "u1")
    family = "yolov5_decoded" if channels == 7 else "yolov8_decoded"
    images = [{"height": 50, "width": 50}]
    for overrides, sent in (
        ({}, head),
        ({}, Quantized(integers, scale)),
        ({"normalized": True}, head / 9 ** (np.arange(channels) < 4)),
        ({"quantization": [{"scale": scale, "zero_point": zero_point}]}, integers),
    ):
        got = Detector(preset=name, **shared, **overrides).detect([sent], images, backend=backend)
        assert_same_detections(
            got, Detector(family=family, **shared, **overrides).detect([sent], images, backend=backend)
        )


def test_another_family_keeps_what_it_can_of_a_preset():
    spec = spec_of("yolox", family="yolov5_decoded")
    assert (spec.family, spec.resize, spec.labels[0]) == ("yolov5_decoded", "letterbox_top_left", "person")
    assert spec_of("yolov7", family="end_to_end").num_classes == 80


@pytest.mark.parametrize(
    ("spec", "field", "words"),
    [
        ({"preset": "yolo8"}, "preset", "Did you mean 'yolov8'?"),
        ({"preset": ["yolov8"]}, "preset", "The presets are yolov3, "),
        ({"family": "yolov7"}, "family", "set preset to 'yolov7'"),
        ({"preset": "yolov8", "anchors": []}, "anchors", "not a known field"),
        ({"preset": "yolov8", "labels": ["a"], "num_classes": 80}, "labels", "1 names, but num_classes is 80"),
        ({"preset": "yolov8", "num_classes": np.ones(2)}, "num_classes", "must be a number"),
        ({"preset": "yolov5", "strides": 8}, "strides", "must be a list"),
        ({"preset": "yolov5", "strides": [8, 16, 32, 64]}, "anchors", "3 levels, but strides has 4"),
        ({"preset": "ultraface", "input_size": 320}, "input_size", "must be an object"),
        ({"preset": "ultraface", "input_size": {"height": 10**9, "width": 9}}, "input_size", "at most 4096"),
    ],
)
def test_bad_presets(spec, field, words):
    with pytest.raises(BadArgumentError) as caught:
        Detector(**spec)
    assert (caught.value.field, words in str(caught.value)) == (field, True)
