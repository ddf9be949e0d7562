"""Gaussian Soft-NMS on every back end, against the slow, obvious version and against OpenCV."""

import math
from dataclasses import fields
from functools import cache, partial

import numpy as np
import pytest

from boxwright import BadArgumentError, NotFiniteError, OverLimitError, ops
from boxwright.core.budget import Budget, Limits
from boxwright.core.validation import parse
from boxwright.operations import compute
from boxwright.postprocess import cuda as pipeline
from boxwright.postprocess.calls import Nms
from boxwright.specs.options import OptionKeywords, Options
from tests.support import reference
from tests.support.samples import pick, random_options

SQUARE = [0, 0, 10, 10]
ITS_HALF = [0, 0, 10, 5]
FAR_AWAY = [50, 50, 60, 60]
HALF_DECAY = math.exp(-0.25 / 0.5)


@pytest.fixture
def nms(backend):
    return partial(ops.nms, nms="soft", backend=backend)


def obvious(boxes, scores, options):
    return reference.select(list(zip(boxes.tolist(), scores.tolist(), scores.tolist(), strict=True)), options)


def assert_matches(found, wanted, truncated):
    assert list(zip(found.indices, found.class_ids, strict=True)) == [(row, class_id) for _, row, class_id in wanted]
    np.testing.assert_allclose(found.scores, [score for score, _, _ in wanted], rtol=1e-12)
    assert found.truncated is truncated


@pytest.mark.parametrize("seed", range(40))
def test_matches_the_obvious_version(nms, seed):
    """Scores tie often, and so do boxes, of which some are empty. The overlaps of different boxes never do."""
    random = np.random.default_rng(seed)
    count = pick(random, 1, 9, 70, 130)
    classes = pick(random, 1, 2, 4)
    corners = random.uniform(-10, pick(random, -8, 20, 80), (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(-1, pick(random, 3, 13), (count, 2))])
    boxes = boxes[random.integers(0, count, count)]
    scores = random.integers(0, 17, (count, classes)) / 16
    options = random_options(random, classes) | {"nms": "soft", "soft_sigma": pick(random, 0.3, 0.5, 4)}

    (found,) = nms(boxes[None], scores[None], options)

    assert_matches(found, *obvious(boxes, scores, options))
    np.testing.assert_array_equal(found.class_scores, scores[found.indices])


@cache
def large_case():
    """More kept boxes than the native index holds without cells, and than a GPU's block has threads."""
    random = np.random.default_rng(0)
    corners = random.uniform(0, 300, (700, 2))
    boxes = np.hstack([corners, corners + random.uniform(5, 30, (700, 2))])
    scores = random.uniform(0.2, 1, (700, 1))
    options = vars(Options(nms="soft", score_threshold=0.1, max_detections=600))
    return boxes, scores, options, obvious(boxes, scores, options)


def test_many_boxes_in_a_batch_that_overflows_the_first_buffers(nms, monkeypatch):
    monkeypatch.setattr(pipeline, "DETECTION_CAPACITY", 3)
    boxes, scores, options, wanted = large_case()
    nothing, found = nms(np.stack([boxes, boxes]), np.stack([scores * 0, scores]), options)
    assert len(nothing) == 0
    assert_matches(found, *wanted)
    assert found.truncated


def test_matches_opencv(nms):
    cv2 = pytest.importorskip("cv2")
    random = np.random.default_rng(0)
    rectangles = np.hstack([random.integers(0, 100, (200, 2)), random.integers(10, 40, (200, 2))])
    scores = random.uniform(0.3, 1, 200).astype(np.float32)
    wanted_scores, wanted_rows = cv2.dnn.softNMSBoxes(rectangles.tolist(), scores.tolist(), 0.25, 0, sigma=0.5)
    boxes = np.hstack([rectangles[:, :2], rectangles[:, :2] + rectangles[:, 2:]]).astype(np.float32)
    (found,) = nms(boxes[None], scores[None, :, None])
    assert found.indices.tolist() == wanted_rows.tolist()
    np.testing.assert_allclose(found.scores, wanted_scores, rtol=1e-5)


def test_decay_reorders_before_the_cap(nms):
    call = partial(nms, [[SQUARE, ITS_HALF, FAR_AWAY]], [[[1], [0.75], [0.5]]])
    (found,) = call()
    assert (found.indices.tolist(), found.truncated) == ([0, 2, 1], False)
    np.testing.assert_allclose(found.scores, [1, 0.5, 0.75 * HALF_DECAY], rtol=1e-6)
    (found,) = call(max_detections=2)
    assert (found.indices.tolist(), found.truncated) == ([0, 2], True)
    (found,) = call(max_detections=2, score_threshold=0.5)
    assert (found.indices.tolist(), found.truncated) == ([0, 2], False)


@pytest.mark.parametrize(("sigma", "second_score"), [(1e-300, 0), (1e-40, 0), (2e9, 0.75)])
def test_the_ends_of_sigmas_range(nms, sigma, second_score):
    (found,) = nms([[SQUARE, ITS_HALF, FAR_AWAY]], [[[1], [0.75], [0.875]]], soft_sigma=sigma, score_threshold=0)
    assert found.scores.tolist() == [1, 0.875, second_score]


@pytest.mark.parametrize("sigma", [0, -1, math.nan, math.inf, "wide"])
def test_sigma_must_be_above_zero(sigma):
    with pytest.raises(BadArgumentError) as caught:
        ops.nms([[SQUARE]], [[[1]]], nms="soft", soft_sigma=sigma)
    assert caught.value.field == "options.soft_sigma"


def test_a_huge_box_is_rejected_however_low_it_ranks(nms):
    with pytest.raises(NotFiniteError, match=r"boxes\[0, 3, 2\]"):
        nms([[SQUARE, ITS_HALF, FAR_AWAY, [0, 0, 1e30, 1]]], [[[0.9], [0.8], [0.7], [0.6]]], max_detections=1)


def test_nothing_to_decay(nms):
    for boxes, scores in (([[SQUARE]], [[[0.1]]]), ([[]], [[]])):
        assert nms(boxes, scores)[0].boxes.shape == (0, 4)


def test_it_keeps_to_the_budget(backend, monkeypatch):
    monkeypatch.setattr(pipeline, "DETECTION_CAPACITY", 3)  # A GPU is charged only for a second pass.
    options = {"nms": "soft", "score_threshold": 0}
    call = parse(Nms, {"boxes": [[SQUARE] * 300], "scores": np.ones((1, 300, 1)), "options": options})
    with pytest.raises(OverLimitError, match="max_nms_pairs"):
        compute(call, backend, Budget(Limits(max_nms_pairs=100)))
    assert len(compute(call, backend, Budget(Limits(max_nms_pairs=300**2))).results[0]) == 300


def test_the_keywords_are_the_fields_of_options():
    assert list(OptionKeywords.__annotations__) == [field.name for field in fields(Options)]
