"""Bad specs, options and heads: each refusal has the right type, names the field, and gives the cause."""

import subprocess
import sys

import numpy as np
import pytest

from boxwright import BadArgumentError, BadShapeError, Detector, InputError, NotFiniteError, ops
from tests.support.samples import SSD, YOLO, assert_same_detections, ssd_heads, yolo_heads


@pytest.mark.parametrize(
    ("spec", "field", "words"),
    [
        (YOLO | {"family": "rcnn"}, "family", "or 'table' or 'grid', not 'rcnn'"),
        ({name: YOLO[name] for name in YOLO if name != "anchors"}, "anchors", "anchors is required"),
        (YOLO | {"stride": [8]}, "stride", "Did you mean 'strides'?"),
        (YOLO | {"priors": []}, "priors", "not a known field"),
        (YOLO | {"input_size": [64, 96]}, "input_size", "must be an object with height and width, not a list of 2"),
        (YOLO | {"input_size": {"height": 0, "width": 9}}, "input_size.height", "at least 1"),
        (YOLO | {"num_classes": 2.5}, "num_classes", "whole number"),
        (YOLO | {"num_classes": True}, "num_classes", "a number, not True"),
        (YOLO | {"strides": []}, "strides", "1 to 16 levels"),
        (YOLO | {"strides": [8]}, "anchors", "anchors has 2 levels, but strides has 1"),
        (YOLO | {"anchors": [[30, 40], [8, 12]]}, "anchors[0][0]", "a list of 2, not 30"),
        (YOLO | {"anchors": [[], [[1, 1]]]}, "anchors", "at least one pair"),
        (YOLO | {"scale_x_y": [1.1]}, "scale_x_y", "has 1 levels"),
        (YOLO | {"labels": ["a"]}, "labels", "1 names, but num_classes is 3"),
        (YOLO | {"labels": "abc"}, "labels", "must be a list"),
        (YOLO | {"labels": ["a", "b", "\ud800"]}, "labels[2]", "must be text"),
        (YOLO | {"quantization": [{"scale": 1}]}, "quantization", "a list of 2 (stride 32 and stride 16), not of 1"),
        (YOLO | {"quantization": [{"scale": 1}, {"scale": -1}]}, "quantization[1].scale", "above 0"),
        (YOLO | {"family": "yolov5", "scale_x_y": 2}, "scale_x_y", "not a known field"),
        ({"preset": "yolov8", "reg_max": 0}, "reg_max", "at least 1"),
        ({"preset": "yolox", "strides": []}, "strides", "1 to 16 levels"),
        ({"preset": "yolov8", "family": "end_to_end", "num_classes": 10**9}, "num_classes", "at most 65536"),
        (SSD | {"priors": np.zeros((7, 5))}, "priors", "[7, 5], but it must be [P, 4]"),
        (SSD | {"priors": []}, "priors", "at least one"),
        (SSD | {"priors": [[0, 0, np.nan, 1]]}, "priors", "priors[0, 2] is nan"),
        (SSD | {"priors": [[0, 0, 1, 1], [0.5, 0.5, 0.1, 0.1]]}, "priors", "priors[1] has a negative size"),
        (SSD | {"background_class": 3}, "background_class", "num_classes is 3"),
        (SSD | {"num_classes": 1}, "background_class", "set it to null"),
    ],
)
def test_bad_specs(spec, field, words):
    with pytest.raises(InputError) as caught:
        Detector(**spec)
    assert caught.value.field == field
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("options", "field", "words"),
    [
        ({"score_threshold": 25}, "score_threshold", "at most 1, not 25"),
        ({"score_threshold": float("nan")}, "score_threshold", "not nan"),
        ({"score_threshold": "0.5"}, "score_threshold", "a number, not '0.5'"),
        ({"score_treshold": 0.5}, "score_treshold", "Did you mean 'score_threshold'?"),
        ({"max_detections": 0}, "max_detections", "at least 1"),
        ({"clip": "false"}, "clip", "true or false"),
        ({"nms": "cluster"}, "nms", "not 'cluster'"),
        ({"classes": [3]}, "classes", "the class ids are 0 to 2"),
        ({"classes": [-1]}, "classes[0]", "at least 0"),
        ({"class_thresholds": {"person": 0.5}}, "class_thresholds", "but there are no labels"),
        ({"class_thresholds": {"1": 2}}, "class_thresholds[1]", "at most 1"),
    ],
)
def test_bad_options(options, field, words):
    with pytest.raises(BadArgumentError) as caught:
        Detector(**YOLO).detect(yolo_heads(), **options)
    assert caught.value.field == f"options.{field}"
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("spec", "heads", "field", "words"),
    [
        (YOLO | {"num_classes": 80}, yolo_heads(), "heads[0]", ["[2, 16, 2, 3]", "[N, 170, 2, 3]", "num_classes"]),
        (YOLO | {"input_size": {"height": 96, "width": 64}}, yolo_heads(), "heads[0]", ["input_size", "[N, 16, 3, 2]"]),
        (YOLO | {"layout": "channels_last"}, yolo_heads(), "heads[0]", ["[N, 2, 3, 16]", "layout 'channels_last'"]),
        (YOLO, yolo_heads()[:1], "heads", ["list of 2 (stride 32 and stride 16), not of 1"]),
        (YOLO, yolo_heads()[:1] * 2, "heads[1]", ["[N, 16, 4, 6] for stride 16"]),
        (YOLO, [head[:, 0] for head in yolo_heads()], "heads[0]", ["[2, 2, 3]", "[N, 16, 2, 3]"]),
        (YOLO, [yolo_heads(2)[0], yolo_heads(1)[1]], "heads[1]", ["[1, 16, 4, 6]", "[2, 16, 4, 6]", "one batch"]),
        (SSD | {"num_classes": 9}, ssd_heads(), "heads[1]", ["[2, 7, 3]", "priors and num_classes imply [N, 7, 9]"]),
    ],
)
def test_heads_of_the_wrong_shape(spec, heads, field, words):
    with pytest.raises(BadShapeError) as caught:
        Detector(**spec).detect(heads)
    assert caught.value.field == field
    assert [word for word in words if word not in str(caught.value)] == []


def test_a_shape_that_fits_both_layouts_needs_the_layout():
    spec, scores = SSD | {"num_classes": 7}, np.zeros((1, 7, 7))
    scores[0, 2, 5] = 9
    with pytest.raises(BadShapeError, match="fits both layouts"):
        Detector(**spec).detect([np.zeros((1, 7, 4)), scores])
    assert Detector(**spec, layout="channels_last").detect([np.zeros((1, 7, 4)), scores])[0].class_ids == [5]
    assert Detector(**spec, layout="channels_first").detect([np.zeros((1, 4, 7)), scores])[0].class_ids == [2]


def test_remembered_options_are_told_apart_by_type():
    Detector(**YOLO).detect(yolo_heads(), clip=True)
    with pytest.raises(BadArgumentError, match="true or false, not 1"):
        Detector(**YOLO).detect(yolo_heads(), clip=1)


def test_bad_images():
    size = {"height": 5, "width": 5}
    with pytest.raises(BadShapeError, match="images has 1 sizes, but heads has a batch of 2"):
        Detector(**YOLO).detect(yolo_heads(), [size])
    with pytest.raises(NotFiniteError, match=r"images\[1\] has so small a scale"):
        Detector(**YOLO).detect(yolo_heads(), [size, size | {"scale_x": 1e-300}])


def test_numpy_values_are_as_good_as_pythons():
    spec = YOLO | {"num_classes": np.int64(3), "strides": np.array([32, 16]), "anchors": np.array(YOLO["anchors"])}
    got = Detector(**spec).detect(yolo_heads(), classes=np.arange(2), clip=np.False_, score_threshold=np.float32(0.25))
    assert_same_detections(got, Detector(**YOLO).detect(yolo_heads(), classes=[0, 1], clip=False))


def test_importing_the_library_imports_only_numpy():
    code = (
        "import sys, numpy; before = set(sys.modules); import boxwright;"
        "print({name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {'numpy'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "{'boxwright'}"


@pytest.mark.parametrize("batch", [1, 2, 16])
@pytest.mark.parametrize("layout", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_a_lone_array_is_one_head(batch, layout):
    detector = Detector(**YOLO | {"strides": [32], "anchors": YOLO["anchors"][:1]})
    head = yolo_heads(batch)[0].transpose(layout)
    assert_same_detections(detector.detect(head), detector.detect([head]))
    assert len(detector.evaluate(head, truth=[{"boxes": [], "class_ids": []}] * batch)) == batch
    assert ops.inspect(head) == ops.inspect([head])
