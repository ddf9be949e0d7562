from functools import partial

import numpy as np
import pytest

from boxwright import NotFiniteError, OverLimitError, ops
from tests.recorded import from_paddle
from tests.support import reference
from tests.support.samples import pick, random_options

SQUARE = [0, 0, 10, 10]
ITS_HALF = [0, 0, 10, 5]


@pytest.fixture
def nms(backend):
    return partial(ops.nms, nms="matrix", backend=backend)


@pytest.mark.parametrize(("arguments", "wanted"), from_paddle("matrix_nms"))
def test_matches_paddle(nms, arguments, wanted):
    (found,) = nms(**arguments)
    assert found.indices.tolist() == wanted["indices"].tolist()
    assert found.class_ids.tolist() == wanted["class_ids"].tolist()
    np.testing.assert_allclose(found.scores, wanted["scores"], rtol=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_matches_the_obvious_version(nms, seed):
    """Whole coordinates make identical boxes, empty ones and ties common. In float64 the steps are the same."""
    random = np.random.default_rng(seed)
    count = pick(random, 1, 9, 70, 130)
    classes = pick(random, 1, 2, 4)
    corner = random.integers(-10, pick(random, -8, 20, 80), (count, 2))
    boxes = np.hstack([corner, corner + random.integers(-1, pick(random, 3, 13), (count, 2))]).astype(float)
    scores = random.integers(0, 17, (count, classes)) / 16
    options = random_options(random, classes) | {"nms": "matrix"}

    (found,) = nms(boxes[None], scores[None], options)

    wanted, truncated = reference.select(list(zip(boxes.tolist(), *[scores.tolist()] * 2, strict=True)), options)
    assert list(zip(found.scores, found.indices, found.class_ids, strict=True)) == wanted
    assert found.truncated is truncated
    np.testing.assert_array_equal(found.class_scores, scores[found.indices])


def test_decay_reorders_before_the_cap(nms):
    (found,) = nms([[SQUARE, ITS_HALF, [50, 50, 60, 60]]], [[[1], [0.75], [0.5]]], max_detections=2)
    assert (found.indices.tolist(), found.truncated) == ([0, 2], True)
    (found,) = nms([[SQUARE, ITS_HALF]], [[[1], [0.75]]], score_threshold=0.375)
    assert found.scores.tolist() == [1, 0.375]


def test_a_copy_of_a_better_box_decays_nothing_further(nms):
    (found,) = nms([[SQUARE, SQUARE, ITS_HALF]], [[[1], [0.875], [0.75]]], score_threshold=0)
    assert (found.indices.tolist(), found.scores.tolist()) == ([0, 2, 1], [1, 0.375, 0])


def test_a_class_may_have_4096_candidates_and_no_more(nms):
    boxes = (np.array(SQUARE) + 20 * np.arange(4097)[:, None])[None]
    scores = np.zeros((1, 4097, 3), np.float32)
    scores[0, 1:, 1] = 0.5
    scores[0, 0, 0] = 0.5
    assert len(nms(boxes, scores, max_detections=5000)[0]) == 4097
    with pytest.raises(OverLimitError, match="An image has more than 4096 candidates"):
        nms(boxes, scores, class_agnostic=True)
    scores[0, 0, 1] = 0.75
    with pytest.raises(OverLimitError, match="Class 1 has more than 4096 candidates") as caught:
        nms(boxes, scores)
    assert caught.value.field == "options.nms"


def test_a_huge_box_is_refused_however_low_it_ranks(nms):
    boxes = [[[20 * index, 0, 20 * index + 10, 10] for index in range(3)] + [[0, 0, 1e30, 1]]]
    with pytest.raises(NotFiniteError, match=r"boxes\[0, 3, 2\]"):
        nms(boxes, [[[0.9], [0.8], [0.7], [0.6]]], max_detections=1)


def test_nothing_to_decay(nms):
    for boxes, scores in (([[SQUARE]], [[[0.1]]]), ([[]], [[]])):
        assert nms(boxes, scores)[0].boxes.shape == (0, 4)
