"""`inspect` on made-up heads that have the values of a trained network's."""

import inspect

import numpy as np
import pytest

from boxwright import BadArgumentError, Detector, Quantized, ops
from tests.support.family_samples import quantized


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def normal(mean, spread, *shape):
    """Return one image of normally distributed values, which are the same in every call."""
    return np.random.default_rng(0).normal(mean, spread, (1, *shape)).astype(np.float32)


def anchored(classes, anchors=3, grids=((8, 12), (4, 6), (2, 3)), ious=False):
    """Return YOLOv3's or v5's raw grids. As in a trained network, the codes are about 0 and the scores well under."""
    iou_means = [0] * anchors if ious else []
    row_means = [0] * 4 + [-9] + [-4] * classes
    means = iou_means + row_means * anchors
    return [normal(np.reshape(means, (-1, 1, 1)), 1, len(means), *grid) for grid in grids]


def distances(classes, reg_max=16):
    """Return YOLOv8's raw grids, with channels last."""
    means = np.repeat([1, -12], [4 * reg_max, classes])
    return [normal(means, 2, *grid, len(means)) for grid in ((8, 12), (4, 6), (2, 3))]


def rows(count, classes, objectness, unit=1):
    """Return decoded rows, of which only the first holds an object. Their centers lie between 0 and `unit`."""
    boxes = np.random.default_rng(0).uniform(0.02, [1, 1, 0.3, 0.3], (1, count, 4)) * unit
    means = [-7] + [-2] * classes if objectness else [-12] * classes
    scores = sigmoid(normal(means, 1, count, len(means)))
    scores[0, 0] = 0.9
    return np.dstack([boxes, scores])


def offsets(count, classes):
    """Return YOLOX's rows, whose boxes are offsets from cells."""
    return np.dstack([normal(0.5, 1, count, 4), rows(count, classes, True)[..., 4:]])


def finished(count):
    """Return finished detections of 7 classes: two corners, a score and a class."""
    boxes = rows(count, 1, False, 500)
    return np.dstack([boxes[..., :2], boxes[..., :2] + boxes[..., 2:4], boxes[..., 4], [np.arange(count) % 7]])


def size(height, width):
    return {"input_size": {"height": height, "width": width}}


SMALL = size(64, 96) | {"strides": [8, 16, 32]}
CASES = {
    "v5": (anchored(7), {"family": "yolov5", "num_classes": 7, **SMALL}, ["anchors"]),
    "one class": (anchored(1), {"family": "yolov5", "num_classes": 1, **SMALL}, ["anchors"]),
    "four anchors": (anchored(4, anchors=4), {"family": "yolov5", "num_classes": 4, **SMALL}, ["anchors"]),
    "five axes": (
        [np.moveaxis(head.reshape(1, 3, 12, *head.shape[2:]), 2, -1) for head in anchored(7)],
        {"family": "yolov5", "num_classes": 7, **SMALL},
        ["anchors"],
    ),
    "activated": (
        list(map(sigmoid, anchored(7))),
        {"family": "yolov5", "num_classes": 7, **SMALL, "activated": True},
        ["anchors"],
    ),
    "tiny": (
        anchored(20, grids=((13, 13), (26, 26))),
        {"family": "yolov3", "num_classes": 20, **size(416, 416), "strides": [32, 16]},
        ["anchors"],
    ),
    "IoUs": (anchored(9, ious=True), {"family": "yolov3", "num_classes": 9, **SMALL, "iou_aware": True}, ["anchors"]),
    "v8 whose channels divide by 3": (distances(2), {"family": "yolov8", "num_classes": 2, **SMALL}, []),
    "reg_max": (distances(11, 8), {"family": "yolov8", "num_classes": 11, **SMALL, "reg_max": 8}, []),
    "v5 decoded": ([rows(6300, 1, True, 320)], {"family": "yolov5_decoded", "num_classes": 1, **size(320, 320)}, []),
    "YOLOX decoded": (
        [rows(2100, 5, True, 320)],
        {"family": "yolov5_decoded", "num_classes": 5, **size(320, 320)},
        ["resize", "preprocessing"],
    ),
    "v8 decoded": (
        [rows(2100, 2, False).transpose(0, 2, 1)],
        {"family": "yolov8_decoded", "num_classes": 2, **size(320, 320), "normalized": True},
        [],
    ),
    "not square": ([rows(5040, 3, False, 640)], {"family": "yolov8_decoded", "num_classes": 3}, ["input_size"]),
    "as many cells as a square": (
        [rows(2100, 3, False, 640)], {"family": "yolov8_decoded", "num_classes": 3}, ["input_size"]
    ),
    "YOLOX": ([offsets(2100, 3)], {"family": "yolox", "num_classes": 3, **size(320, 320)}, []),
    "YOLOX, not square": ([offsets(5040, 3)], {"family": "yolox", "num_classes": 3}, ["input_size"]),
    "end to end": ([finished(50)], {"family": "end_to_end"}, ["input_size", "num_classes"]),
    "softmax": (
        [normal([4, 0, 0], 1, 99, 3), normal(0, 1, 99, 4)],
        {"family": "ssd", "num_classes": 3, "score_activation": "softmax"},
        ["input_size", "priors"],
    ),
    "sigmoid": (
        [normal(0, 1, 4, 99), normal(-5, 1, 7, 99)],
        {"family": "ssd", "num_classes": 7, "score_activation": "sigmoid"},
        ["input_size", "priors"],
    ),
    "probabilities": (
        [normal(0, 1, 99, 4), sigmoid(normal([6, -6], 1, 99, 2))],
        {"family": "ssd", "num_classes": 2, "score_activation": "none"},
        ["input_size", "priors"],
    ),
}  # fmt: skip
RESIZES = {"yolov3": "stretch", "ssd": "stretch", "yolox": "letterbox_top_left"}


def read_case(name):
    """Return a case whose spec also has its family's usual `resize`, unless that is missing."""
    heads, detector, missing = CASES[name]
    resize = {} if "resize" in missing else {"resize": RESIZES.get(detector["family"], "letterbox")}
    return heads, detector | resize, missing


@pytest.mark.parametrize("name", CASES)
def test_the_first_candidate(name):
    heads, detector, missing = read_case(name)
    best = ops.inspect(heads).candidates[0]
    assert (best.detector, list(best.missing)) == (detector, missing)
    assert "But" not in best.why


@pytest.mark.parametrize("name", ["v5", "activated", "reg_max", "v8 decoded", "YOLOX", "sigmoid"])
def test_integers_need_no_scale(name):
    heads, detector, missing = read_case(name)
    parts = [quantized(head, "i1") for head in heads]
    best = ops.inspect([integers for integers, _, _ in parts]).candidates[0]
    assert (best.detector, list(best.missing)) == (detector, [*missing, "quantization"])
    best = ops.inspect([Quantized(*part) for part in parts]).candidates[0]
    assert (best.detector, list(best.missing)) == (detector, missing)


def test_where_families_fit_alike_all_are_listed():
    first, second = ops.inspect(anchored(80)).candidates
    assert (first.detector["family"], first.presets) == ("yolov5", ("yolov5", "yolov7"))
    assert (second.detector["family"], second.presets) == ("yolov3", ("yolov3", "yolov4"))
    assert len(Detector(**second.detector, preset="yolov4").detect(anchored(80))) == 1


def test_a_known_input_size_decides_the_strides():
    best = ops.inspect(distances(5), {"height": 125, "width": 190}).candidates[0]
    assert (best.detector["input_size"], best.detector["strides"]) == ({"height": 125, "width": 190}, [16, 32, 64])
    assert ops.inspect(distances(5), {"height": 96, "width": 64}).candidates == ()


def test_a_prior_count_points_to_its_preset():
    heads = [normal(0, 1, 17640, 4), normal([2, -2], 1, 17640, 2)]
    assert ops.inspect(heads).candidates[0].presets == ()
    assert ops.inspect(heads, {"height": 480, "width": 640}).candidates[0].presets == ("ultraface",)


@pytest.mark.parametrize("axis", range(1, 5))
def test_nothing_fits_an_empty_axis(axis):
    assert ops.inspect([np.zeros((1, 3, 4, 4, 85)).take([], axis)]).candidates == ()


def test_it_needs_a_head():
    with pytest.raises(BadArgumentError, match="at least one"):
        ops.inspect([])


def test_it_takes_a_back_end_as_every_operator_does(backend):
    assert all("backend" in inspect.signature(getattr(ops, name)).parameters for name in ops.__all__)
    assert ops.inspect(distances(3), backend=backend).candidates[0].detector["family"] == "yolov8"
    with pytest.raises(BadArgumentError, match="backend must be"):
        ops.inspect(distances(3), backend="gpu")
