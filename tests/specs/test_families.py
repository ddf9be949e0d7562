"""What holds for every family, and the edges of those with one tensor."""

from functools import cache

import numpy as np
import pytest

from boxwright import BadArgumentError, BadShapeError, Detector, NotFiniteError, Quantized
from tests.support import reference, reference_families
from tests.support.family_samples import FAMILIES, in_some_layout, quantized, random_detector
from tests.support.samples import assert_same_detections, pick, random_options

SIZE = {"height": 64, "width": 96}
EVERYTHING = {"nms": "none", "clip": False, "max_detections": 10**6}


def flat(family, num_classes=3, **fields):
    return Detector(family=family, input_size=SIZE, num_classes=num_classes, **fields)


@cache
def obvious_case(family, seed):
    """Return a call, and each image's class ids, scores, class scores and boxes. Every back end is given the same."""
    random = np.random.default_rng(seed)
    spec, heads = random_detector(random, family)
    heads = [head.astype("f4" if seed % 2 else "f8") for head in heads]
    options = random_options(random, spec["num_classes"]) | {"clip": pick(random, False, True), "max_detections": 40}
    if seed % 5 == 0 and spec["num_classes"] < 9:
        options["nms"] = "matrix"
    images = [{"height": int(height), "width": int(width)} for height, width in random.integers(20, 700, (2, 2))]
    sent = in_some_layout(random, spec, heads)[:: pick(random, 1, -1)]
    reference_options = options | {"multi_label": False} if family == "end_to_end" else options
    background = spec.get("background_class")
    if background == -1:
        background = spec["num_classes"] - 1
    answers = []
    for index, image in enumerate(images):
        rows = list(getattr(reference_families, family)(spec, [head[index] for head in heads]))
        kept, truncated = reference.select(rows, reference_options, background)
        place = (image, spec["input_size"], spec["resize"], options["clip"])
        wanted = []
        for score, row, class_id in kept:
            box = reference.to_image(rows[row][0], *place)
            if box:
                wanted.append([class_id, score, *rows[row][2], *box])
        answers.append((wanted, truncated))
    return spec, sent, images, options, answers


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("family", FAMILIES)
def test_matches_the_obvious_version(backend, family, seed):
    spec, heads, images, options, answers = obvious_case(family, seed)
    results = Detector(**spec).detect(heads, images, options, backend=backend)
    float32_tolerance = 2e-4 if options["nms"] == "matrix" else 1e-5
    tolerance = float32_tolerance if heads[0].dtype == np.float32 else 1e-11
    for found, (wanted, truncated) in zip(results, answers, strict=True):
        got = np.column_stack([found.class_ids, found.scores, found.class_scores, found.boxes])
        wanted = np.reshape(wanted, (-1, got.shape[1]))
        np.testing.assert_allclose(got[:, :-4], wanted[:, :-4], rtol=tolerance)
        np.testing.assert_allclose(got[:, -4:], wanted[:, -4:], rtol=tolerance, atol=200 * tolerance)
        assert found.truncated is truncated
        assert found.boxes.dtype == found.scores.dtype == heads[0].dtype


@pytest.mark.filterwarnings("ignore:The scores in .* move in steps")
@pytest.mark.parametrize("dtype", ["f4", "f2", "i1", "u1", "u2"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_score_filter_loses_no_score_that_is_on_the_threshold(backend, family, dtype):
    random = np.random.default_rng(ord(dtype[0]) + int(dtype[1]))
    spec, heads = random_detector(random, family, num_classes=2)
    heads = [head[:1].astype(dtype) if "f" in dtype else Quantized(*quantized(head[:1], dtype)) for head in heads]
    detector = Detector(**spec)
    options = EVERYTHING | {"multi_label": pick(random, False, True)}
    everything = detector.detect(heads, None, options, score_threshold=0, backend=backend)[0].scores
    for threshold in np.minimum(everything[:: len(everything) // 6 + 1], 1):
        (found,) = detector.detect(heads, None, options, score_threshold=threshold, backend=backend)
        np.testing.assert_array_equal(found.scores, everything[everything >= threshold])
    assert len(everything)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", FAMILIES)
def test_a_nan_anywhere_in_a_row_that_matters_is_rejected_by_position(backend, family, seed):
    random = np.random.default_rng(seed)
    spec, heads = random_detector(random, family)
    if family == "end_to_end":
        heads[0][..., 5] = 0
    heads = in_some_layout(random, spec, heads)
    index = random.integers(len(heads))
    position = [int(random.integers(length)) for length in heads[index].shape]
    heads[index][tuple(position)] = np.nan
    with pytest.raises(NotFiniteError) as caught:
        Detector(**spec).detect(heads, score_threshold=0, backend=backend)
    assert str(caught.value).startswith(f"heads[{index}]{position} is nan")


@pytest.mark.parametrize("family", FAMILIES)
def test_empty_batches_and_empty_results(backend, family):
    spec, heads = random_detector(np.random.default_rng(0), family, num_classes=5)
    assert Detector(**spec).detect([head[:0] for head in heads], images=[], backend=backend) == []
    for found in Detector(**spec, labels=list("abcde")).detect(heads, score_threshold=1, backend=backend):
        assert (found.boxes.shape, found.class_ids.dtype, found.labels) == ((0, 4), np.int64, ())


@pytest.mark.parametrize("family", FAMILIES)
def test_the_default_resize(family):
    spec, _ = random_detector(np.random.default_rng(0), family)
    del spec["resize"]
    exceptions = {"yolov3": "stretch", "ssd": "stretch", "grid": "stretch", "yolox": "letterbox_top_left"}
    assert Detector(**spec).spec.resize == exceptions.get(family, "letterbox")


def sparse_output(present, dtype):
    """Return `[1, 4 + 40, 2001]`, which is large enough to reach the score filter for each channel order and dtype."""
    random = np.random.default_rng(0)
    output = random.uniform(-0.01, 0.01, (1, 44, 2001))
    output[0, :4] = random.uniform(5, 60, (4, 2001))
    output[0, 4:, ::2] = -np.abs(output[0, 4:, ::2])  # rows in which even the best is negative
    classes = 4 + random.permutation(40)[:present]
    output[0, random.choice(classes, 300), random.integers(0, 2001, 300)] = random.integers(1, 9, 300) / 8
    return output.astype(dtype)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("present", [1, 5, 40])
@pytest.mark.parametrize("multi_label", [False, True])
def test_a_large_output_gives_the_same_however_it_lies(present, dtype, multi_label):
    output = sparse_output(present, dtype)
    detector = flat("yolov8_decoded", 40)
    options = random_options(np.random.default_rng(0), 40) | {"multi_label": multi_label, "max_detections": 300}
    options |= {"score_threshold": 0.25, "classes": None, "class_thresholds": {}, "clip": False}
    rows = list(reference_families.yolov8_decoded({"normalized": False}, [output[0].T]))
    kept, _ = reference.select(rows, options)
    wanted = [(score, class_id) for score, _, class_id in kept]
    assert wanted
    for head in (output, output.transpose(0, 2, 1).copy(), np.repeat(output, 2, axis=2)[..., ::2]):
        (found,) = detector.detect([head], options=options)
        assert list(zip(found.scores, found.class_ids, strict=True)) == wanted
        assert found.class_scores.tolist() == [rows[row][2] for _, row, _ in kept]
        np.testing.assert_allclose(found.boxes, [rows[row][0] for _, row, _ in kept], atol=1e-4)
        assert not len(detector.detect([head / 8])[0])


@pytest.mark.parametrize("nan", [np.nan, -np.nan])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("channel", [2, 17])
def test_no_score_filter_of_a_large_output_hides_a_nan(dtype, nan, channel):
    output = sparse_output(1, dtype)
    output[0, 9, 1000] = channel == 2
    output[0, channel, 1000] = nan
    for head in (output, output.transpose(0, 2, 1).copy()):
        with pytest.raises(NotFiniteError, match=r"1000(, \d+)?\] is nan"):
            flat("yolov8_decoded", 40).detect([head])


def test_float16_logits_that_are_all_negative_pass_a_negative_filter_bound():
    head = np.random.default_rng(0).normal(-9, 1.5, (1, 64 + 40, 8, 12)).astype("f2")
    detector = flat("yolov8", 40, strides=[8])
    got = detector.detect([head], score_threshold=0.005)
    wanted = detector.detect([head.astype("f4")], score_threshold=0.005)
    assert_same_detections(got, wanted)


def test_a_probability_a_little_above_1_lifts_a_weak_objectness(backend):
    (found,) = flat("yolov5_decoded", 1).detect([[[[9, 9, 4, 4, 0.22, 1.25]]]], backend=backend)
    assert found.scores == pytest.approx([0.275])


@pytest.mark.parametrize("family", ["yolov5_decoded", "yolov8_decoded", "end_to_end"])
def test_a_decoded_box_that_is_not_finite_is_rejected(backend, family):
    row = [5, 5, np.inf, 9, 0.9, 1]
    with pytest.raises(NotFiniteError, match=r"heads\[0\]\[0, 0, 2\] is inf"):
        flat(family, 1 if family == "yolov5_decoded" else 2).detect([[[row]]], backend=backend)


@pytest.mark.parametrize("nothing", [np.zeros((1, 0, 6)), [[]]])
def test_a_frame_may_have_no_rows(backend, nothing):
    (found,) = flat("end_to_end").detect([nothing], return_class_scores=True, backend=backend)
    assert (found.boxes.shape, found.class_scores.shape) == ((0, 4), (0, 3))


def test_one_detector_takes_any_number_of_rows_but_not_a_square():
    detector = flat("yolov8_decoded")
    for rows in (2, 9, 2):
        assert len(detector.detect([np.ones((1, 7, rows))], nms="none")[0]) == rows
    with pytest.raises(BadShapeError, match=r"fits both layouts. Set layout to 'channels_first' or 'channels_last'\."):
        detector.detect([np.full((1, 7, 7), 0.5)])


def test_six_finished_detections_are_not_ambiguous_and_none_is_suppressed(backend):
    rows = [[10, 10, 20, 30, score, 2] for score in (0.5, 0.75, 0.625, 0.375, 0.875, 0.125)]
    (found,) = flat("end_to_end").detect([[rows]], backend=backend)
    assert (found.scores.tolist(), found.boxes[0].tolist()) == ([0.875, 0.75, 0.625, 0.5, 0.375], [10, 10, 20, 30])


@pytest.mark.parametrize("class_id", [3, -2, 0.5, -0.75, 1e30])
def test_a_finished_detection_needs_a_class(backend, class_id):
    rows = [[0, 0, 9, 9, 0.1, 77], [0, 0, 9, 9, 0.9, class_id]]
    with pytest.raises(
        BadArgumentError, match=r"heads\[0\]\[0, 1, 5\] is .*, but a class is a whole number from 0 to 2"
    ):
        flat("end_to_end").detect([[rows]], backend=backend)
