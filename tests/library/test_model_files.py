"""`Detector.from_onnx`, and models in spec files."""

import json

import numpy as np
import pytest

from boxwright import BadArgumentError, BadShapeError, Detector
from boxwright.spec_files import load_detectors
from tests.onnx_samples import NAMES, RED_SQUARE, ULTRALYTICS, paint_photo, save_constant, save_finder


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
    centres = [(x, y) for step in (8, 16, 32) for y in range(step // 2, 64, step) for x in range(step // 2, 96, step)]
    rows = np.c_[centres, np.random.default_rng(0).uniform(0.1, 1, (len(centres), 5)) * [30, 30, 0.01, 0.01, 0.01]]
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
        (ULTRALYTICS, {"pixels": "int32"}, r"its input is tensor\(int32\)"),
    ],
)
def test_what_cannot_be_known_is_asked_for(path, metadata, export, words, capfd):
    with pytest.raises(ValueError, match=f"best.onnx: .*{words}"):
        Detector.from_onnx(save_finder(path, metadata, **export))
    assert capfd.readouterr() == ("", "")


def test_outputs_that_no_family_has_and_files_that_are_no_models(path):
    with pytest.raises(BadArgumentError, match="No such file"):
        Detector.from_onnx(path)
    with pytest.raises(BadArgumentError, match=r"\[1, 1000\], are not clearly any family's. Give its preset"):
        Detector.from_onnx(save_constant(path, [np.zeros((1, 1000))], {}))
    path.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(BadArgumentError, match="ONNX Runtime cannot load it"):
        Detector.from_onnx(path)


@pytest.mark.parametrize("may_run", [True, False])
def test_a_model_stands_wherever_a_spec_does(path, may_run):
    assert_finds_the_square(Detector.from_file(save_finder(path)), path)
    table = {"short": "best.onnx", "long": {"model": "best.onnx", "labels": list("abc")}}
    (file := path.with_name("detectors.json")).write_text(json.dumps(table))
    specs = load_detectors(file, may_run=may_run) | load_detectors(path, may_run=may_run)
    assert {name: spec.labels[0] for name, spec in specs.items()} == {"short": "blue", "long": "a", "best": "blue"}


def test_a_server_needs_a_preset_where_there_is_no_metadata(path):
    with pytest.raises(BadArgumentError, match=r"the server runs no model to find out\. Give its preset"):
        load_detectors(save_finder(path, {}), may_run=False)
    (file := path.with_name("detectors.toml")).write_text('own = {model="best.onnx", preset="yolov8", num_classes=3}')
    assert load_detectors(file, may_run=False)["own"].input_size.width == 160


def test_only_a_file_may_name_a_model(path):
    with pytest.raises(BadArgumentError, match="model"):
        Detector(preset="yolov8", model=str(save_finder(path)))
