"""What other tools hand to Boxwright, and what they take from it."""

import json
from collections import OrderedDict

import numpy as np
import pytest

from boxwright import COCO_CATEGORY_IDS, BadArgumentError, BadShapeError, Detections, Detector, Quantized
from tests.support.samples import SSD, YOLO, assert_same_detections, ssd_heads, yolo_heads

FOUND = Detections(
    np.array([[10, 30, 50, 70], [60, 40, 90, 75]], "f4"),
    np.array([0.75, 0.5], "f4"),
    np.array([11, 0]),
    False,
    ("a", "b"),
)
NOTHING = Detections(np.zeros((0, 4), "f4"), np.zeros(0, "f4"), np.zeros(0, int), False, ())


def exposing(array, *names):
    """Something that is no array, but has those of an array's attributes."""

    def passed_on(name):
        attribute = getattr(array, name)
        if callable(attribute):
            return lambda _, *arguments, **keywords: attribute(*arguments, **keywords)
        return property(lambda _: getattr(array, name))

    return type("Foreign", (), {name: passed_on(name) for name in names})()


@pytest.mark.parametrize("names", [["__array__"], ["__array_interface__"], ["__dlpack__", "__dlpack_device__"]])
def test_anything_array_like(names):
    heads = yolo_heads()
    detector = Detector(**YOLO)
    assert_same_detections(detector.detect([exposing(head, *names) for head in heads]), detector.detect(heads))


def test_outputs_by_name_or_alone(tmp_path):
    heads = ssd_heads()
    detector = Detector(**SSD)
    np.savez(tmp_path / "heads.npz", *heads)
    with np.load(tmp_path / "heads.npz") as saved:
        for named in (saved, OrderedDict(scores=heads[1], boxes=heads[0])):
            assert_same_detections(detector.detect(named), detector.detect(heads))
    output = np.array([[[80, 96, 112, 128, 4, 5, 6], [320, 400, 80, 96, 11, 12, 13]]])
    detector = Detector(preset="yolov8", num_classes=3)
    real = np.float32(output / 16)
    for alone in (real, exposing(real, "__array__"), Quantized(output, 1 / 16)):
        assert_same_detections(detector.detect(alone), detector.detect([real]))


def test_heads_of_one_shape_may_be_stacked():
    detector = Detector(**SSD | {"num_classes": 4})
    heads = [ssd_heads(seed=seed)[0] for seed in (0, 1)]
    assert_same_detections(detector.detect(np.stack(heads)), detector.detect(heads))


def test_pytorchs_tensors():
    torch = pytest.importorskip("torch")
    detector = Detector(**YOLO)
    heads = [
        torch.tensor(head, requires_grad=True).contiguous(memory_format=torch.channels_last) for head in yolo_heads()
    ]
    assert_same_detections(detector.detect(heads), detector.detect(yolo_heads()))
    narrow = [head.bfloat16() for head in heads]
    assert_same_detections(detector.detect(narrow), detector.detect([head.float() for head in narrow]))
    with pytest.raises(BadArgumentError, match=r"heads\[0\] cannot be read as a NumPy array: .*Float8"):
        detector.detect([head.to(torch.float8_e5m2) for head in heads])


def test_to_supervision():
    supervision = pytest.importorskip("supervision")
    theirs = FOUND.to_supervision()
    assert (theirs.area.tolist(), theirs.class_id.tolist(), theirs.confidence.tolist()) == (
        [1600, 1050],
        [11, 0],
        [0.75, 0.5],
    )
    assert theirs[theirs.confidence < 0.6]["class_name"].tolist() == ["b"]
    assert supervision.BoxAnnotator().annotate(np.zeros((99, 99, 3), np.uint8), theirs)[50, 10].any()
    assert not np.shares_memory(theirs.xyxy, FOUND.boxes)
    assert len(supervision.Detections.merge([NOTHING.to_supervision(), theirs])) == 2


def test_to_coco():
    assert json.loads(json.dumps(FOUND.to_coco(np.int64(139), COCO_CATEGORY_IDS))) == [
        {"image_id": 139, "category_id": 13, "bbox": [10, 30, 40, 40], "score": 0.75},
        {"image_id": 139, "category_id": 1, "bbox": [60, 40, 30, 35], "score": 0.5},
    ]
    assert [(record["image_id"], record["category_id"]) for record in FOUND.to_coco("a.jpg")] == [
        ("a.jpg", 11),
        ("a.jpg", 0),
    ]
    assert NOTHING.to_coco(1, []) == []
    with pytest.raises(BadArgumentError, match="has 2 ids, but a box has class 11"):
        FOUND.to_coco(1, [1, 2])


def test_draw_gives_a_copy_of_the_kind_that_it_was_given():
    pillow = pytest.importorskip("PIL.Image")
    blank = np.zeros((80, 100, 3), np.uint8)
    drawn = FOUND.draw(blank)
    assert np.flatnonzero(drawn[60].any(axis=1)).tolist() == [10, 11, 49, 50, 60, 61, 89, 90]
    assert not blank.any()
    np.testing.assert_array_equal(FOUND.draw(blank[..., 0]), drawn, strict=True)
    assert FOUND.draw(pillow.fromarray(blank)).tobytes() == drawn.tobytes()
    assert not NOTHING.draw(blank).any()


def test_draw_takes_boxes_that_were_not_clipped():
    pytest.importorskip("PIL")
    wild = Detections(np.array([[50, 60, -1e18, 1e18]]), np.ones(1), np.zeros(1, int), False)
    assert wild.draw(np.zeros((80, 100, 3), np.uint8))[70, [0, 25, 50]].any(axis=1).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("image", "font", "kind", "words"),
    [
        (7, None, BadArgumentError, "a path, a Pillow image or an array of uint8"),
        (np.zeros((9, 9, 3)), None, BadArgumentError, "array of uint8"),
        (np.zeros((3, 9, 9), np.uint8), None, BadShapeError, r"\[3, 9, 9\], but it must be \[H, W, 3\]"),
        (np.zeros((9, 9), np.uint8), "no-such.ttf", BadArgumentError, "'no-such.ttf' cannot be loaded"),
    ],
)
def test_what_cannot_be_drawn(image, font, kind, words):
    pytest.importorskip("PIL")
    with pytest.raises(kind, match=words):
        FOUND.draw(image, font=font)
