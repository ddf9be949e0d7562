from functools import cache, partial

import numpy as np
import pytest

from benchmarks.measure import peak_megabytes
from boxwright import BadArgumentError, BadShapeError, NotFiniteError, ops
from tests.recorded import from_paddle
from tests.support import reference
from tests.support.samples import pick, random_options

SQUARE = [0, 0, 10, 10]


@pytest.fixture
def nms(backend):
    return partial(ops.nms, backend=backend)


@pytest.fixture(params=[0, 300], ids=["few", "swept"])
def kept(request, nms):
    """The rows that `nms` keeps of one class's boxes, alone or above a crowd of weak ones far away."""

    def run(boxes, scores, **options):
        crowd = [[-1000 - 20 * index, -1000, -990 - 20 * index, -990] for index in range(request.param)]
        scores = [[score] for score in [*scores, *[0.26] * len(crowd)]]
        (found,) = nms([[*boxes, *crowd]], [scores], **options)
        return [row for row in found.indices.tolist() if row < len(boxes)]

    return run


@pytest.mark.parametrize(("arguments", "wanted"), from_paddle("nms"))
def test_matches_paddle(nms, arguments, wanted):
    (found,) = nms(**arguments)
    assert found.indices.tolist() == wanted["indices"].tolist()
    assert found.class_ids.tolist() == wanted["class_ids"].tolist()


@cache
def obvious_case(seed):
    """Whole coordinates and a few distinct scores make ties, and IoUs exactly on the threshold, common."""
    random = np.random.default_rng(seed)
    count = pick(random, 1, 9, 70, 161, 400)
    classes = pick(random, 1, 2, 4)
    dtype = pick(random, "f2", "f4", "f8")
    corner = random.integers(-10, pick(random, 0, 20, 80), (count, 2))
    boxes = np.hstack([corner, corner + random.integers(-1, 13, (count, 2))]).astype(dtype)
    scores = (random.integers(0, 17, (count, classes)) / 16).astype(dtype)
    options = random_options(random, classes)
    rows = list(zip(boxes.tolist(), *[scores.tolist()] * 2, strict=True))
    return boxes, scores, options, *reference.select(rows, options)


@pytest.mark.parametrize("seed", range(120))
def test_matches_the_obvious_version(nms, seed):
    boxes, scores, options, wanted, truncated = obvious_case(seed)
    (found,) = nms(boxes[None], scores[None], options)
    assert list(zip(found.scores, found.indices, found.class_ids, strict=True)) == wanted
    assert found.truncated is truncated
    np.testing.assert_array_equal(found.boxes, boxes[found.indices])
    np.testing.assert_array_equal(found.class_scores, scores[found.indices])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_order_holds_across_many_blocks(nms, dtype):
    """12,000 boxes on 500 spots: the best on each spot wins, wherever it lies in the ranking."""
    random = np.random.default_rng(0)
    spots = random.integers(0, 500, 12_000)
    scores = ((spots + random.integers(0, 20, len(spots))) / 1024).astype(dtype)
    boxes = (SQUARE + 20 * np.column_stack([spots % 25, spots // 25] * 2)).astype(dtype)
    (found,) = nms(boxes[None], scores[None, :, None], score_threshold=0, max_detections=1000)
    best = {}
    for row in sorted(range(len(spots)), key=lambda row: -scores[row]):
        best.setdefault(spots[row], row)
    assert found.indices.tolist() == list(best.values())


def test_an_iou_on_the_threshold_survives_and_one_just_over_does_not(kept):
    assert kept([SQUARE, [5, 0, 10, 10]], [0.9, 0.8], iou_threshold=0.5) == [0, 1]
    assert kept([SQUARE, [4.999, 0, 10, 10]], [0.9, 0.8], iou_threshold=0.5) == [0]
    assert kept([SQUARE, [0, 4.999, 10, 10]], [0.8, 0.9], iou_threshold=0.5) == [1]


def test_a_suppressed_box_suppresses_nothing(kept):
    chain = [[3 * index, 0, 3 * index + 10, 10] for index in range(40)]
    assert kept(chain, np.linspace(0.9, 0.5, 40)) == list(range(0, 40, 2))


def test_boxes_with_no_area_overlap_nothing(kept):
    assert kept([SQUARE, [5, 5, 5, 5], [5, 5, 5, 5], [9, 9, 1, 1]], [0.9] * 4, iou_threshold=0) == [0, 1, 2, 3]


def test_far_and_huge_boxes(kept):
    assert kept([[1e12, 0, 2e12, 9], [1.1e12, 0, 2e12, 9], [3e12, 0, 4e12, 9]], [0.9, 0.8, 0.7]) == [0, 2]


def test_a_score_on_its_threshold_is_kept_whatever_the_boxes_type(nms):
    assert len(nms(np.array([[SQUARE]], np.float64), [[[0.45]]], score_threshold=0.45)[0]) == 1


def test_minus_zero_ties_with_zero(nms):
    scores = np.array([0.0, -0.0] * 200, np.float32)[None, :, None]
    (found,) = nms(np.zeros((1, 400, 4)), scores, score_threshold=0)
    assert found.indices.tolist() == list(range(300))


def test_nothing_found_is_an_ordinary_value(nms):
    for boxes, scores in (([[SQUARE]], [[[0.1]]]), ([[]], [[]])):
        (found,) = nms(boxes, scores, return_class_scores=True)
        assert (found.boxes.shape, found.class_scores.shape, len(found), found.truncated) == ((0, 4), (0, 1), 0, False)


def nms_with_peak_bytes(boxes, scores, **options):
    results = []
    megabytes = peak_megabytes(lambda: results.extend(ops.nms(boxes, scores, **options)))
    (found,) = results
    return found, 1e6 * megabytes


@pytest.mark.parametrize("spread", [0, 3000])
def test_100_000_candidates_need_no_table_of_all_pairs(spread):
    random = np.random.default_rng(0)
    boxes = (np.tile(random.random((100_000, 2)) * spread, 2) + SQUARE).astype(np.float32)
    scores = random.uniform(0.3, 1, (1, 100_000, 1))
    found, peak = nms_with_peak_bytes(boxes[None], scores, max_detections=100_000)
    assert len(found) > 80_000 if spread else len(found) == 1
    assert peak < 200e6


def test_numpy_suppresses_a_long_ranking_a_piece_at_a_time():
    count = 500_000
    random = np.random.default_rng(0)
    spots = random.integers(0, 200, count)
    boxes = (20 * spots[:, None] + SQUARE).astype(np.float32)
    scores = (1 - spots / 400).astype(np.float32)  # so that winners come at every depth of the ranking
    found, peak = nms_with_peak_bytes(boxes[None], scores[None, :, None], backend="numpy")
    assert found.indices.tolist() == np.unique(spots, return_index=True)[1].tolist()
    assert peak < 150 * count


@pytest.mark.parametrize(
    ("box", "scores", "words"),
    [
        (SQUARE, [0.0, np.nan], "scores[0, 1, 1] is nan"),
        (SQUARE, [-np.inf, np.inf], "scores[0, 1, 1] is inf"),
        ([0, np.nan, 1, 1], [0.9, 0], "boxes[0, 1, 1] is nan"),
        ([0, 0, np.inf, 1], [0.9, 0], "boxes[0, 1, 2] is inf"),
        ([0, 0, 1e30, 1], [0.9, 0], "boxes[0, 1, 2] is 1e+30"),
    ],
)
def test_what_is_not_finite_is_refused_by_position(nms, box, scores, words):
    with pytest.raises(NotFiniteError) as caught:
        nms([[SQUARE, box]], [[[0.5, 0.5], scores]])
    assert words in str(caught.value)


def test_a_huge_box_is_harmless_once_the_answer_is_settled(nms):
    """Two detections and the proof that there is a third settle it."""
    boxes = [[[20 * index, 0, 20 * index + 10, 10] for index in range(3)] + [[0, 0, 1e30, 1]]]
    (found,) = nms(boxes, [[[0.9], [0.8], [0.7], [0.6]]], max_detections=2)
    assert (found.indices.tolist(), found.truncated) == ([0, 1], True)
    with pytest.raises(NotFiniteError, match=r"boxes\[0, 3, 2\]"):
        nms(boxes, [[[0.9], [0.8], [0.7], [0.75]]], max_detections=2)


def test_masked_scores_are_fine_until_they_would_be_returned(nms):
    boxes = [[SQUARE, [np.nan] * 4]]
    scores = [[[-np.inf, 0.9], [-np.inf, -np.inf]]]
    assert nms(boxes, scores)[0].class_ids.tolist() == [1]
    with pytest.raises(NotFiniteError, match="is -inf"):
        nms(boxes, scores, return_class_scores=True)


def test_bad_arguments():
    with pytest.raises(BadShapeError, match=r"\[1, 3, 2\], but boxes implies \[1, 2, C\]"):
        ops.nms(np.zeros((1, 2, 4)), np.zeros((1, 3, 2)))
    with pytest.raises(BadArgumentError, match="has class 2, but the class ids are 0 to 1"):
        ops.nms(np.zeros((1, 2, 4)), np.zeros((1, 2, 2)), classes=[2])
