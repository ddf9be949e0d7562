"""`boxwright check`, and the check that `predict` and `eval` run when a model's file leaves its spec open."""

import json
import subprocess

import numpy as np
import pytest

from tests.models.test_check import BLACK, GRID
from tests.models.test_named_outputs import save_rtdetr
from tests.support.onnx_samples import BALL_BOXES, Image, paint_balls, save_locator
from tests.support.servers import BOXWRIGHT


@pytest.fixture(autouse=True)
def _files(tmp_path):
    save_locator(tmp_path / "raw.onnx")
    save_locator(tmp_path / "open.onnx", decoded=True, std=1, bgr=True)
    (tmp_path / "images").mkdir()
    Image.fromarray(paint_balls()).save(tmp_path / "images/balls.png")
    Image.fromarray(BLACK).save(tmp_path / "black.png")
    (tmp_path / "wrong.json").write_text(json.dumps(GRID | {"cell_offset": 0.5}))


@pytest.fixture
def run(tmp_path):
    """Run the command in `tmp_path`, and give its status and both of its streams."""

    def run_line(line):
        done = subprocess.run([*BOXWRIGHT, *line.split()], cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert "Traceback" not in done.stderr
        return done

    return run_line


def assert_finds_the_balls(done):
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(sorted(json.loads(done.stdout)["boxes"]), BALL_BOXES, atol=4)


def test_what_is_saved_mends_a_wrong_spec(run):
    done = run("check raw.onnx images --detector wrong.json --save best.json --json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"], result["changes"]) == (1, "wrong", {"cell_offset": 0})
    again = run("check raw.onnx images --detector best.json")
    assert again.returncode == 0
    assert again.stdout.startswith("right: ")
    assert "cannot tell" in again.stdout
    assert_finds_the_balls(run("predict raw.onnx images --detector best.json --score-threshold 0.6 --json"))


def test_nothing_is_saved_when_it_is_undecided(run, tmp_path):
    done = run("check open.onnx black.png --save best.json --json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"], result["detector"]) == (1, "undecided", None)
    assert "was not written" in done.stderr
    assert not (tmp_path / "best.json").exists()


@pytest.mark.parametrize(("name", "cause"), [("wrong.json", "would replace the input"), ("raw.onnx", "a .json file")])
def test_it_never_saves_over_an_input(boxwright, tmp_path, name, cause):
    before = (tmp_path / name).read_bytes()
    assert cause in boxwright(f"check raw.onnx images --detector wrong.json --save {name}", status=1)
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("text", ['{"images": [], "annotations": []}', '[{"image_id": 1}]', "{} {}"])
def test_it_never_saves_over_a_file_that_is_not_a_spec(boxwright, tmp_path, text):
    (tmp_path / "mine.json").write_text(text)
    assert "not a spec" in boxwright("check raw.onnx images --detector wrong.json --save mine.json", status=1)
    assert (tmp_path / "mine.json").read_text() == text


def test_it_saves_over_an_earlier_spec(run, tmp_path):
    (tmp_path / "best.json").write_text('{"preset": "yolov8"}')
    run("check raw.onnx images --detector wrong.json --save best.json")
    assert json.loads((tmp_path / "best.json").read_text())["cell_offset"] == 0


def test_predict_checks_a_model_whose_pixels_are_open(run):
    done = run("predict open.onnx images --score-threshold 0.6 --json")
    assert_finds_the_balls(done)
    (note,) = done.stderr.splitlines()
    assert '"color_order": "bgr"' in note
    assert "resize" in note
    assert "--save" in note


def test_predict_refuses_when_the_check_is_undecided(boxwright):
    message = boxwright("predict open.onnx black.png", status=1)
    assert "Give its preprocessing" in message
    assert "undecided" in message


def test_predict_does_not_overrule_the_user(boxwright, tmp_path):
    stated = {name: value for name, value in GRID.items() if name != "preprocessing"}
    (tmp_path / "part.json").write_text(json.dumps(stated | {"cell_offset": 0.5}))
    assert '{"cell_offset": 0.0' in boxwright("predict raw.onnx images --detector part.json", status=1)


def test_predict_takes_the_first_choice_where_there_is_one_and_says_so(run, tmp_path):
    save_rtdetr(tmp_path / "rtdetr.onnx")
    done = run("predict rtdetr.onnx black.png --json")
    assert done.returncode == 0, done.stderr
    assert '"color_order": "rgb", "mean": 0' in done.stderr
    assert "likeliest" in done.stderr


def test_eval_checks_on_the_annotated_images(run, tmp_path):
    (tmp_path / "labels").mkdir()
    boxes = np.array(BALL_BOXES) / 512
    rows = [f"0 {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}" for x1, y1, x2, y2 in boxes]
    (tmp_path / "labels/balls.txt").write_text("\n".join(rows))
    done = run("eval open.onnx --annotations labels --json")
    assert done.returncode == 0, done.stderr
    assert "a check of 1 image chose" in done.stderr
    assert json.loads(done.stdout)["AP50"] == pytest.approx(1)
