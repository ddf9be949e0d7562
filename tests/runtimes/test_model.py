"""`Model` finds the same square with each runtime, and so do the commands and spec files."""

import inspect
import json
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from boxwright import BadArgumentError, BadShapeError, Detector, Model, Quantized
from boxwright.core.files import check_not_an_input
from boxwright.models import list_detector_files, load_detectors
from boxwright.runtimes import list_model_files, open_model
from tests.support.onnx_samples import NAMES, RED_SQUARE, ULTRALYTICS, onnx, paint_photo, save_finder
from tests.support.runtime_samples import (
    BOX_SCALE,
    DESCRIPTION,
    SCORE_SCALE,
    save_openvino_finder,
    save_tflite_finder,
)

SAVERS = {"best.onnx": save_finder, "best.tflite": save_tflite_finder, "best_openvino_model": save_openvino_finder}
INT8_PIXELS = ("int8", 1 / 255, -128)


@pytest.fixture(params=SAVERS)
def path(request, tmp_path):
    return SAVERS[request.param](tmp_path / request.param)


def paint_square(column):
    """Return an image of the input's own size with one red cell, and that cell's box."""
    pixels = np.full((128, 160, 3), 255, np.uint8)
    pixels[32:48, 16 * column : 16 * column + 16, 1:] = 0
    return pixels, [16 * column, 32, 16 * column + 16, 48]


def save_size_reporter(path):
    """Save a model with a batch of 2 and any size. Its one row's score is its input's height, over 128."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        reporter (float[2, 3, H, W] images) => (float[2, 1, 6] output0)
        <float[2, 1, 6] box = {0, 0, 20, 20, 0, 0, 0, 0, 20, 20, 0, 0}, float[6] step = {0, 0, 0, 0, 0.0078125, 0}> {
            height = Shape <start = 2, end = 3> (images)
            real = Cast <to = 1> (height)
            score = Mul (real, step)
            output0 = Add (box, score)
        }""")
    onnx.helper.set_model_props(model, ULTRALYTICS | {"imgsz": "[128, 128]", "args": "{'dynamic': True, 'nms': True}"})
    onnx.save(model, path)
    return path


def list_boxes(results):
    return [found.boxes.round().tolist() for found in results]


def test_every_kind_of_image_in_one_call(path, tmp_path):
    image = paint_photo()
    image.save(tmp_path / "image.png")
    small, small_box = paint_square(3)
    results = Model(path).predict([tmp_path / "image.png", image, small, np.asarray(image)])
    assert list_boxes(results) == [[RED_SQUARE], [RED_SQUARE], [small_box], [RED_SQUARE]]
    assert {found.labels for found in results} == {(NAMES[1],)}


def test_metadata_has_one_form(path):
    assert open_model(path).metadata == ULTRALYTICS


def test_older_tflite_metadata_is_a_python_literal(tmp_path):
    path = save_tflite_finder(tmp_path / "best.tflite", None)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("temp_meta.txt", str(DESCRIPTION))
    assert open_model(path).metadata == ULTRALYTICS


def test_outputs_are_in_their_makers_order(tmp_path):
    model = open_model(save_tflite_finder(tmp_path / "best.tflite"))
    assert model.output_names == ["PartitionedCall:0", "PartitionedCall:1"]
    assert model.output_shapes == [[1, 80, 4], [1, 80, 3]]


def test_openvino_keeps_names_and_computes_in_float32(tmp_path):
    image = np.random.default_rng(0).random((1, 3, 128, 160), np.float32) * np.float32([1, 0.1, 0.1])[:, None, None]
    (expected,) = open_model(save_finder(tmp_path / "best.onnx")).run(image, {})
    model = open_model(save_openvino_finder(tmp_path / "best") / "best.xml")
    assert model.output_names == ["output0"]
    np.testing.assert_allclose(model.run(image, {})[0], expected, rtol=1e-4, atol=1e-7)


def test_color_order_describes_only_arrays(tmp_path):
    model = Model(save_finder(tmp_path / "best.onnx"))
    image = paint_photo()
    bgr = np.asarray(image)[..., ::-1]
    bgra = np.dstack([bgr, bgr[..., 0]])
    assert model.predict(bgr)[0].labels == (NAMES[0],)
    assert {found.labels for found in model.predict([bgr, bgra, image], color_order="bgr")} == {(NAMES[1],)}
    batch, _ = model.detector.preprocess([bgr], color_order="bgr")
    np.testing.assert_array_equal(batch, model.detector.preprocess([image])[0])
    with pytest.raises(BadArgumentError, match="color_order must be"):
        model.predict(bgr, color_order="BGR ")


@pytest.mark.parametrize(
    ("name", "batch"), [*((name, 3) for name in SAVERS), ("best.onnx", "N"), ("best_openvino_model", "N")]
)
def test_any_number_of_images_for_any_batch(tmp_path, name, batch):
    model = Model(SAVERS[name](tmp_path / name, batch=batch))
    images, boxes = zip(*map(paint_square, range(4)), strict=True)
    assert list_boxes(model.predict(iter(images))) == [[box] for box in boxes]
    assert model.predict([]) == []


def test_an_image_gets_its_own_input_size_whatever_the_others_are(tmp_path):
    model = Model(save_size_reporter(tmp_path / "best.onnx"))
    wide = np.zeros((32, 128, 3), np.uint8)
    square = np.zeros((128, 128, 3), np.uint8)
    scores = [found.scores[0] for found in model.predict([wide, square, wide])]
    np.testing.assert_allclose(scores, [32 / 128, 1, 32 / 128])


def test_one_run_takes_what_the_batch_holds(tmp_path):
    images, boxes = zip(*map(paint_square, range(3)), strict=True)
    dynamic = Model(save_tflite_finder(tmp_path / "dynamic.tflite", batch=-1))
    assert list_boxes(dynamic.detector.detect(*dynamic.run(images))) == [[box] for box in boxes]
    assert list_boxes(dynamic.predict(images[1])) == [[boxes[1]]]
    with pytest.raises(BadShapeError, match=r"fixed\.tflite: it takes batches of 2, but was given 3 images"):
        Model(save_tflite_finder(tmp_path / "fixed.tflite", batch=2)).run(images)


def test_tiles_options_and_overrides(tmp_path):
    model = Model(save_finder(tmp_path / "best.onnx"), labels=["a", "b", "c"])
    pixels = np.full((160, 480, 3), 255, np.uint8)
    pixels[40:60, 356:376, 1:] = 0
    (found,) = model.predict(pixels, tile=160, tile_overlap=0, score_threshold=0.1)
    assert found.labels == ("b",)
    np.testing.assert_allclose(found.boxes, [[360, 40, 380, 60]])
    assert len(model.predict(paint_photo(), options={"classes": ["a"]})[0]) == 0


def test_threads_share_a_model(path):
    model = Model(path)
    images, boxes = zip(*(paint_square(index % 10) for index in range(80)), strict=True)
    with ThreadPoolExecutor(8) as pool:
        results = [found for (found,) in pool.map(model.predict, images)]
    assert list_boxes(results) == [[box] for box in boxes]


@pytest.mark.parametrize("pixels", [INT8_PIXELS, ("uint8", 1 / 100, 60), ("int16", 1 / 32767, 0)], ids=str)
def test_a_quantized_file_uses_its_own_scales(tmp_path, pixels):
    (expected,) = Model(save_finder(tmp_path / "best.onnx")).predict(paint_photo())
    model = Model(save_tflite_finder(tmp_path / "best.tflite", pixels=pixels))
    (found,) = model.predict(paint_photo())
    assert list_boxes([found]) == [[RED_SQUARE]]
    np.testing.assert_allclose(found.scores, expected.scores, atol=1 / 256)

    heads, images = model.run(paint_photo())
    assert all(isinstance(head, Quantized) for head in heads)
    assert [(rule.scale, rule.zero_point) for rule in model.detector.spec.quantization] == [BOX_SCALE, SCORE_SCALE]
    bare_heads = [head.array for head in reversed(heads)]
    assert list_boxes(Detector.from_file(tmp_path / "best.tflite").detect(bare_heads, images)) == [[RED_SQUARE]]


def test_a_quantized_input_shows_that_it_takes_other_pixels(tmp_path):
    path = save_tflite_finder(tmp_path / "best.tflite", pixels=("uint8", 1.0, 0))
    with pytest.raises(BadArgumentError, match="takes values from 0 to 255, but black and white are 1 apart"):
        Model(path)
    assert Model(path, preprocessing={"std": 1}).detector.spec.preprocessing.std == 1


def test_help_shows_the_keywords():
    assert {"preset", "labels", "input_size"} <= set(inspect.signature(Model).parameters)
    assert {"color_order", "tile", "score_threshold"} <= set(inspect.signature(Model.predict).parameters)


def test_spec_files_name_any_model(path, tmp_path):
    table = tmp_path / "detectors.json"
    table.write_text(json.dumps({"short": path.name, "long": {"model": path.name, "labels": ["a", "b", "c"]}}))
    detectors = load_detectors(table)
    assert detectors["short"].labels == tuple(NAMES.values())
    assert detectors["long"].labels == ("a", "b", "c")
    assert list(load_detectors(path)) == [path.stem]
    model_files = set(path.iterdir()) if path.is_dir() else {path}
    assert model_files <= set(list_detector_files(None, table))


@pytest.mark.parametrize("name", ["model/infer_cfg.yml", "model/config.json", "preprocessor_config.json"])
def test_an_output_never_replaces_a_description(tmp_path, name):
    (tmp_path / "model").mkdir()
    (tmp_path / name).touch()
    with pytest.raises(BadArgumentError, match="would replace the input"):
        check_not_an_input(tmp_path / name, list_model_files(tmp_path / "model/best.onnx"))


@pytest.mark.parametrize("name", ["best.tflite", "best_openvino_model"])
def test_the_commands_take_it(boxwright, tmp_path, name):
    SAVERS[name](tmp_path / name)
    paint_photo().save(tmp_path / "a.png")
    assert np.rint(json.loads(boxwright(f"predict {name} a.png --json"))["boxes"]).tolist() == [RED_SQUARE]
    assert '"preset": "yolov8"' in boxwright(f"inspect {name}")
    annotations = {
        "images": [{"id": 1, "file_name": "a.png", "height": 256, "width": 640}],
        "categories": [{"id": 1, "name": NAMES[1]}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [192, 128, 64, 64]}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(annotations))
    command = f"eval {name} --annotations labels.json --images ."
    assert json.loads(boxwright(f"{command} --json"))["AP"] == pytest.approx(1)
    for file in (tmp_path / name).glob("*"):
        assert "would replace the input" in boxwright(f"{command} --report {file}", status=1)


def test_no_runtime_prints(path):
    program = "import sys, numpy, boxwright; boxwright.Model(sys.argv[1]).predict(numpy.zeros((9, 9, 3), 'u1'))"
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, check=True)
    assert done.stdout + done.stderr == b""
