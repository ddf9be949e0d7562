"""`boxwright eval` loses no file, and passes over none in silence."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest

from boxwright import BadArgumentError, InputError
from boxwright_cli import evaluate
from tests.support.eval_runs import ap_of, run_eval, write
from tests.support.evaluation_samples import BOXES, as_voc, head_of, save_as_yolo
from tests.support.onnx_samples import NAMES, RED_SQUARE, paint_photo, save_finder

MODEL = "best.onnx --annotations data.yaml"


@pytest.fixture(autouse=True)
def _dataset(tmp_path, monkeypatch):
    """A model that finds the one object in each of three photos, and the same labels in all three forms."""
    monkeypatch.chdir(tmp_path)
    photo = paint_photo()
    save_finder(tmp_path / "best.onnx", batch=2)
    save_as_yolo(tmp_path, [{"boxes": np.array([RED_SQUARE]), "class_ids": [0]}] * 3, photo)
    write("data.yaml", f"val: images\nnames: [{NAMES[1]}]")
    x1, y1, x2, y2 = RED_SQUARE
    bbox = [x1, y1, x2 - x1, y2 - y1]
    table = {
        "images": [
            {"id": index, "file_name": f"{index}.png", "height": photo.height, "width": photo.width}
            for index in range(3)
        ],
        "categories": [{"id": 0, "name": NAMES[1]}],
        "annotations": [{"image_id": index, "category_id": 0, "bbox": bbox} for index in range(3)],
    }
    write("coco.json", table)
    write("results.json", [annotation | {"score": 0.9} for annotation in table["annotations"]])
    write("spec.json", BOXES | {"labels": "names.html", "input_size": {"height": photo.height, "width": photo.width}})
    write("names.html", f"{NAMES[1]}\nb\nc")
    for index in range(3):
        write(f"Annotations/{index}.xml", as_voc([(NAMES[1], RED_SQUARE)], photo.size))
        write(f"heads/{index}.npz", head_of([[*RED_SQUARE, 0.9, 0]]))


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        (MODEL, "best.onnx"),
        (MODEL, "data.yaml"),
        (MODEL, "images/1.png"),
        (MODEL, "labels/2.txt"),
        (f"{MODEL} --baseline results.json", "results.json"),
        ("results.json --annotations labels", "classes.txt"),
        ("results.json --annotations coco.json", "images/1.png"),
        ("results.json --annotations coco.json", "coco.json"),
        ("heads --annotations Annotations --detector spec.json", "Annotations/0.xml"),
        ("heads --annotations Annotations --detector spec.json --split val", "ImageSets/Main/val.txt"),
        ("heads --annotations coco.json --detector spec.json", "heads/2.npz"),
        ("heads --annotations coco.json --detector spec.json", "spec.json"),
        (f"{MODEL} --baseline heads --baseline-detector spec.json", "names.html"),
        ("heads --annotations coco.json --detector own --detectors all.json", "names.html"),
    ],
)
def test_a_report_never_replaces_an_input(monkeypatch, line, name, link):
    write("classes.txt", NAMES[1])
    write("ImageSets/Main/val.txt", "0")
    write("all.json", {"own": BOXES | {"labels": "names.html"}})
    before = Path(name).read_bytes()
    if link:
        link(name, "report.html")
    monkeypatch.setattr(evaluate, "evaluate_sources", lambda *_, **__: pytest.fail("The run started."))
    with pytest.raises(BadArgumentError, match="would replace"):
        run_eval(f"{line} --report {'report.html' if link else f'heads/../{name}'}")
    assert Path(name).read_bytes() == before


def test_a_report_replaces_only_a_page():
    write("best.onnx.data", b"weights")
    for report, words in (("best.onnx.data", "not a report"), ("heads", "it is a folder"), ("a/b", "not a folder")):
        with pytest.raises(BadArgumentError, match=words):
            run_eval(f"{MODEL} --report {report}")
    for report in (write("old.html", "Anything"), Path("page"), Path("page")):
        run_eval(f"{MODEL} --report {report}")
        assert report.read_text("utf-8").rstrip().endswith("</html>")


def test_a_full_disk_keeps_the_last_report(monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    report = write("out/report.html", "The last one")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(BadArgumentError, match=r"report\.html: No space left"):
        run_eval(f"{MODEL} --report {report}")
    assert (report.read_text(), list(report.parent.iterdir())) == ("The last one", [report])


@pytest.mark.parametrize("kept_bytes", [0, 100], ids=["empty", "cut short"])
@pytest.mark.parametrize("labels", ["data.yaml", "coco.json", "Annotations"])
def test_a_broken_photo_is_named_and_skipped_on_both_sides(labels, kept_bytes):
    write("images/1.png", Path("images/1.png").read_bytes()[:kept_bytes])
    line = f"heads --detector spec.json --baseline best.onnx --annotations {labels} --report r.html --json"
    write("model.json", {})
    done = run_eval(f"{line} --baseline-detector model.json")
    for figures in (done.figures, done.figures["baseline"]):
        assert (figures["AP"], figures["images"], figures["skipped_photos"]) == (1, 2, ["1.png"])
    (skipped,) = (line for line in done.stderr.splitlines() if "skipped" in line)
    assert "1.png" in skipped
    assert (done.status, done.stderr.splitlines()[-1]) == (1, "boxwright: 1 of 3 images could not be read.")


def test_results_for_a_broken_photo_are_dropped_and_all_broken_is_refused():
    write("images/1.png", b"")
    figures = run_eval("results.json --annotations data.yaml --json").figures
    assert (figures["AP"], figures["images"]) == (1, 2)
    write("images/0.png", b"")
    write("images/2.png", b"")
    with pytest.raises(BadArgumentError, match="None of the images could be read"):
        run_eval(MODEL)


def test_an_error_in_the_heads_ends_the_run_with_its_own_code():
    write("heads/1.npz", head_of([[*RED_SQUARE, np.nan, 0]]))
    with pytest.raises(InputError, match=r"1\.npz") as refusal:
        run_eval("heads --annotations data.yaml --detector spec.json")
    assert refusal.value.code == "not_finite"


@pytest.mark.parametrize(("labels", "name"), [("data.yaml", "labels/1.txt"), ("Annotations", "Annotations/1.xml")])
def test_photos_without_a_label_file_are_counted(labels, name):
    Path(name).unlink()
    done = run_eval(f"best.onnx --annotations {labels} --json")
    assert (done.figures["images"], done.figures["images_without_labels"]) == (3, 1)
    assert "1 of the 3 images had no label file, such as '1.png'" in done.stderr


def test_missing_and_many_paged_photos_are_named():
    Path("images/2.png").unlink()
    paint_photo().save("images/1.png", "TIFF", save_all=True, append_images=[paint_photo()])
    done = run_eval("best.onnx --annotations coco.json --json --report r.html")
    assert (done.status, done.figures["images"], done.codes) == (0, 2, ["later_pages", "images_left_out"])
    assert "such as '2.png', had no image file" in done.stderr


def test_a_photo_whose_name_is_not_text_is_scored():
    for old, new in ((b"images/1.png", b"images/\xe9.png"), (b"labels/1.txt", b"labels/\xe9.txt")):
        Path(os.fsdecode(old)).rename(os.fsdecode(new))
    figures = run_eval(f"{MODEL} --json --report r.html").figures
    assert (figures["AP"], figures["images"], len(figures["worst_images"])) == (1, 3, 3)


def test_a_pair_is_obeyed_or_refused():
    write("data.yaml", "val: images\nnames: [square, other]")
    with pytest.raises(BadArgumentError, match="--pair square=LABEL"):
        ap_of(MODEL)
    assert ap_of(f"{MODEL} --pair 'square={NAMES[1]}'") == 1
    assert ap_of(f"{MODEL} --pair square=0") == 0
    for flag, words in (("sqare=1", "Did you mean 'square'"), ("square=1 --pair other=no", "no source uses that")):
        with pytest.raises(BadArgumentError, match=words):
            ap_of(f"{MODEL} --pair {flag}")


def test_heads_that_prove_their_spec_wrong_end_the_run():
    """Every box is in fractions of the input, and the preset takes pixels."""
    random = np.random.default_rng(0)
    head = random.uniform(0, 1e-4, (1, 84, 8400)).astype(np.float32)
    head[:, :4] = random.uniform(0.1, 0.9, (4, 8400))
    head[0, 4, 0] = 0.9
    write("heads/0.npz", head)
    Path("data.yaml").unlink()  # The labels then have only ids, which are taken as the preset's.
    with pytest.raises(InputError, match=r"0\.npz: .*normalized") as refusal:
        run_eval("heads --annotations labels --detector yolov8")
    assert refusal.value.code == "spec_mismatch"


def test_soft_sigma_overrides_the_specs():
    """A second box on the object outranks the next image's true positive, unless its score is lowered enough."""
    x1, y1, x2, y2 = RED_SQUARE
    write("heads/0.npz", head_of([[*RED_SQUARE, 0.99, 0], [x1 + 1, y1, x2, y2, 0.98, 0]]))
    table = {"family": "table", "columns": [["box", "score", "class_id"]], "input_size": {"height": 256, "width": 640}}
    write("spec.json", BOXES | table | {"labels": "names.html", "options": {"nms": "soft", "soft_sigma": 100}})
    line = "heads --annotations coco.json --detector spec.json"
    assert ap_of(line) < 1
    figures = run_eval(f"{line} --soft-sigma 0.1 --json").figures
    assert (figures["AP"], figures["options"]["nms"], figures["options"]["soft_sigma"]) == (1, "soft", 0.1)
