"""Heads that prove a spec wrong are refused, with a mend that works. Sound heads never are.

pytest turns a warning into an error here, so every other test shows that right input raises none.
"""

import json
import pickle
import re
import warnings

import numpy as np
import pytest

from boxwright import BadArgumentError, BoxwrightWarning, Detector, Quantized, SpecMismatchError
from boxwright.core.validation import as_mapping
from tests.support.family_samples import in_some_layout, quantized, random_detector
from tests.support.mismatches import MISMATCHES, SQUARE, V8, WIDE, cells, finished_rows, scored
from tests.support.samples import SSD, YOLO, ssd_heads, yolo_heads


def list_mends(message):
    """Return the fields that a message says to set, for each choice that it offers."""
    _, _, advice = message.partition("In the spec, set ")
    starts = [match.end() for match in re.finditer(r"^|(?<=\}) or (?=\{)", advice)] if advice else []
    return [json.JSONDecoder().raw_decode(advice, start)[0] for start in starts]


def only_warning(detector, heads, **options):
    with pytest.warns(BoxwrightWarning) as caught:
        detector.detect(heads, **options)
    (warning,) = (one for one in caught if one.message.code != "coarse_scores" or len(caught) == 1)
    assert warning.filename == __file__
    return warning.message


def refusal(detector, heads, **options):
    with pytest.raises(SpecMismatchError) as caught:
        detector.detect(heads, **options)
    return caught.value


def assert_same_boxes(found, wanted):
    assert len(wanted), "the sample must have something to find"
    np.testing.assert_allclose(found.boxes, wanted.boxes, atol=1e-3)
    np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-6)
    np.testing.assert_array_equal(found.class_ids, wanted.class_ids)


@pytest.mark.parametrize("name", MISMATCHES)
def test_a_proof_against_a_preset_is_refused_and_the_mend_gives_the_right_boxes(backend, name):
    case, images = MISMATCHES[name], [{"height": 1080, "width": 1920}]
    error = refusal(Detector(**case.wrong), case.heads, backend=backend)
    assert error.field == case.field
    (found,) = Detector(**case.wrong | list_mends(str(error))[0]).detect(case.heads, images, backend=backend)
    (wanted,) = Detector(**case.right).detect(case.heads, images, backend=backend)
    assert_same_boxes(found, wanted)


@pytest.mark.parametrize("name", MISMATCHES)
def test_a_batch_that_starts_with_empty_images_is_refused_as_its_last_image_is(name):
    case = MISMATCHES[name]
    batch = [np.concatenate([np.zeros_like(head), np.zeros_like(head), head]) for head in case.heads]
    detector = Detector(**case.wrong)
    assert str(refusal(detector, batch)) == str(refusal(detector, case.heads))


@pytest.mark.parametrize("name", MISMATCHES)
def test_a_stated_field_is_obeyed_with_a_warning(name):
    case = MISMATCHES[name]
    with pytest.warns(BoxwrightWarning) as caught:
        Detector(**case.wrong | case.stated).detect(case.heads)
    assert case.code in [warning.message.code for warning in caught]


@pytest.mark.parametrize(
    "copy", [lambda spec: Detector(**as_mapping(spec)).spec, lambda spec: pickle.loads(pickle.dumps(spec))]
)
def test_a_copy_of_a_spec_knows_what_was_stated(copy):
    spec = copy(Detector(preset="yolov8", input_size=SQUARE).spec)
    assert [spec.is_stated(name) for name in ("input_size", "family", "activated", "normalized")] == [True] + [
        False
    ] * 3


def test_a_spec_file_keeps_the_refusal(tmp_path):
    case = MISMATCHES["sigmoids"]
    (tmp_path / "spec.json").write_text(json.dumps(case.wrong))
    assert refusal(Detector.from_file(tmp_path / "spec.json"), case.heads).field == "detector.activated"


@pytest.mark.parametrize("count", [10, 20, 99])
def test_even_a_few_rows_show_their_unit(count):
    pixels = finished_rows(count)
    fractions = pixels / [640, 640, 640, 640, 1, 1]
    assert list_mends(str(refusal(Detector(preset="yolo26"), [fractions]))) == [{"normalized": True}]
    assert only_warning(Detector(preset="yolo26", normalized=True), [pixels]).code == "not_normalized"


def test_the_unit_of_under_ten_rows_is_only_doubtful():
    fractions = finished_rows(9) / [640, 640, 640, 640, 1, 1]
    assert only_warning(Detector(preset="yolo26"), [fractions]).code == "already_normalized"


def test_a_default_is_not_stated():
    spec = {"family": "yolov8_decoded", "input_size": SQUARE, "num_classes": 1}
    assert list_mends(str(refusal(Detector(**spec), MISMATCHES["fractions"].heads))) == [{"normalized": True}]


def test_evaluate_refuses_too():
    case = MISMATCHES["fractions"]
    with pytest.raises(SpecMismatchError):
        Detector(**case.wrong).evaluate(case.heads, truth=[{"boxes": [[9, 9, 90, 90]], "class_ids": [0]}])


def test_ground_truth_in_fractions_is_refused_unless_the_image_is_one_pixel():
    heads = [scored(cells(640, 640)[4040:4041], 0.9)]
    truth = [{"boxes": [[0.49375, 0.61875, 0.51875, 0.64375]], "class_ids": [0]}]
    with pytest.raises(BadArgumentError, match="as fractions of an image do"):
        Detector(**V8).evaluate(heads, truth=truth, return_loss=False)
    (evaluation,) = Detector(**V8).evaluate(heads, [{"height": 1, "width": 1}], truth=truth, return_loss=False)
    assert evaluation.true_positives == 1


def test_advice_names_the_fields_that_the_new_family_lacks():
    case = MISMATCHES["decoded yolox"]
    assert str(refusal(Detector(**case.wrong, strides=[32, 16, 8]), case.heads)).endswith(", and remove strides.")
    assert "remove" not in str(refusal(Detector(**case.wrong), case.heads))


def test_advice_that_would_not_work_is_not_given():
    """They are fractions, but of a head whose boxes then have negative sizes and whose scores are logits."""
    message = str(refusal(Detector(**V8), [scored(cells(640, 640) / 640, -7)]))
    assert list_mends(message) == []
    assert "docs/models.md" in message


def sample(family, **fields):
    """The first random detector that has those fields."""
    for seed in range(100):
        spec, heads = random_detector(random := np.random.default_rng(seed), family, num_classes=5)
        if all(spec[name] == value for name, value in fields.items()) and heads[0].size > 700:
            return spec, in_some_layout(random, spec, heads)
    raise AssertionError("no seed gives them")


RAW = ("yolov3", "yolov5", "yolov8")
STORES = [np.float16, lambda head: Quantized(*quantized(head, "i1"))]


@pytest.mark.filterwarnings("ignore:The scores in .* move in steps")
@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize(
    ("family", "field", "right", "wrong", "code"),
    [
        *((family, "activated", True, False, "already_activated") for family in RAW),
        ("ssd", "score_activation", "none", "softmax", "already_activated"),
        ("yolov8_decoded", "normalized", True, False, "already_normalized"),
        ("yolov5_decoded", "normalized", False, True, "not_normalized"),
    ],
)
def test_a_warning_names_the_setting_that_silences_it(backend, store, family, field, right, wrong, code):
    spec, heads = sample(family, **{field: right})
    heads = list(map(store, heads))
    warning = only_warning(Detector(**spec | {field: wrong}), heads, backend=backend)
    assert warning.code == code
    if store is np.float16 or code != "not_normalized":  # Pixels in int8 leave the scores no steps, under any spec.
        assert list_mends(str(warning)) == [{field: right}]


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize(
    ("family", "field", "right", "wrong"),
    [*((family, "activated", False, True) for family in RAW), ("ssd", "score_activation", "sigmoid", "none")],
)
def test_logits_are_refused_even_where_probabilities_were_stated(backend, store, family, field, right, wrong):
    spec, heads = sample(family, **{field: right})
    error = refusal(Detector(**spec | {field: wrong}), list(map(store, heads)), backend=backend)
    assert {field: right} in list_mends(str(error))


@pytest.mark.parametrize("family", ["yolov5_decoded", "yolov8_decoded", "yolox", "end_to_end"])
def test_logits_in_a_family_that_has_no_such_setting(family):
    spec, heads = random_detector(np.random.default_rng(0), family, num_classes=5)
    heads[0][..., 4 : 5 if family == "end_to_end" else None] -= 6
    assert "are read as probabilities, but one is -5." in str(refusal(Detector(**spec), heads))


def test_one_impossible_score_in_any_image_is_refused(backend):
    heads = [scored(cells(640, 640), 0).repeat(2, axis=0)]
    heads[0][1, 4321, 4] = 2.4
    assert "one is 2.4" in str(refusal(Detector(**V8), heads, backend=backend))


ONE_LEVEL = {"family": "yolov3", "input_size": SQUARE, "strides": [32], "anchors": [[[9, 9]]]}


@pytest.mark.parametrize(
    ("spec", "row", "outcome"),
    [
        ({"preset": "yolov8"}, [0.5, 0.5, 0.2, 0.1, *[0.9] * 80], "detector.normalized"),
        ({"preset": "yolov8", "normalized": True}, [320, 320, 80, 60, *[0.9] * 80], "not_normalized"),
        ({"preset": "yolov8"}, [320, 320, 80, 60, 3, *[-7] * 79], "heads"),
        ({"preset": "yolov8"}, [320, 320, 80, 60, *[0.9] * 80], None),
        (ONE_LEVEL | {"num_classes": 80}, [0.5] * 4 + [0.9] * 81, "detector.activated"),
        (ONE_LEVEL | {"num_classes": 1}, [0.5] * 4 + [0.9] * 2, None),  # A weak detection's logits can be such.
    ],
)
def test_the_rows_of_a_sparse_head_can_show_a_mistake(spec, row, outcome):
    """The outcome is a refusal's field, or a warning's code."""
    shape = [1, len(row), *([8400] if "preset" in spec else [20, 20])]
    head = {"shape": shape, "indices": list(range(10)), "values": np.float32([row] * 10), "gated_at": 0.25}
    Detector(**spec).detect([head | {"indices": [], "values": np.empty((0, len(row)), "f4")}])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            Detector(**spec).detect([head])
            outcomes = [warning.message.code for warning in caught]
        except SpecMismatchError as error:
            outcomes = [error.field]
    assert outcomes == ([outcome] if outcome else [])


def test_one_logit_outside_the_range_in_any_image_clears_a_head():
    heads = [np.zeros_like(head) for head in yolo_heads()]
    heads[0][1, 13, 1, 0] = 4
    assert "heads[1]" in str(only_warning(Detector(**YOLO, activated=False), heads))
    heads[1][0, 4, 2, 2] = -0.1
    assert len(Detector(**YOLO).detect(heads)) == 2


def test_scores_that_share_a_scale_with_pixels():
    head = scored(cells(640, 640), 0.9)
    stated = Detector(**V8, normalized=False, input_size=SQUARE)
    assert re.search("steps of 2.49.* apart", str(refusal(stated, [Quantized(*quantized(head, "u1"))])))
    assert only_warning(stated, [Quantized(np.uint16(head * 4), 0.25)]).code == "coarse_scores"
    stated.detect([Quantized(*quantized(head, "u2"))])


@pytest.mark.parametrize(
    ("preset", "rows", "logits"), [("ssdlite320", 3234, [6, 0, 0, 0]), ("retinanet", 120087, [-6] * 4)]
)
def test_codes_and_logits_of_one_shape_in_the_wrong_order(preset, rows, logits):
    detector = Detector(preset=preset, num_classes=4)
    codes, noise = np.random.default_rng(0).normal(0, 0.5, (2, 1, rows, 4))
    assert "Swap them" in str(refusal(detector, [noise + logits, codes], score_threshold=0.9))
    detector.detect([codes, noise + logits])


def test_corners_are_not_read_as_centers():
    rows = finished_rows(300, num_classes=80)
    assert "as corners are" in str(refusal(Detector(preset="rtdetr"), [rows / [640, 640, 640, 640, 1, 1]]))
    centers, sizes = np.hsplit(cells(640, 640), 2)
    corners = np.hstack([centers - sizes / 2, centers + sizes / 2])
    assert "as corners are" in str(refusal(Detector(**V8), [corners[None], np.zeros((1, 8400, 1))]))


def test_many_boxes_on_one_huge_object_are_not_corners():
    boxes = np.random.default_rng(0).normal([0.5, 0.5, 0.95, 0.95], 0.02, (300, 4))
    assert len(Detector(**V8, normalized=True).detect([scored(boxes, 0.9)])[0]) == 1


def test_rows_with_no_objectness():
    head = scored(cells(640, 640), 1e-4, 1e-4, 1e-4, 1e-4).transpose(0, 2, 1)
    assert refusal(Detector(preset="yolov5", num_classes=3), [head]).field == "detector.family"
    head[0, 4] = 1  # YOLOv6 has such an objectness.
    Detector(preset="yolov5", num_classes=3).detect([head])


def test_swapped_sides_are_only_doubtful_in_fractions():
    heads = [scored(cells(384, 640) / [640, 384, 640, 384], 0)]
    warning = only_warning(Detector(**V8, normalized=True, input_size={"height": 640, "width": 384}), heads)
    assert list_mends(str(warning)) == [{"input_size": WIDE}]


def test_boxes_outside_the_input_show_no_size_to_offer():
    error = refusal(Detector(**V8, family="end_to_end"), [finished_rows(300, 1280)])
    assert (error.field, list_mends(str(error))) == ("detector.input_size", [])


def test_a_preset_that_turns_nms_off_is_refused_for_a_row_for_every_cell():
    head = scored(cells(640, 640) / 640, 0)
    head[0, 4040:4049] = [0.5, 0.6, 0.1, 0.1, 0.9]
    spec = Detector(preset="rtdetr", num_classes=1).spec
    assert refusal(Detector(**as_mapping(spec)), [head]).field == "options.nms"
    assert only_warning(Detector(**as_mapping(spec)), [head], nms="none").code == "not_suppressed"


def test_duplicates_among_a_few_rows_are_only_doubtful():
    crowd = finished_rows(10).repeat(9, axis=1)
    warning = only_warning(Detector(**V8, family="end_to_end"), [crowd])
    assert (warning.code, list_mends(str(warning))) == ("not_suppressed", [{"options": {"nms": "greedy"}}])


@pytest.mark.parametrize("count", [5040, 2100, 3549])
@pytest.mark.parametrize("keep", ["first", "some", "shuffled"])
def test_filtered_rows_are_never_refused_for_their_number(count, keep):
    """Each count is that of another input size."""
    shuffled = np.random.default_rng(0).permutation(8400)[:count]
    rows = {"first": np.arange(count), "some": np.sort(shuffled), "shuffled": shuffled}[keep]
    warning = only_warning(Detector(**V8), [scored(cells(640, 640)[rows], 0)])
    assert (warning.code, list_mends(str(warning))) == ("input_size", [])


@pytest.mark.parametrize(
    ("spec", "shapes"),
    [
        (V8, [(1, 5, 8400)]),
        (V8, [(1, 5, 0)]),
        (V8, [(0, 5, 8400)]),
        ({"preset": "yolo26", "num_classes": 2}, [(1, 300, 6)]),
        ({"preset": "rtdetr", "num_classes": 2}, [(1, 300, 6)]),
        ({"preset": "yolox"}, [(1, 8400, 85)]),
        ({"preset": "ultraface"}, [(1, 4420, 4), (1, 4420, 2)]),
        ({"preset": "yolov3-tiny"}, [(1, 255, 13, 13), (1, 255, 26, 26)]),
    ],
)
@pytest.mark.filterwarnings("ignore:The scores in .* are read as logits")
def test_heads_of_zeros_are_never_refused(backend, spec, shapes):
    heads = [np.zeros(shape, "f4") for shape in shapes]
    assert len(Detector(**spec).detect(heads, backend=backend)) == shapes[0][0]


@pytest.mark.parametrize("padding", [[0] * 6, [-1] * 6, [0, 0, 0, 0, -7, -1]])
def test_padding_is_no_mistake(padding):
    rows = finished_rows(300)
    rows[0, 3:] = padding
    assert len(Detector(**V8, family="end_to_end").detect([rows])[0]) == 3


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_masked_classes_and_rounding_are_not_logits(mask):
    scores = np.tile([mask, 1.01, -0.01], (2, 7, 1))
    assert len(Detector(**SSD, score_activation="none").detect([ssd_heads()[0], scores])[0])


def test_a_crowd_of_the_last_class_is_only_doubtful():
    logits = np.tile([-4.0, 1.5], (1, 300, 1))
    boxes = np.hstack([cells(640, 640, [32])[:300, :2], np.full((300, 2), 20)])[None] / 640
    assert only_warning(Detector(preset="rtdetr", num_classes=2), [logits, boxes]).code == "background"


def test_the_distances_to_one_huge_object_are_not_decoded_boxes():
    heads = []
    for side in (80, 40, 20):
        y, x = np.mgrid[:side, :side] + 0.5
        heads.append(np.stack([x, y, side - x, side - y, np.full_like(x, 3)])[None])
    (found,) = Detector(preset="yolo26", num_classes=1).detect(heads)
    np.testing.assert_allclose(found.boxes, [[0, 0, 640, 640]])


@pytest.mark.parametrize("strides", [(8, 16, 32, 64), (4, 8, 16, 32), (4, 8, 16, 32, 64), (16,)])
def test_other_strides_are_no_mistake(strides):
    assert len(Detector(**V8).detect([scored(cells(640, 640, strides), 0)])) == 1


@pytest.mark.parametrize("place", ["call", "spec"])
@pytest.mark.parametrize(
    ("nms", "scores"), [(None, [0.9, 0.8]), ("none", [0.9, 0.8]), ("greedy", [0.9]), ("fast", [0.9])]
)
def test_end_to_end_obeys_a_stated_nms(backend, place, nms, scores):
    rows = np.float64([[[10, 10, 50, 50, 0.9, 0], [11, 10, 51, 50, 0.8, 0]]])
    options = {"nms": nms} if nms else {}
    detector = Detector(preset="yolo26", options=options if place == "spec" else {})
    (found,) = detector.detect([rows], None, options if place == "call" else {}, backend=backend)
    assert found.scores.tolist() == scores


@pytest.mark.parametrize(
    ("key", "labels"), [("label:1", ("2", "30")), ("id:1", ("1", "30")), (1, ("1", "30")), ("30", ("1", "2"))]
)
def test_a_threshold_for_a_label_that_is_a_number(key, labels):
    detector = Detector(preset="yolov8", labels=["1", "2", "30"])
    rows = np.hstack([cells(32, 96, [32]), np.diag([0.9, 0.8, 0.7])])[None]
    assert detector.detect([rows], class_thresholds={key: 0.95})[0].labels == labels
    with pytest.raises(BadArgumentError, match="'1', which is the label of class 0 and also the id of class 1"):
        detector.detect([rows], class_thresholds={"1": 0.95})
