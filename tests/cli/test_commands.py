"""The command, run as people run it."""

import json
import re

import numpy as np
import pytest
from PIL import Image

from benchmarks.servers import BOXWRIGHT, serving
from boxwright import Detector
from boxwright.postprocess.backend import CPU
from boxwright_cli import demo
from boxwright_client import Client
from tests.support.samples import HELMETS, SSD, YOLO, assert_same_detections, helmet_head, ssd_heads, yolo_heads
from tests.support.servers import NO_GPU


@pytest.fixture(autouse=True)
def _files(tmp_path):
    np.savez(tmp_path / "heads.npz", *yolo_heads(1))
    (tmp_path / "spec.json").write_text(json.dumps(YOLO))
    Image.new("RGB", (300, 200), "white").save(tmp_path / "photo.png")


def test_the_demo_finds_what_it_drew(boxwright, tmp_path):
    printed = boxwright("demo")
    rows = re.findall(r"^ +([a-z]+) +0\.\d+((?: +[\d.]+){4})", printed, re.MULTILINE)
    found = sorted((label, [float(corner) for corner in corners.split()]) for label, corners in rows)
    assert found == [(label, pytest.approx(box, abs=2)) for label, box in sorted(demo.OBJECTS)]
    assert "synthetic" in printed
    with Image.open(tmp_path / "demo.png") as picture:
        assert picture.getpixel((60, 250)) != demo.paint_scene().getpixel((60, 250))


def test_json_is_the_routes_answer_in_process_and_through_a_server(boxwright, http, url, detectors_file):
    request = {"detector": "street", "heads": [head.tolist() for head in yolo_heads(1)]}
    request |= {"images": [{"height": 200, "width": 300}], "options": {"score_threshold": 0.4, "multi_label": True}}
    wanted = http.post("/v1/detect", json=request).json()
    line = "detect heads.npz --detector street --image photo.png --score-threshold 0.4 --multi-label --json"
    assert json.loads(boxwright(line, "--url", url)) == wanted
    assert json.loads(boxwright(line, "--detectors", detectors_file)) == wanted


def test_inspect_prints_a_spec_that_detect_takes(boxwright, tmp_path, http):
    output = np.zeros((1, 84, 2100), np.float32)
    output[0, :4] = 0.25
    output[0, 4 + 15, 7] = 0.875
    np.savez(tmp_path / "heads.npz", output)
    printed = boxwright("inspect heads.npz")
    assert "1. yolov8_decoded, 80 classes" in printed
    (tmp_path / "spec.json").write_text(re.search(r"\{.*\}", printed)[0])
    assert re.search(r"15 +0.875 +40.0 +40.0 +120.0 +120.0", boxwright("detect heads.npz --detector spec.json"))
    request = {"heads": [{"dtype": "float32", "shape": output.shape, "data": output.ravel().tolist()}]}
    request["input_size"] = {"height": 160, "width": 640}
    assert (
        json.loads(boxwright("inspect heads.npz --json --input-size 640x160"))
        == http.post("/v1/inspect", json=request).json()
    )


def test_a_preset_by_name_and_its_warning(boxwright, tmp_path, url):
    np.savez(tmp_path / "heads.npz", np.full((1, 84, 100), 0.5, np.float32))
    for where in ("", f"--url {url}"):
        answer = json.loads(boxwright(f"detect heads.npz --detector yolov8 --json {where}", PYTHONWARNINGS="ignore"))
        assert answer["results"][0]["labels"] == ["person"]
        assert [warning["code"] for warning in answer["warnings"]] == ["already_normalized"]


def test_labels_stay_text_in_the_table(boxwright, url):
    printed = boxwright("detect heads.npz --detector street --max-detections 20 --url", url)
    assert all(label in printed for label in ("Fußgänger", "[bold]自行车", r"<b>\x1b[2J", "There were more"))


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_labels_survive_an_output_that_cannot_encode_them(boxwright, tmp_path, encoding):
    (tmp_path / "spec.json").write_text(json.dumps(YOLO | {"labels": ["車"] * YOLO["num_classes"]}))
    line = "detect heads.npz --detector spec.json"
    assert r"\u8eca" in boxwright(line, PYTHONIOENCODING=encoding)
    (result,) = json.loads(boxwright(line, "--json", PYTHONIOENCODING=encoding))["results"]
    assert set(result["labels"]) == {"車"}


def test_an_empty_detectors_file_has_no_names(boxwright, tmp_path):
    (tmp_path / "empty.toml").touch()
    assert "no named detectors" in boxwright("detect heads.npz --detector a --detectors empty.toml", status=1)


def test_the_drawing_frames_the_box_on_the_upright_photo(boxwright, tmp_path):
    codes, logits = (np.zeros_like(head) for head in ssd_heads(1))
    logits[0, :, 0] = 5
    logits[0, 3, 1] = 9
    np.savez(tmp_path / "heads.npz", codes, logits)
    (tmp_path / "spec.json").write_text(json.dumps(SSD))
    exif = Image.Exif()
    exif[0x0112] = 6  # a phone held upright
    Image.new("L", (400, 300), "white").save(tmp_path / "photo.jpg", exif=exif)
    boxwright("detect heads.npz --detector spec.json --image photo.jpg --draw out.png")
    with Image.open(tmp_path / "out.png") as picture:
        assert picture.size == (300, 400)
        inked = (np.array(picture) < 250).any(axis=2)
    assert np.flatnonzero(inked[200])[[0, -1]].tolist() == pytest.approx([90, 120], abs=1)
    assert np.flatnonzero(inked[:, 105])[-1] == pytest.approx(240, abs=1)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("detect gone.npz --detector spec.json", "gone.npz: No such file"),
        ("detect heads.npz --detector porch-9", "no named detectors. The presets are yolov3, "),
        ("detect heads.npz --detector yolov3-tiny", "imply [N, 255, 13, 13] for stride 32"),
        ("detect heads.npz --detector spec.json --image photo.png --draw out.png --font no.ttf", "cannot be loaded"),
        ("inspect heads.npz --input-size 64,96", "like 640 or 640x384"),
        (
            "inspect heads.npz --input-size 64x96",
            "the heads float32 [1, 16, 2, 3], float32 [1, 16, 4, 6]",
        ),
        ("detect heads.npz --detector spec.json --draw out.png", "--draw needs --image"),
        ("detect heads.npz --detector spec.json --image spec.json", "cannot identify image"),
        ("detect heads.npz --detector spec.json --image photo.png --draw out.xyz", "out.xyz: unknown file extension"),
        ("detect heads.npz --detector spec.json --score-threshold 25", "score_threshold must be"),
        ("serve --backend cuda", "CUDA"),
        ("serve --backend cuda --workers 2", "CUDA"),
        ("serve --workers 0", "--workers (or BOXWRIGHT_WORKERS) is 0"),
        ("serve --detectors spec.json", "spec.json: it holds one spec"),
        ("selftest --backend cuda", "CUDA"),
    ],
)
def test_a_mistake_gets_one_clear_line(boxwright, line, words):
    (message,) = boxwright(line, status=1).splitlines()
    assert words in message


@pytest.mark.native
def test_selftest(boxwright):
    assert boxwright("selftest").endswith("75 of 75 checks pass: native on cpu.\n")
    assert boxwright("selftest --backend numpy").endswith("45 of 45 checks pass: numpy on cpu.\n")


@pytest.mark.parametrize("workers", ["1", "2"])
def test_serve_takes_flags_over_the_environment_and_says_why_it_uses_the_cpu(detectors_file, workers):
    environment = {"BOXWRIGHT_MAX_BATCH": "5", "BOXWRIGHT_DETECTORS": str(detectors_file)}
    wanted = Detector(**SSD, background_class=None).detect(ssd_heads())
    command = [*BOXWRIGHT, "serve", "--workers", workers, "--max-batch", "7"]
    with serving(command, **environment, **NO_GPU) as server, Client(server.url) as client:
        assert server.info["limits"]["max_batch"] == 7
        assert_same_detections(client.detect("ssd/ünï 1", ssd_heads()), wanted)
        assert server.log.read_text().count(". CUDA needs CuPy") == 1
        assert server.info["backend"] == CPU.name


def test_a_port_that_is_taken(boxwright, url):
    port = url.rpartition(":")[2]
    complaint = boxwright(f"serve --backend numpy --port {port}", status=1).splitlines()[-1]
    assert complaint.startswith(f"boxwright: --host 127.0.0.1 --port {port}: Address already in use")


def test_a_spec_file_with_quantization_works_in_each_command(boxwright, tmp_path, url):
    (tmp_path / "helmets.toml").write_text(HELMETS)
    (tmp_path / "detectors.toml").write_text(f"[helmets]{HELMETS}")
    (tmp_path / "saved").mkdir()
    np.savez(tmp_path / "saved/0.npz", helmet_head())
    coco = {
        "images": [{"id": 0, "file_name": "0.jpg", "height": 640, "width": 640}],
        "categories": [{"id": 1, "name": "head"}, {"id": 2, "name": "helmet"}],
        "annotations": [{"id": 1, "image_id": 0, "category_id": 2, "bbox": [201.6, 201.6, 134.4, 134.4]}],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    for detector in ("helmets.toml", f"helmets.toml --url {url}", "helmets --detectors detectors.toml"):
        answer = json.loads(boxwright(f"detect saved/0.npz --json --resize stretch --detector {detector}"))
        assert answer["results"][0]["labels"] == ["helmet"]
        figures = json.loads(boxwright(f"eval saved --annotations coco.json --json --detector {detector}"))
        assert figures["AP"] == pytest.approx(1)
