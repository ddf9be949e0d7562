import numpy as np
import pytest

from benchmarks.measure import peak_megabytes
from boxwright import BadArgumentError, Detector, Quantized, ops
from tests.support.family_samples import FAMILIES, in_some_layout, quantized, random_detector
from tests.support.samples import LEVEL, SSD, YOLO, assert_same_detections, random_options, ssd_heads, yolo_heads

pytestmark = pytest.mark.filterwarnings("ignore:The scores in .* move in steps")


def widened(integers, scale, zero_point):
    return (integers.astype(np.float32) - zero_point) * np.float32(scale)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2"])
@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "end_to_end"])
def test_integers_give_exactly_what_they_stand_for(backend, family, dtype):
    random = np.random.default_rng(ord(dtype[0]) + int(dtype[1]))
    spec, heads = random_detector(random, family)
    parts = [quantized(head, dtype) for head in in_some_layout(random, spec, heads)]
    options = random_options(random, spec["num_classes"]) | {"score_threshold": 1 / 64, "classes": None, "clip": False}
    options |= {"class_thresholds": {}, "backend": backend}
    wanted = Detector(**spec).detect([widened(*part) for part in parts], **options)

    assert_same_detections(Detector(**spec).detect([Quantized(*part) for part in parts], **options), wanted)
    scales = [{"scale": scale, "zero_point": zero_point} for _, scale, zero_point in parts]
    got = Detector(**spec, quantization=scales).detect([part[0] for part in parts][::-1], **options)
    assert_same_detections(got, wanted)


def test_a_specs_scales_are_for_integers_that_carry_none():
    parts = [quantized(head, "i1") for head in yolo_heads()]
    wanted = Detector(**YOLO).detect([widened(*part) for part in parts])
    detector = Detector(**YOLO, quantization=[{"scale": 7}, {"scale": parts[1][1], "zero_point": parts[1][2]}])
    for first in (Quantized(*parts[0]), widened(*parts[0])):
        for second in (parts[1][0], parts[1][0].tolist(), parts[1][0].astype("i4"), widened(*parts[1]).tolist()):
            assert_same_detections(detector.detect([first, second]), wanted)


def test_a_quantized_probability_may_be_far_above_1(backend):
    detector = Detector(family="yolov5_decoded", input_size={"height": 9, "width": 9}, num_classes=1)
    rows = np.zeros((1, 64, 6), np.uint8)
    rows[0, 33] = 200, 200, 100, 100, 10, 250
    (found,) = detector.detect([Quantized(rows, 0.01)], score_threshold=0.24, backend=backend)
    assert found.scores == pytest.approx([0.25])


def test_a_quantized_class_is_rounded(backend):
    detector = Detector(family="end_to_end", input_size={"height": 9, "width": 9}, num_classes=3)
    (found,) = detector.detect([Quantized(np.array([[[0, 0, 9, 9, 3, 7]]], "u1"), 0.3)], backend=backend)
    assert found.class_ids.tolist() == [2]
    with pytest.raises(BadArgumentError, match="is 10, which stands for 3, but a class"):
        detector.detect([Quantized(np.array([[[0, 0, 9, 9, 3, 10]]], "u1"), 0.3)], backend=backend)


@pytest.mark.parametrize("scale", [1e-300, 1e-9])
def test_a_bound_beyond_the_dtype_is_no_trouble(backend, scale):
    heads = [np.full((1, 7, channels), -3, np.int8) for channels in (4, 3)]
    detector = Detector(**SSD, score_activation="none", quantization=[{"scale": 1}, {"scale": scale, "zero_point": -3}])
    assert [len(detector.detect(heads, score_threshold=least, backend=backend)[0]) for least in (0, 0.5)] == [7, 0]


@pytest.mark.parametrize(("preset", "shapes"), [("yolov5", [(1, 25200, 85)]), ("yolov8", [(1, 84, 34000)])])
def test_only_survivors_are_widened(preset, shapes):
    heads = [Quantized(np.zeros(shape, np.uint8), 1 / 255) for shape in shapes]
    detector = Detector(preset=preset)
    detector.detect(heads)  # the first call imports the decoder and fills its tables
    assert 1e6 * peak_megabytes(lambda: detector.detect(heads)) < heads[0].array.nbytes / 4


def test_every_operator_takes_a_quantized_tensor(backend):
    part = quantized(yolo_heads()[0], "u1")
    sizes = [[50, 70]] * 2
    got, wanted = (ops.yolo_box(x, sizes, **LEVEL, backend=backend) for x in (Quantized(*part), widened(*part)))
    np.testing.assert_array_equal(got.scores, wanted.scores, strict=True)
    assert wanted.scores.any()


@pytest.mark.parametrize(
    ("head", "field", "words"),
    [
        (np.ones((2, 7, 4), "u1"), "heads[0]", "uint8, which means nothing without its scale"),
        (Quantized(np.ones((2, 7, 4), "u1"), 0), "heads[0].scale", "must be above 0"),
        (Quantized(np.ones((2, 7, 4), "u1"), float("nan")), "heads[0].scale", "must be above 0"),
        (Quantized(np.ones((2, 7, 4), "u1"), 1, 0.5), "heads[0].zero_point", "a whole number"),
        (Quantized(np.ones((2, 7, 4), "f4"), 1), "heads[0]", "only integers take a scale"),
        ({"dtype": "int8", "shape": [1], "data": [1], "zero_point": 3}, "heads[0].scale", "must be a number"),
    ],
)
def test_bad_scales(head, field, words):
    with pytest.raises(BadArgumentError, match=words) as caught:
        Detector(**SSD).detect([head, ssd_heads()[1]])
    assert caught.value.field == field
