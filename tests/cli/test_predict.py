"""`boxwright predict`, and model files at the other doors."""

import json
import re
import zipfile

import numpy as np
import pytest
from PIL import Image

from boxwright import Detector, lay_out_tiles
from tests.postprocess.test_tiles import SPEC, see
from tests.support.onnx_samples import NAMES, RED_SQUARE, paint_photo, save_finder
from tests.support.servers import cpu_server


@pytest.fixture(autouse=True)
def _files(tmp_path):
    save_finder(tmp_path / "best.onnx")
    (tmp_path / "photos/more").mkdir(parents=True)
    paint_photo().save(tmp_path / "photos/a.png")


def boxes_by_file(printed):
    return {line["file"]: np.rint(line["boxes"]).tolist() for line in map(json.loads, printed.splitlines())}


@pytest.mark.parametrize("batch", [1, 3, "N"])
def test_a_folder_as_people_keep_it(boxwright, tmp_path, batch):
    save_finder(tmp_path / "best.onnx", batch=batch)
    photo = paint_photo()
    folder = tmp_path / "photos"
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(folder / "more/a.JPG", exif=exif, quality=99)
    photo.convert("RGBA").save(folder / "写真 1.png")
    photo.convert("L").save(folder / "grey.gif")
    for name in ("notes.txt", "._a.png", ".DS_Store"):
        (folder / name).write_text("no photo")
    found = boxes_by_file(boxwright("predict best.onnx photos --json --draw photos/drawn"))
    names = ["photos/a.png", "photos/写真 1.png", "photos/more/a.JPG"]
    assert found == {"photos/grey.gif": []} | {name: [RED_SQUARE] for name in names}
    with Image.open(folder / "drawn/more/a.JPG") as drawing:
        assert drawing.size == photo.size
        assert drawing.getpixel((200, 124)) != pytest.approx((255, 255, 255), abs=30)
    assert len(list(folder.glob("drawn/**/*.*"))) == 4


def test_a_broken_photo_is_named_and_the_rest_are_done(boxwright, tmp_path):
    (tmp_path / "photos/0.png").write_bytes((tmp_path / "photos/a.png").read_bytes()[:300])
    (tmp_path / "photos/1.jpg").touch()
    complaint = boxwright("predict best.onnx photos --draw out", status=1)
    assert re.findall(r"skipped photos/(\S+):", complaint) == ["0.png", "1.jpg"]
    assert "2 of 3 images could not be read" in complaint
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.png"]


def test_the_table_the_options_and_a_server(boxwright, url):
    assert re.search(
        rf"{NAMES[1]} +0.9\d+ +192.0 +128.0 +256.0 +192.0", boxwright("predict best.onnx photos --url", url)
    )
    assert "Nothing found" in boxwright("predict best.onnx photos/a.png --class blue")


def test_tiles_find_what_is_too_small_in_the_whole(boxwright, tmp_path):
    save_finder(tmp_path / "best.onnx", batch=4)
    photo = Image.new("RGB", (608, 128), "white")
    photo.paste("red", (96, 48, 112, 64))  # which two tiles see
    photo.save(tmp_path / "photos/a.png")
    assert boxes_by_file(boxwright("predict best.onnx photos --json")) == {"photos/a.png": []}
    tiled = boxwright("predict best.onnx photos --json --tile 128 --tile-overlap 0.25")
    assert boxes_by_file(tiled) == {"photos/a.png": [[96, 48, 112, 64]]}


def test_what_is_missing_is_asked_for_by_its_flag(boxwright, tmp_path):
    save_finder(tmp_path / "best.onnx", {"task": "detect", "names": repr(NAMES)}, sides="HW")
    assert "Give its input_size. The flag is --input-size." in boxwright("predict best.onnx photos", status=1)
    found = boxes_by_file(boxwright("predict best.onnx photos --json --input-size 160x128 --detector yolov8"))
    assert found == {"photos/a.png": [RED_SQUARE]}


@pytest.mark.parametrize(
    ("line", "words"), [("photos --draw photos", "would write over"), ("photos/more", "There is no image")]
)
def test_mistakes(boxwright, line, words):
    assert words in boxwright(f"predict best.onnx {line}", status=1)


def test_a_pytorch_file_is_not_taken_for_anything_else(boxwright, tmp_path):
    with zipfile.ZipFile(tmp_path / "best.pt", "w") as file:
        file.writestr("data.pkl", "")
    assert "Export it to ONNX" in boxwright("predict best.pt photos", status=1)
    assert "Export it to ONNX" in boxwright("eval best.pt --annotations photos", status=1)
    assert "not a .npz file" in boxwright("inspect best.pt", status=1)


def test_inspect_prints_a_models_spec(boxwright):
    spec = Detector(**json.loads(re.search(r"\{.*\}", boxwright("inspect best.onnx"))[0])).spec
    assert (spec.input_size.width, spec.num_classes) == (160, 3)


def test_a_server_reads_a_model_and_merges_tiles(tmp_path, call):
    tiles = lay_out_tiles(100, 300, 100)
    head = see([[5, 20, 295, 80, 0.9, 0]], tiles)
    with cpu_server(detectors=tmp_path / "best.onnx") as url:
        assert call(url, "detector", "best")["labels"] == list(NAMES.values())
        assert [found.boxes.tolist() for found in call(url, "detect", SPEC, [head], tiles)] == [[[5, 20, 295, 80]]]
