import json

import numpy as np
import pytest

from boxwright import Detector, InputError
from boxwright.datasets.files import load_heads
from boxwright.models.spec_files import find_detector, load_detectors
from tests.support.samples import HELMETS, SSD, YOLO, assert_same_detections, helmet_head, ssd_heads, yolo_heads

TOML = """
[faces]
family = "ssd"
input_size = { height = 100, width = 200 }
num_classes = 3
priors = "data/priors.npy"
labels = "data/names.txt"
background_class = "none"
"""
LABELS = ("Fußgänger", "traffic light", "自行车")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/priors.npy", np.array(SSD["priors"], np.float32))
    (tmp_path / "data/names.txt").write_text("\n".join(LABELS), "utf-8")
    (tmp_path / "detectors.toml").write_text(TOML)
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_load_as_people_save_them(folder, encoding, newline):
    (folder / "detectors.toml").write_text(TOML, encoding, newline=newline)
    (folder / "data/names.txt").write_text(" \n".join(LABELS) + "\n\n", encoding, newline=newline)
    spec = load_detectors(folder / "detectors.toml")["faces"]
    assert (spec.labels, spec.background_class) == (LABELS, None)
    np.testing.assert_allclose(spec.priors, SSD["priors"])


def test_a_file_may_start_from_a_preset_and_take_its_name(folder):
    (folder / "detectors.toml").write_text(
        '[yolov8]\npreset = "yolov8"\nnum_classes = 3\nlabels = "data/names.txt"\n'
        "quantization = [{ scale = 0.5, zero_point = -128 }]"
    )
    detectors = load_detectors(folder / "detectors.toml")
    spec = find_detector(detectors, "yolov8")
    assert (spec.family, spec.labels, spec.quantization[0].zero_point) == ("yolov8_decoded", LABELS, -128)
    assert find_detector(detectors, "yolo11").num_classes == 80


def test_a_file_of_one_spec(tmp_path):
    spec = SSD | {"background_class": None, "labels": LABELS}
    (tmp_path / "one.JSON").write_text(json.dumps(spec, ensure_ascii=False), "utf-8-sig")
    got = Detector.from_file(tmp_path / "one.JSON").detect(ssd_heads())
    assert_same_detections(got, Detector(**spec).detect(ssd_heads()))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("detectors.toml", TOML.replace("= 3", "= 0"), "detector 'faces': num_classes must be at least 1"),
        ("detectors.toml", TOML.replace("priors.npy", "gone.npy"), "gone.npy: No such file"),
        ("detectors.toml", TOML + "oops", "end of document"),
        ("detectors.toml", TOML.replace("[faces]", ""), "must be a table of specs by name"),
        ("detectors.toml", 'preset = "yolov8"', "must be a table of specs by name"),
        ("detectors.toml", '["顔"]\npreset = "ultrafac"', "detector '顔': preset is 'ultrafac', which is not a preset"),
        ("detectors.toml", TOML + "quantization = [{ scale = 0 }]", "'faces': quantization[0].scale must be above 0"),
        ("detectors.toml", "faces = 3", "detector 'faces': A detector must be an object"),
        ("detectors.toml", TOML.encode("utf-16"), "not UTF-8"),
        ("data/names.txt", "one\ntwo\n", "labels has 2 names, but num_classes is 3"),
        ("data/priors.npy", "0.1, 0.2, 0.3, 0.4", "priors file"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(folder, name, content, words):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError) as caught:
        load_detectors(folder / "detectors.toml")
    assert str(caught.value).startswith(str(folder / "detectors.toml"))
    assert words in str(caught.value)


def test_a_spec_that_is_not_from_a_file_cannot_name_one(folder):
    with pytest.raises(InputError, match="labels must be a list"):
        Detector(**YOLO, labels=str(folder / "data/names.txt"))


def test_heads_keep_the_order_in_which_they_were_saved(tmp_path):
    np.savez_compressed(tmp_path / "heads.npz", z=yolo_heads()[0], a=yolo_heads()[1])
    assert [head.shape[2] for head in load_heads(tmp_path / "heads.npz")] == [2, 4]


def test_heads_that_cannot_be_read(tmp_path):
    np.savez(tmp_path / "pickled.npz", heads=np.array([{}]))
    np.savez(tmp_path / "cut.npz", *yolo_heads())
    (tmp_path / "cut.npz").write_bytes((tmp_path / "cut.npz").read_bytes()[:500])
    for name, words in (("pickled", "Object arrays"), ("cut", "it is not a .npz file"), ("gone", "No such file")):
        with pytest.raises(InputError, match=f"{name}.npz: {words}"):
            load_heads(tmp_path / f"{name}.npz")


def test_the_manuals_quantized_spec_works_from_a_file(tmp_path):
    (tmp_path / "helmets.toml").write_text(HELMETS)
    (found,) = Detector.from_file(tmp_path / "helmets.toml").detect([helmet_head()])
    assert found.labels == ("helmet",)
    np.testing.assert_allclose(found.boxes, [np.array([75, 75, 125, 125]) * 0.0042 * 640], rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('{"a": {"preset": "yolov8"}, "a": {"preset": "yolox"}}', "a"),
        ('{"a": {"preset": "yolov8", "preset": "yolox"}}', "preset"),
        ('{"a": {"preset": "yolox"}, "a": {"preset": "yolox"}}', None),
    ],
)
def test_a_name_with_two_values_is_refused(tmp_path, text, name):
    path = tmp_path / "detectors.json"
    path.write_text(text)
    if name is None:
        assert load_detectors(path)["a"].family == "yolox"
    else:
        with pytest.raises(InputError, match=f"detectors.json: '{name}' is given twice"):
            load_detectors(path)
