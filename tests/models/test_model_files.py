"""`Detector.from_onnx`, and models in spec files."""

import json
import re

import numpy as np
import pytest

from boxwright import BadArgumentError, BadShapeError, BoxwrightWarning, Detector, SpecMismatchError
from boxwright.core.validation import as_mapping
from boxwright.models.spec_files import load_detectors
from tests.support.mismatches import MISMATCHES, SQUARE, cells, scored
from tests.support.onnx_samples import NAMES, RED_SQUARE, ULTRALYTICS, paint_photo, save_constant, save_finder


@pytest.fixture
def path(tmp_path):
    return tmp_path / "best.onnx"


def assert_finds_the_square(detector, path):
    import onnxruntime

    batch, images = detector.preprocess([paint_photo()])
    (found,) = detector.detect(onnxruntime.InferenceSession(path).run(None, {"images": batch}), images)
    assert found.class_ids.tolist() == [1]
    np.testing.assert_allclose(found.boxes, [RED_SQUARE], atol=1e-3)


@pytest.mark.parametrize(
    "export",
    [
        {},
        {"unit": (160, 128)},
        {"batch": "N", "sides": "HW"},
        {"last": True},
        {"pixels": "uint8"},
        {"pixels": "float16"},
    ],
)
def test_metadata_and_shapes_give_the_whole_spec(path, export):
    detector = Detector.from_onnx(save_finder(path, **export))
    assert (detector.spec.labels, detector.spec.options.iou_threshold) == (tuple(NAMES.values()), 0.7)
    assert_finds_the_square(detector, path)


def test_keywords_override_the_file(path):
    spec = Detector.from_onnx(save_finder(path), labels=list("abc"), options={"score_threshold": 0.5}).spec
    assert (spec.labels, spec.options.score_threshold, spec.options.iou_threshold) == (tuple("abc"), 0.5, 0.7)
    with pytest.raises(BadShapeError, match=r"best.onnx: its input is \[1, 3, 128, 160\], but input_size is 64 wide"):
        Detector.from_onnx(path, input_size={"height": 64, "width": 64})


@pytest.mark.parametrize(
    ("task", "more", "shapes", "preset"),
    [
        ("detect", {}, [(1, 7, 84)], "yolov8"),
        ("detect", {}, [(1, 300, 6)], "yolo26"),
        ("detect", {"names": "['a', 'b']"}, [(1, 6, 84)], "yolov8"),
        ("detect", {"names": "['a', 'b']"}, [(1, 300, 6)], "yolo26"),
        ("detect", {"description": "Ultralytics RT-DETR-l model"}, [(1, 300, 7)], "rtdetr"),
        ("segment", {}, [(1, 7 + 8, 84), (1, 8, 16, 16)], "yolov8-seg"),
        ("pose", {"kpt_shape": "[5, 2]"}, [(1, 7 + 10, 84)], "yolov8-pose"),
        ("obb", {}, [(1, 8, 84)], "yolov8-obb"),
        (None, {}, [(1, 252, 8)], "yolov5"),
    ],
)
def test_the_task_and_the_shapes_name_the_preset(path, task, more, shapes, preset):
    metadata = {"names": repr(NAMES), **({"task": task} if task else {}), **more}
    heads = list(map(np.zeros, shapes))
    detector = Detector.from_onnx(save_constant(path, heads, metadata))
    assert detector.spec.preset == preset
    assert len(detector.detect(heads)[0]) == 0


def test_with_no_metadata_the_values_decide(path):
    centers = [(x, y) for step in (8, 16, 32) for y in range(step // 2, 64, step) for x in range(step // 2, 96, step)]
    rows = np.c_[centers, np.random.default_rng(0).uniform(0.1, 1, (len(centers), 5)) * [30, 30, 0.01, 0.01, 0.01]]
    spec = Detector.from_onnx(save_constant(path, [rows.T[None]], {}, (64, 96))).spec
    assert (spec.family, spec.num_classes, spec.input_size.width) == ("yolov8_decoded", 3, 96)


@pytest.mark.parametrize(
    ("metadata", "export", "words"),
    [
        ({}, {"sides": "HW"}, "ONNX Runtime cannot run it"),
        ({"task": "detect", "names": "['a', 'b', 'c']"}, {"sides": "HW"}, "takes any size. Give its input_size"),
        (ULTRALYTICS | {"task": "classify"}, {}, "its task is 'classify'"),
        (ULTRALYTICS | {"names": "{0: 'a'}"}, {}, r"\[1, 7, 80\], do not fit"),
        (ULTRALYTICS | {"names": "print(1)"}, {}, "names is 'print.1.', which is not plain data"),
        (ULTRALYTICS | {"names": "[" * 9999}, {}, "not plain data"),
        (ULTRALYTICS, {"pixels": "int32"}, "its input is int32"),
    ],
)
def test_what_cannot_be_known_is_asked_for(path, metadata, export, words, capfd):
    with pytest.raises(ValueError, match=f"best.onnx: .*{words}"):
        Detector.from_onnx(save_finder(path, metadata, **export))
    assert capfd.readouterr() == ("", "")


def test_outputs_that_no_family_has_and_files_that_are_no_models(path):
    with pytest.raises(BadArgumentError, match="No such file"):
        Detector.from_onnx(path)
    with pytest.raises(BadArgumentError, match=r"not a detector, since its output is one row, \[1, 1000\]"):
        Detector.from_onnx(save_constant(path, [np.zeros((1, 1000))], {}))
    with pytest.raises(BadArgumentError, match=r"\[1, 2, 3\], are not clearly any family's. If it is not in docs"):
        Detector.from_onnx(save_constant(path, [np.zeros((1, 2, 3))], {}))
    path.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(BadArgumentError, match="only a Git LFS pointer"):
        Detector.from_onnx(path)


def test_a_model_stands_wherever_a_spec_does(path):
    assert_finds_the_square(Detector.from_file(save_finder(path)), path)
    table = {"short": "best.onnx", "long": {"model": "best.onnx", "labels": list("abc")}}
    file = path.with_name("detectors.json")
    file.write_text(json.dumps(table))
    specs = load_detectors(file) | load_detectors(path)
    assert {name: spec.labels[0] for name, spec in specs.items()} == {"short": "blue", "long": "a", "best": "blue"}


def test_a_served_file_that_gives_fractions_is_settled_as_from_onnx_does(path):
    (spec,) = load_detectors(save_finder(path, unit=(160, 128))).values()
    assert_finds_the_square(Detector(**as_mapping(spec)), path)


def test_what_the_metadata_says_is_not_stated_by_the_user(path):
    """A dynamic export's `imgsz` is only the size that it was traced at."""
    metadata = {"task": "detect", "names": "['a']", "imgsz": "[640, 640]"}
    heads = MISMATCHES["a wide input"].heads
    save_constant(path, [scored(cells(640, 640), 0).transpose(0, 2, 1)], metadata, "HW")
    with pytest.raises(SpecMismatchError, match='"height": 384, "width": 640'):
        Detector.from_onnx(path).detect(heads)
    with pytest.warns(BoxwrightWarning, match="5040 rows"):
        Detector.from_onnx(path, input_size=SQUARE).detect(heads)


@pytest.mark.parametrize("overrides", [{}, {"preset": "rtdetr"}])
@pytest.mark.parametrize("num_classes", [1, 2, 3])
@pytest.mark.parametrize(
    ("version", "more"),
    [
        ("8.4.190", {"head": "RTDETRDecoder", "end2end": "True"}),
        ("8.4.47", {"description": "Ultralytics rtdetr-l model trained on yolo26.yaml"}),
        ("8.4.47", {"description": "Ultralytics best model", "end2end": "True"}),
        ("8.4.46", {"description": "Ultralytics rtdetr-l model"}),
        ("8.3.0", {"description": "Ultralytics best model"}),
    ],
)
def test_each_of_ultralytics_rtdetr_exports(path, version, more, num_classes, overrides):
    """Its boxes are centers and sizes, as fractions of a stretched image."""
    random = np.random.default_rng(0)
    boxes = np.hstack([random.uniform(0.3, 0.7, (300, 2)), random.uniform(0.02, 0.2, (300, 2))])
    boxes[0] = [0.5, 0.25, 0.2, 0.1]
    scores = np.r_[0.9, np.linspace(0.1, 0, 299)]
    class_ids = (num_classes - 1 + np.arange(300)) % num_classes
    is_finished = version in ("8.4.190", "8.4.47")
    tail = np.c_[scores, class_ids] if is_finished else np.eye(num_classes)[class_ids] * scores[:, None] + 1e-9
    heads = [np.c_[boxes, tail][None]]
    metadata = {"task": "detect", "names": repr(list("abc"[:num_classes])), "version": version, **more}
    detector = Detector.from_onnx(save_constant(path, heads, metadata), **overrides)
    (found,) = detector.detect(heads, [{"height": 400, "width": 1000}])
    np.testing.assert_allclose(found.boxes, [[400, 80, 600, 120]])
    assert found.class_ids.tolist() == [num_classes - 1]


@pytest.mark.parametrize(("end2end", "preset"), [("True", "yolo26"), ("False", "yolov8")])
def test_end2end_tells_six_columns_apart(path, end2end, preset):
    metadata = {"task": "detect", "names": "['a', 'b']", "end2end": end2end, "head": "Detect"}
    assert Detector.from_onnx(save_constant(path, [np.zeros((1, 84, 6))], metadata)).spec.preset == preset


@pytest.mark.parametrize("named", [{}, {"preset": "yolo26"}, {"preset": "yolo26-obb"}])
@pytest.mark.parametrize(("end2end", "kept"), [("False", 1), ("True", 2)])
def test_an_oriented_file_suppresses_as_ultralytics_does(path, end2end, kept, named):
    """The two boxes have an IoU of 0.65, and a ProbIoU of 0.75. End to end, nothing is suppressed."""
    rows = np.zeros((1, 20, 6))
    rows[0, :2] = [[300, 300, 200, 100, 0.9, 0], [342, 300, 200, 100, 0.8, 0]]
    heads = [np.insert(rows, 5, 0, axis=2) if end2end == "True" else rows.transpose(0, 2, 1)]
    metadata = {"task": "obb", "names": "['ship']", "end2end": end2end, "head": "OBB26"}
    detector = Detector.from_onnx(save_constant(path, heads, metadata, (640, 640)), **named)
    assert len(detector.detect(heads)[0]) == kept


def test_naming_the_files_own_preset_changes_nothing(path):
    save_finder(path, ULTRALYTICS | {"description": "Ultralytics YOLO26n model"}, unit=(160, 128))
    assert as_mapping(Detector.from_onnx(path, preset="yolo26").spec) == as_mapping(Detector.from_onnx(path).spec)


def test_priors_that_only_one_preset_has_bring_that_preset(path):
    spec = Detector.from_onnx(save_constant(path, MISMATCHES["softmax"].heads, {}, (240, 320))).spec
    assert (spec.preset, spec.score_activation, spec.has_unconfirmed_pixels) == ("ultraface", "none", False)


def test_a_file_with_no_metadata_is_offered_only_specs_that_decode_it(path):
    case = MISMATCHES["sigmoids"]
    with pytest.raises(BadArgumentError, match="Give its spec") as caught:
        Detector.from_onnx(save_constant(path, case.heads, {}, (640, 640)))
    offered = [json.loads(text) for text in re.findall(r"\{.*?\}", str(caught.value))]
    assert case.right in offered
    for fields in offered:
        assert len(Detector.from_onnx(path, **fields).detect(case.heads)) == 1


def test_only_a_file_may_name_a_model(path):
    with pytest.raises(BadArgumentError, match="model"):
        Detector(preset="yolov8", model=str(save_finder(path)))
