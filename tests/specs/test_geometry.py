"""The presets whose geometry is their own, and their relatives, against slow and obvious decoders."""

import json

import numpy as np
import pytest

from boxwright import BadArgumentError, BadShapeError, Detector, InputError, Quantized, SpecMismatchError, ops
from tests.support.family_samples import quantized
from tests.support.geometry_samples import MAKERS, SAMPLES, Sample, blazeface
from tests.support.reference import around
from tests.support.samples import assert_same_detections

pytestmark = pytest.mark.filterwarnings("error::boxwright.BoxwrightWarning")

EVERY_ROW = {"nms": "none", "clip": False, "max_detections": 5000}
BATCHED = [name for name in MAKERS if name != "hailo_list"]


def assert_decodes(found, sample, threshold=0.25):
    """The detections must be the sample's rows that reach the threshold, best first."""
    heads = [head[0] if head.ndim > 2 else head for head in sample.heads]
    rows = sorted((row for row in sample.decode(*heads) if row[1] >= threshold), key=lambda row: -row[1])
    boxes, scores, class_ids, keypoints = zip(*rows, strict=True)
    np.testing.assert_allclose(found.boxes, boxes, atol=1e-3)
    np.testing.assert_allclose(found.scores, scores, atol=1e-6)
    assert found.class_ids.tolist() == list(class_ids)
    if keypoints[0] is not None:
        keypoints = np.array(keypoints)
        np.testing.assert_allclose(found.keypoints, keypoints[..., :2], atol=1e-3)
        if keypoints.shape[2] == 3:
            np.testing.assert_allclose(found.keypoint_scores, keypoints[..., 2], atol=1e-6)


def read_fix(fields, heads):
    """Return the fields that a `spec_mismatch` says to set."""
    with pytest.raises(SpecMismatchError) as caught:
        Detector(**fields).detect(heads)
    message = str(caught.value)
    return json.JSONDecoder().raw_decode(message, message.index("{"))[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", MAKERS)
def test_a_preset_decodes_as_its_model_does(backend, name, dtype):
    sample = SAMPLES[name]
    heads = [head.astype(dtype) for head in sample.heads]
    (found,) = Detector(**sample.fields).detect(heads, options=EVERY_ROW, backend=backend)
    assert_decodes(found, sample)


@pytest.mark.parametrize("name", BATCHED)
def test_each_image_of_a_batch_has_its_own_rows(backend, name):
    samples = [MAKERS[name](np.random.default_rng(seed)) for seed in (1, 2)]
    heads = [np.concatenate(pair) for pair in zip(*(sample.heads for sample in samples), strict=True)]
    results = Detector(**samples[0].fields).detect(heads, options=EVERY_ROW, backend=backend)
    for found, sample in zip(results, samples, strict=True):
        assert_decodes(found, sample)


@pytest.mark.parametrize("name", BATCHED)
def test_integers_are_read_as_the_values_that_they_stand_for(backend, name):
    detector = Detector(**SAMPLES[name].fields)
    heads = [Quantized(*quantized(head, "u2")) for head in SAMPLES[name].heads]
    floats = [head.quantization.dequantize(head.array, np.float32) for head in heads]
    assert_same_detections(detector.detect(heads, backend=backend), detector.detect(floats, backend=backend))


@pytest.mark.parametrize("threshold", [0.01, 0.05, 0.1])
def test_the_score_filter_keeps_a_row_whose_objectness_is_under_the_threshold(backend, threshold):
    sample = SAMPLES["fastestdet"]
    (found,) = Detector(**sample.fields).detect(
        sample.heads, None, EVERY_ROW, score_threshold=threshold, backend=backend
    )
    assert len(found) > (sample.heads[0][0, 0] >= threshold).sum()
    assert_decodes(found, sample, threshold)


def test_keypoints_measure_from_a_box_before_it_is_clipped(backend):
    fields, heads, _ = SAMPLES["centerface"]
    (whole,), (clipped,) = (Detector(**fields).detect(heads, clip=clip, backend=backend) for clip in (False, True))
    assert whole.boxes.min() < 0
    np.testing.assert_allclose(clipped.keypoints, whole.keypoints.clip(0, [96, 64]))


@pytest.mark.parametrize("name", MAKERS)
def test_inspect_gives_a_whole_spec(name):
    sample = SAMPLES[name]
    best, *others = ops.inspect(sample.heads).candidates
    assert [other.detector["preset"] for other in others] == (["blazeface-back"] if name == "blazeface" else [])
    assert (best.detector["preset"], best.missing) == (sample.fields["preset"], ())
    assert_decodes(Detector(**best.detector).detect(sample.heads, options=EVERY_ROW)[0], sample)


def test_the_input_size_tells_the_back_cameras_blazeface_from_the_short_range_one():
    sample = blazeface(np.random.default_rng(0), 256, ((16, 2), (32, 6)))
    size = {"height": 256, "width": 256}
    (best,) = ops.inspect(sample.heads, input_size=size).candidates
    assert_decodes(Detector(**best.detector).detect(sample.heads, options=EVERY_ROW)[0], sample)
    with pytest.raises(BadShapeError, match=r"fits the preset 'blazeface-back'.* use the preset 'blazeface' instead"):
        Detector(preset="blazeface", input_size=size).detect(sample.heads)
    with pytest.raises(BadShapeError, match="256 high, use the preset 'blazeface-back' instead"):
        Detector(preset="yolov8").detect(sample.heads)


def test_mediapipes_palm_detector(backend):
    sample = blazeface(np.random.default_rng(0), 192, keypoints=7)
    fields = {"input_size": {"height": 192, "width": 192}, "keypoint_shape": [7, 2], "labels": ["palm"]}
    (found,) = Detector(preset="blazeface", **fields).detect(sample.heads, options=EVERY_ROW, backend=backend)
    assert_decodes(found, sample)


def test_centernet(backend):
    random = np.random.default_rng(0)
    heads = [random.random((1, 3, 12, 16)) ** 40, random.uniform(2, 9, (1, 2, 12, 16)), random.random((1, 2, 12, 16))]
    fields = {"family": "grid", "input_size": {"height": 48, "width": 64}, "num_classes": 3, "strides": [4]}
    fields |= {"columns": [["class_scores"], ["size"], ["center"]], "box_coding": "offset_linear", "cell_offset": 0}

    def decode(heat, sizes, offsets):
        for y, x in np.ndindex(12, 16):
            box = around(4 * (x + offsets[0, y, x]), 4 * (y + offsets[1, y, x]), *4 * sizes[:, y, x])
            yield box, heat[:, y, x].max(), heat[:, y, x].argmax(), None

    (found,) = Detector(**fields).detect(heads, options=EVERY_ROW, backend=backend)
    assert_decodes(found, Sample(fields, heads, decode))


def test_a_grid_takes_decoded_keypoints(backend):
    sample = SAMPLES["rockchip_pose"]
    fields = {"family": "grid", "input_size": sample.fields["input_size"], "num_classes": 1, "reg_max": 16}
    fields |= {"columns": [["box", "class_scores"], ["keypoints"]], "box_coding": "distances"}
    fields |= {"score_activation": "sigmoid", "keypoint_shape": [17, 3], "keypoint_origin": "input"}
    (found,) = Detector(**fields).detect(sample.heads[::-1], options=EVERY_ROW, backend=backend)
    assert_decodes(found, sample)


def test_sizes_and_centers_in_the_wrong_order_are_refused():
    fields, (heat, sizes, centers, keypoints), _ = SAMPLES["centerface"]
    with pytest.raises(SpecMismatchError, match="Swap them"):
        Detector(**fields).detect([heat, centers, sizes, keypoints])


def test_the_stock_ultraface_is_refused_with_a_fix_that_keeps_its_preset():
    sample = SAMPLES["stock_ultraface"]
    fix = read_fix({"preset": "ultraface"}, sample.heads)
    assert "family" not in fix
    assert_decodes(Detector(preset="ultraface", **fix).detect(sample.heads, options=EVERY_ROW)[0], sample)


def pose_rows(box_unit, keypoint_unit):
    """Return a decoded pose head of 84 rows, with its boxes and its keypoints divided by those units."""
    random = np.random.default_rng(0)
    head = random.uniform(5, 60, (1, 56, 84))
    head[0, 4] = np.where(np.arange(84) == 40, 0.9, 0.001)
    head[0, 7::3] = 0.5
    head[0, :4] /= box_unit
    head[0, 5::3] /= keypoint_unit
    head[0, 6::3] /= keypoint_unit
    return head


@pytest.mark.parametrize("preset", ["yolov8-pose", "yolo26-pose"])
@pytest.mark.parametrize(
    ("units", "stated", "fix"),
    [
        ((64, 1), {}, {"normalized": True, "keypoints_normalized": False}),
        ((64, 1), {"normalized": True}, {"keypoints_normalized": False}),
        ((1, 64), {}, {"keypoints_normalized": True}),
        ((1, 64), {"normalized": False}, {"keypoints_normalized": True}),
        ((64, 64), {}, {"normalized": True}),
    ],
)
def test_keypoints_in_another_unit_are_refused_with_their_field(backend, preset, units, stated, fix):
    fields = {"preset": preset, "input_size": {"height": 64, "width": 64}}
    assert read_fix(fields | stated, [pose_rows(*units)]) == fix
    (found,) = Detector(**fields | stated | fix).detect([pose_rows(*units)], backend=backend)
    np.testing.assert_allclose(found.keypoints[0], pose_rows(1, 1)[0, 5:, 40].reshape(17, 3)[:, :2])


def test_a_stated_unit_of_keypoints_is_obeyed():
    detector = Detector(preset="yolov8-pose", input_size={"height": 64, "width": 64}, keypoints_normalized=False)
    with pytest.warns(match='"keypoints_normalized": true'):
        (found,) = detector.detect([pose_rows(1, 64)])
    assert found.keypoints.max() < 1


@pytest.mark.parametrize("heads", [[[], [], []], [np.empty((0, 5))] * 3, [np.zeros((1, 3, 5, 4))]])
def test_classes_with_no_rows_give_no_detections(backend, heads):
    (found,) = Detector(preset="hailo-nms", num_classes=3).detect(heads, score_threshold=0, backend=backend)
    assert len(found) == 0


def test_one_class_with_five_rows_is_a_list():
    rows = SAMPLES["hailo_list"].heads[4]
    (found,) = Detector(preset="hailo-nms", num_classes=1).detect([rows])
    np.testing.assert_allclose(found.scores, np.sort(rows[:, 4])[::-1])


@pytest.mark.parametrize(
    ("heads", "words"),
    [
        ([np.ones((2, 5))] * 2, "is a list of 2, but num_classes and columns imply"),
        ([np.ones((1, 3, 7, 5))], "one tensor [N, 3, 5, K]"),
        ([[], np.ones((2, 6)), []], "heads[1] has shape [2, 6]"),
        ([[], [], [[0, 0, np.nan, 1, 0.5]]], "heads[2][0, 2] is nan"),
        ([np.full((1, 3, 5, 2), np.inf)], "heads[0][0, 0, 0, 0] is inf"),
        ([np.ones((1, 3, 5, 2), np.uint8)], "means nothing without its scale"),
        ([[], [], [[20.5, 30, 200, 300, 0.5]] * 10], '{"normalized": false}'),
        ([], "is a list of 0"),
    ],
)
def test_bad_rows_by_class(heads, words):
    with pytest.raises(InputError) as caught:
        Detector(preset="hailo-nms", num_classes=3).detect(heads)
    assert words in str(caught.value)


def test_keypoints_of_another_shape_are_named():
    fields, (*levels, points), _ = SAMPLES["rockchip_pose"]
    with pytest.raises(BadShapeError, match=r"imply \[N, 17, 3, 126\] for the keypoints"):
        Detector(**fields).detect([*levels, points[:, :16]])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"preset": "blazeface", "rows_per_cell": [2, 2, 2]}, "rows_per_cell has 3 levels, but strides has 2"),
        ({"preset": "blazeface", "keypoint_origin": "input"}, "in a list of its own"),
        ({"preset": "blazeface", "objectness_weight": 0.6}, "which objectness_weight needs"),
        ({"preset": "fastestdet", "geometric_mean": True}, "but not both"),
        ({"preset": "fastestdet", "columns": [["center", "class_scores"]]}, "or else 'center' and 'size'"),
        ({"preset": "centerface", "box_coding": "distances"}, "distances need a 'box'"),
        ({"preset": "hailo-nms", "columns": [["box", "class_scores"]]}, "if the spec has rows_by_class"),
        ({"preset": "hailo-nms", "score_activation": "sigmoid"}, "a score of 0 marks padding"),
    ],
)
def test_bad_specs(fields, words):
    with pytest.raises(BadArgumentError) as caught:
        Detector(**fields)
    assert words in str(caught.value)


def test_a_nested_list_of_classes_is_not_taken_for_the_padded_form():
    """With five rows of five values in each class, the two have one shape."""
    rows = np.tile(np.float32([0.1, 0.2, 0.5, 0.6, 0.9]), (5, 1))
    with pytest.raises(BadShapeError, match="either way round"):
        Detector(preset="hailo-nms", num_classes=2).detect([[rows, rows]])
