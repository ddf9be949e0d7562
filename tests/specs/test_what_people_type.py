"""Labels, class names, pictures in `images`, and a spec's own options."""

import pickle

import numpy as np
import pytest

from boxwright import BadArgumentError, Detector, ops
from boxwright.core.validation import as_mapping

Image = pytest.importorskip("PIL.Image")  # a machine that checks a GPU need not have it

SPEC = {"family": "yolov8_decoded", "input_size": {"height": 64, "width": 64}, "labels": ["cat", "dog", "0"]}
ROWS = np.float32(
    [[[30, 30, 20, 20, 0.9, 0, 0], [31, 30, 20, 20, 0.8, 0, 0], [9, 9, 9, 9, 0, 0.5, 0], [50, 50, 9, 9, 0, 0, 0.4]]]
)


def find(spec=SPEC, **options):
    return Detector(**spec).detect([ROWS], **options)[0].labels


@pytest.mark.parametrize(
    "labels", [["cat", "dog"], {1: "dog", 0: "cat"}, {"0": "cat", "1": "dog"}, np.array(["cat", "dog"])]
)
@pytest.mark.parametrize("spec", [SPEC, {"preset": "yolov8"}, {"preset": "detr"}])
def test_labels_give_the_number_of_classes(spec, labels):
    spec = Detector(**spec | {"labels": labels}).spec
    assert (spec.labels, spec.num_classes) == (("cat", "dog"), 2)


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({0: "a", 2: "b"}, "none for class 1"),
        ({"cat": 0}, "keyed by id"),
        ([], "num_classes is required"),
        ("ab", "a list"),
    ],
)
def test_bad_labels(labels, words):
    with pytest.raises(BadArgumentError, match=words):
        Detector(**SPEC | {"labels": labels})


def test_classes_go_by_name_or_by_id():
    assert find(classes=["dog", 0]) == ("cat", "dog")
    assert (find(classes=["0"]), find(classes=["1"])) == (("0",), ("dog",))
    assert find(class_thresholds={"1": 0.6, "id:0": 0.95}) == ("0",), "digits that are no label are an id"
    assert find(SPEC | {"labels": ["cat", "pet", "pet"]}, classes=["pet"]) == ("pet", "pet")


def test_a_name_that_is_no_label():
    with pytest.raises(BadArgumentError, match=r"options.classes has 'dgo', which is not a label. Did you mean 'dog'"):
        find(classes=["dgo"])
    with pytest.raises(BadArgumentError, match="which is not a label"):
        Detector(**SPEC, options={"class_thresholds": {"cow": 0.5}})
    with pytest.raises(BadArgumentError, match="there are no labels"):
        ops.nms(ROWS[..., :4], ROWS[..., 4:], classes=["cat"])


def test_a_call_overrides_a_specs_options_one_by_one_even_with_the_usual_value():
    spec = SPEC | {"options": {"nms": "none", "score_threshold": 0.45}}
    assert find(spec) == ("cat", "cat", "dog")
    assert find(spec, nms="greedy") == ("cat", "dog")
    assert find(spec, score_threshold=0.25) == ("cat", "cat", "dog", "0")
    assert find(spec | {"options": {"classes": ["dog"]}}, classes=None) == ("cat", "dog", "0")


def test_a_spec_overrides_its_presets_options_one_by_one_and_keeps_just_those():
    detector = Detector(preset="rtdetr", options={"multi_label": False, "max_detections": 9})
    wanted = {"nms": "none", "multi_label": False, "max_detections": 9}
    assert as_mapping(pickle.loads(pickle.dumps(detector)).spec)["options"] == wanted


@pytest.mark.parametrize(
    "picture",
    [Image.new("P", (200, 100)), *(np.zeros(shape, "u1") for shape in ((100, 200, 3), (3, 100, 200), (100, 200)))],
)
def test_a_picture_stands_for_its_size(picture):
    detector, truth = Detector(**SPEC), [{"boxes": [], "class_ids": []}]
    wanted = detector.detect([ROWS], [{"height": 100, "width": 200}])[0].boxes.tolist()
    assert detector.detect([ROWS], [picture])[0].boxes.tolist() == wanted
    assert detector.evaluate([ROWS], (picture,), truth=truth, return_loss=False)[0].boxes.tolist() == wanted
    assert detector.detect([ROWS.repeat(2, 0)], [{"height": 9, "width": 9}, picture])[1].boxes.tolist() == wanted


@pytest.mark.parametrize("images", [Image.new("L", (200, 100)), np.zeros((100, 200, 3)), np.zeros((1, 100, 200, 3))])
def test_so_does_one_picture_alone_or_a_batch_of_them(images):
    assert Detector(**SPEC).detect([ROWS], images)[0].boxes[0].tolist() == [62.5, 12.5, 125, 75]


@pytest.mark.parametrize("images", [[(100, 200)], np.array([[100, 200]]), [np.zeros((9, 9, 9))], ["photo.jpg"]])
def test_anything_else_is_refused(images):
    with pytest.raises(BadArgumentError, match=r"images\[0\] must be an object with height and width"):
        Detector(**SPEC).detect([ROWS], images)
