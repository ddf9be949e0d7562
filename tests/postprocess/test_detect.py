import math

import numpy as np
import pytest

from boxwright import Detector, InputError, NotFiniteError
from tests.support import reference_families
from tests.support.samples import SSD, YOLO, assert_same_detections, ssd_heads, yolo_heads

SURE = {
    "yolov3": (YOLO, lambda: [5 * head for head in yolo_heads(1)]),
    "iou_aware": (YOLO | {"iou_aware": True, "num_classes": 2}, lambda: [8 * head for head in yolo_heads(1)]),
    "softmax": (SSD | {"num_classes": 40}, lambda: [np.zeros((1, 7, 4), "f4"), 9 * _normal((1, 7, 40))]),
    "sigmoid": (SSD | {"score_activation": "sigmoid"}, lambda: [9 * head for head in ssd_heads(1)]),
}


def _normal(shape):
    return np.random.default_rng(0).normal(size=shape).astype("f4")


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("name", SURE)
def test_the_gate_loses_no_score_that_is_on_the_threshold(backend, name, multi_label):
    detector, heads = Detector(**SURE[name][0]), SURE[name][1]()
    options = {"nms": "none", "clip": False, "multi_label": multi_label, "max_detections": 1000}
    everything = detector.detect(heads, None, options, score_threshold=0, backend=backend)[0].scores
    for threshold in [1, *everything[:8], *everything[8::9]]:
        (found,) = detector.detect(heads, None, options, score_threshold=threshold, backend=backend)
        np.testing.assert_array_equal(found.scores, everything[everything >= threshold])


@pytest.mark.filterwarnings("ignore::boxwright.BoxwrightWarning")
def test_ties_go_by_level_anchor_row_column_and_class(backend):
    heads = [np.zeros_like(head) for head in yolo_heads(1)]
    (found,) = Detector(**YOLO).detect(heads[::-1], nms="none", clip=False, multi_label=True, backend=backend)
    spec = YOLO | {"scale_x_y": [1, 1], "iou_aware": False, "iou_aware_factor": 0}
    assert found.boxes[::3].tolist() == [
        box for box, _, _ in reference_families.yolov3(spec, [head[0] for head in heads])
    ]
    assert found.class_ids.tolist() == [0, 1, 2] * 60


def test_the_best_class_is_the_highest_logit_even_when_scores_round_together(backend):
    heads = [np.full_like(head, -9) for head in yolo_heads(1)]
    heads[0][0, :8, 0, 0] = 0, 0, 0, 0, 9, 30, 50, 40
    assert Detector(**YOLO).detect(heads, backend=backend)[0].class_ids.tolist() == [1]


def test_infinite_logits_and_huge_sizes_give_finite_results(backend):
    heads = [np.full_like(head, -np.inf) for head in yolo_heads(1)]
    heads[0][0, :8, 0, 0] = 0, 0, np.inf, 100, np.inf, -np.inf, np.inf, 0
    (found,) = Detector(**YOLO).detect(heads, clip=False, return_class_scores=True, backend=backend)
    assert found.class_scores.tolist() == [[0, 1, 0.5]]
    np.testing.assert_allclose(found.boxes, np.array([[-15, -20, 15, 20]]) * math.exp(20), rtol=1e-6)


def test_infinite_logits_share_a_softmax(backend):
    codes, logits = np.zeros((1, 7, 4)), np.tile([np.inf, 0, 0], (1, 7, 1))
    logits[0, :3] = [0, np.inf, -np.inf], [np.inf, 0, np.inf], [-np.inf] * 3
    (found,) = Detector(**SSD).detect([codes, logits], return_class_scores=True, backend=backend)
    assert found.class_ids.tolist() == [1, 2, 1]
    np.testing.assert_allclose(found.class_scores, [[0, 1, 0], [0.5, 0, 0.5], [1 / 3] * 3])


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("position", [(0, 12, 3, 5), (1, 0, 2, 1), (1, 3, 2, 1), (1, 7, 2, 1)])
def test_a_yolo_nan_that_matters_is_refused_by_position(backend, position, channels_last):
    heads = yolo_heads()
    heads[1][1, 4, 2, 1] = 5
    heads[1][position] = np.nan
    if channels_last:
        heads, position = [np.moveaxis(head, 1, -1) for head in heads], (position[0], *position[2:], position[1])
    with pytest.raises(NotFiniteError) as caught:
        Detector(**YOLO).detect(heads[::-1], backend=backend)
    assert caught.value.field == "heads[0]"
    assert f"heads[0]{list(position)} is nan" in str(caught.value)


@pytest.mark.parametrize("factor", [0, 1])
@pytest.mark.parametrize("channel", [1, 13])
def test_an_iou_aware_nan_is_refused_whatever_its_weight(backend, channel, factor):
    heads = yolo_heads()
    heads[0][0, 13, 1, 1] = 5
    heads[0][0, channel, 1, 1] = np.nan
    with pytest.raises(NotFiniteError, match=rf"heads\[0\]\[0, {channel}, 1, 1\] is nan"):
        Detector(**YOLO | {"num_classes": 2}, iou_aware=True, iou_aware_factor=factor).detect(heads, backend=backend)


@pytest.mark.parametrize("activation", ["softmax", "sigmoid", "none"])
@pytest.mark.parametrize(("head", "column", "value"), [(0, 2, np.nan), (0, 0, np.inf), (1, 1, np.nan), (1, 2, np.nan)])
def test_an_ssd_value_that_is_not_finite_is_refused_by_position(backend, activation, head, column, value):
    heads = ssd_heads()
    heads[1][1, 5] = 0, 0.9, 0
    heads[head][1, 5, column] = value
    with pytest.raises(NotFiniteError, match=rf"heads\[{head}\]\[1, 5, {column}\] is {value}"):
        Detector(**SSD, score_activation=activation).detect(heads, backend=backend)


def test_a_nan_in_a_row_that_cannot_reach_the_threshold_is_harmless(backend):
    heads = yolo_heads()
    heads[0][:, 4] = -9
    wanted = Detector(**YOLO).detect(heads, backend=backend)
    heads[0][:, :4] = heads[0][:, 5:8] = np.nan
    assert_same_detections(Detector(**YOLO).detect(heads, backend=backend), wanted)


@pytest.mark.parametrize(("spec", "make"), [(YOLO, yolo_heads), (SSD, ssd_heads)])
def test_how_values_are_stored_does_not_matter(backend, spec, make):
    heads = [head.astype(np.float16) for head in make()]
    wanted = Detector(**spec).detect([head.astype(np.float32) for head in heads], backend=backend)
    for store in (np.asarray, np.asfortranarray, lambda head: head.astype(">f4"), lambda head: head.tolist()):
        assert_same_detections(Detector(**spec).detect([store(head) for head in heads], backend=backend), wanted)


def test_the_codes_come_first_when_there_are_four_classes(backend):
    scores = np.zeros((1, 7, 4))
    scores[0, 2, 3] = 9
    (found,) = Detector(**SSD | {"num_classes": 4}, labels=list("-abc")).detect(
        [np.zeros((1, 7, 4)), scores], score_threshold=0.5, backend=backend
    )
    assert found.labels == ("c",)
    np.testing.assert_allclose(found.boxes, [[40, 20, 60, 60]], rtol=1e-6)


@pytest.mark.parametrize(
    ("resize", "image", "wanted"),
    [
        ("stretch", {"height": 200, "width": 100}, [20, 40, 30, 120]),
        ("letterbox", {"height": 200, "width": 390}, [76, 40, 116, 120]),  # 195 wide, so 2 of padding
        ("letterbox", {"height": 200, "width": 5}, [-147.5, 40, -97.5, 120]),  # 2.5 rounds to 2
        ("letterbox_top_left", {"height": 200, "width": 390}, [80, 40, 120, 120]),
        ("letterbox", {"height": 200, "width": 390, "pad_left": 3}, [74, 40, 114, 120]),
        (
            "letterbox",
            {"height": 9, "width": 9, "scale_x": 2, "scale_y": 4, "pad_left": 0, "pad_top": -4},
            [20, 6, 30, 16],
        ),
    ],
)
def test_boxes_go_back_to_the_image(backend, resize, image, wanted):
    detector = Detector(**SSD | {"priors": [[0.2, 0.2, 0.3, 0.6]]}, resize=resize)
    (found,) = detector.detect([[[[0, 0, 0, 0]]], [[[0, 9, 0]]]], [image], clip=False, backend=backend)
    np.testing.assert_allclose(found.boxes, [wanted], rtol=1e-5)


def test_a_scale_so_small_that_a_box_overflows_is_refused(backend):
    images = [{"height": 9, "width": 9}, {"height": 9, "width": 9, "scale_x": 1e-37}]
    with pytest.raises(InputError) as caught:
        Detector(**YOLO).detect(yolo_heads(), images, backend=backend)
    assert caught.value.field == "images[1]"
