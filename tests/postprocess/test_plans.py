"""A call is planned once, and no answer or refusal depends on what was planned before."""

import copy
import gc
import pickle
import sys
import weakref

import numpy as np
import pytest

from boxwright import BadArgumentError, Detector, Quantized, ops
from boxwright.postprocess import plan
from boxwright.specs.options import MAX_CACHED_OPTIONS
from tests.support.samples import YOLO, assert_same_detections, yolo_heads


@pytest.mark.native
def test_a_warm_detect_is_a_few_python_calls():
    detector, calls = Detector(preset="yolov8"), []
    output = np.zeros((1, 84, 8400), "f4")
    output[0, :4], output[0, 4, :9] = 100, 0.9
    detector.detect([output], score_threshold=0.5)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        (found,) = detector.detect([output], score_threshold=0.5)
    finally:
        sys.setprofile(None)
    assert found.labels == ("person",)
    assert len(calls) <= 21, calls


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("classes", (0,), (False,)),
        ("classes", [1], [True]),
        ("class_thresholds", {0: 0.5}, {False: 0.5}),
        ("class_thresholds", {0: 1}, {0: True}),
        ("multi_label", True, 1),
        ("max_detections", 1, True),
        ("score_threshold", 0, False),
    ],
)
def test_an_option_that_only_equals_a_cached_one_is_still_refused(name, good, bad):
    detector, heads = Detector(**YOLO), yolo_heads()
    boxes, scores = np.zeros((1, 2, 4), "f4"), np.ones((1, 2, 3), "f4")
    for call in (lambda options: detector.detect(heads, **options), lambda options: ops.nms(boxes, scores, options)):
        for _ in range(2):
            with pytest.raises(BadArgumentError, match=f"options.{name}"):
                call({name: bad})
            call({name: good})


def test_options_that_are_changed_in_place_are_read_again(backend):
    detector, heads, options = Detector(**YOLO), yolo_heads(), {"classes": [0]}
    for class_id in (0, 2, 0):
        options["classes"][0] = class_id
        assert set(detector.detect(heads, None, options, backend=backend)[0].class_ids.tolist()) == {class_id}


def test_one_detector_follows_each_calls_dtype_scale_strides_and_batch(backend):
    detector, heads = Detector(**YOLO), yolo_heads(3)
    integers = [np.rint(head * 16).astype("i1") for head in heads]
    for _ in range(2):
        for given in (
            heads,
            [head[:1] for head in heads],
            [np.asfortranarray(head) for head in heads],
            [head.astype("f8") for head in heads],
            [head.transpose(0, 2, 3, 1) for head in reversed(heads)],
            [Quantized(one, 1 / 16) for one in integers],
            [Quantized(one, 1 / 8) for one in integers],
            [Quantized(one, 1 / 8, 3) for one in integers],
        ):
            wanted = Detector(**YOLO).detect(given, backend=backend)
            assert_same_detections(detector.detect(given, backend=backend), wanted)


def test_a_new_threshold_does_not_match_the_heads_again(backend, monkeypatch):
    detector, heads = Detector(**YOLO), yolo_heads()
    every = detector.detect(heads, score_threshold=0, nms="none", backend=backend)[0].scores
    monkeypatch.setattr(plan, "match_shapes", None)
    for threshold in (0.1, 0.3, 0.5):
        found = detector.detect(heads, score_threshold=threshold, nms="none", backend=backend)[0]
        assert found.scores.tolist() == every[every >= threshold].tolist()


def test_plans_are_few_and_go_with_their_detector(cpu):
    detector, heads = Detector(**YOLO), yolo_heads()
    for threshold in np.linspace(0, 1, 3 * MAX_CACHED_OPTIONS).tolist():
        detector.detect(heads, score_threshold=threshold, backend=cpu)
        assert 0 < len(detector.spec.plans) <= MAX_CACHED_OPTIONS
    layout = weakref.ref(detector.spec.head_layout)
    del detector
    gc.collect()
    assert layout() is None


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_detector_that_has_been_used_can_be_copied(backend, duplicate):
    detector, options = Detector(**YOLO), {"class_thresholds": {1: 0.5}}
    wanted = detector.detect(yolo_heads(), None, options, backend=backend)
    twin = duplicate(detector)
    del detector
    assert_same_detections(twin.detect(yolo_heads(), None, options, backend=backend), wanted)
