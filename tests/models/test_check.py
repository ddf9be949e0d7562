"""`check_spec`, on generated models whose right spec is known from how they were built."""

import numpy as np
import pytest

from boxwright import BadShapeError, Model
from boxwright.core import MissingFieldError
from boxwright.models.check import check_spec, load_sample
from boxwright.models.check.rivals import list_geometry_rivals, shorten
from boxwright.runtimes import open_model
from boxwright.specs import parse_spec, preset
from boxwright.specs.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from boxwright.specs.presets import PRESETS
from tests.support.onnx_samples import BALL_BOXES, Image, paint_balls, save_constant, save_locator

RGB = {"color_order": "rgb", "mean": 0, "std": 255}
BGR = RGB | {"color_order": "bgr"}
GRID = {
    "family": "grid",
    "num_classes": 3,
    "columns": [["box", "objectness", "class_scores"]],
    "levels_joined": True,
    "box_coding": "offset_exp",
    "cell_offset": 0,
    "preprocessing": RGB,
}
BLACK = np.zeros((300, 400, 3), np.uint8)
NOISE = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)


@pytest.fixture
def locator(tmp_path):
    return save_locator(tmp_path / "m.onnx")


def check(path, overrides, images=None):
    return check_spec(open_model(path), [paint_balls()] if images is None else images, overrides)


def assert_finds_the_balls(path, fields):
    (found,) = Model(path, **fields).predict([paint_balls()], score_threshold=0.6)
    np.testing.assert_allclose(sorted(found.boxes.tolist()), BALL_BOXES, atol=4)
    assert found.class_ids.tolist() == [0, 0]


@pytest.mark.parametrize("batch", [1, 5])
def test_the_right_spec_is_kept(tmp_path, batch):
    path = save_locator(tmp_path / "m.onnx", batch=batch)
    result = check(path, GRID)
    assert (result.verdict, result.changes, result.images, result.views) == ("right", {}, 1, 12)
    assert result.agreement > 0.8
    assert "the order of the labels" in result.cannot_tell
    assert_finds_the_balls(path, result.detector)


@pytest.mark.parametrize(
    "mistake",
    [
        {"cell_offset": 0.5},
        {"box_order": "yxhw"},
        {"variances": [0.1, 0.1, 0.2, 0.2]},
        {"preprocessing": BGR},
        {"preprocessing": RGB | {"std": 1}},
        {"preprocessing": RGB | {"mean": 127.5, "std": 127.5}},
        {"cell_offset": 0.5, "preprocessing": BGR},
    ],
    ids=str,
)
def test_a_mistake_is_found_and_mended(locator, mistake):
    result = check(locator, GRID | mistake)
    assert result.verdict == "wrong"
    assert_finds_the_balls(locator, result.detector)


def test_only_the_wrong_field_is_changed(locator):
    result = check(locator, GRID | {"cell_offset": 0.5, "labels": ["a", "b", "c"], "options": {"score_threshold": 0.5}})
    assert result.changes == {"cell_offset": 0}
    assert result.detector["labels"] == ["a", "b", "c"]
    assert result.detector["options"] == {"score_threshold": 0.5}
    assert "assumed" not in result.detector


def test_a_spec_that_the_outputs_disprove_is_wrong(locator):
    result = check(locator, {"family": "yolov5_decoded", "num_classes": 3})
    assert result.verdict == "wrong"
    assert_finds_the_balls(locator, result.detector)


@pytest.mark.parametrize(
    "image", [BLACK, NOISE, paint_balls(balls=()), BLACK[:1, :1]], ids=["black", "noise", "white", "dot"]
)
@pytest.mark.parametrize("mistake", [{}, {"cell_offset": 0.5}], ids=str)
def test_an_image_that_shows_nothing_is_undecided(locator, image, mistake):
    result = check(locator, GRID | mistake, [image])
    assert (result.verdict, result.changes) == ("undecided", {})


def test_a_dim_image_does_not_favor_pixels_that_brighten_it(locator):
    assert check(locator, GRID, [paint_balls() // 4]).verdict == "right"


def test_the_images_that_show_something_are_used(locator):
    result = check(locator, GRID | {"cell_offset": 0.5}, [BLACK, NOISE, BLACK, NOISE, paint_balls()])
    assert (result.verdict, result.images) == ("wrong", 3)


def test_boxes_that_ignore_the_image_are_undecided(tmp_path):
    path = save_constant(tmp_path / "m.onnx", [np.float32([[[-60, -60, 124, 124, 0.9, 0]]])], {})
    assert check(path, {"family": "end_to_end", "num_classes": 1}).verdict == "undecided"


@pytest.mark.parametrize(
    "pixels", [{}, {"std": 1, "bgr": True}, {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}, {"bgr": True}], ids=str
)
def test_pixels_that_the_file_leaves_open_are_found(tmp_path, pixels):
    path = save_locator(tmp_path / "m.onnx", decoded=True, **pixels)
    with pytest.raises(MissingFieldError, match="boxwright check"):
        Model(path)
    result = check(path, {})
    assert result.verdict == "right"
    assert_finds_the_balls(path, result.detector)


def test_a_tie_that_changes_the_classes_is_not_guessed(tmp_path):
    path = save_locator(tmp_path / "m.onnx", decoded=True, colors=("red", "green", "blue"))
    result = check(path, {})
    assert (result.verdict, result.detector) == ("undecided", None)
    assert "equally well" in result.reason


def test_a_tie_keeps_the_given_spec_and_is_named(tmp_path):
    result = check(save_locator(tmp_path / "m.onnx", colors=("red", "green", "blue")), GRID | {"preprocessing": BGR})
    assert (result.verdict, result.detector["preprocessing"]) == ("right", BGR)
    assert "color_order" in result.cannot_tell[-1]


def test_larger_anchors_do_not_win_by_their_size(locator):
    """With the levels reversed, the finest has anchors 16 times too large, and such boxes overlap whatever happens."""
    anchors = [[[8, 8]], [[16, 16]], [[32, 32]]]
    result = check(locator, GRID | {"anchors": anchors}, [paint_balls(balls=[(200, 200, 32)])])
    assert result.verdict == "right"
    assert "a scale common to all anchors" in result.cannot_tell


def test_a_preset_s_anchors_are_never_chosen(locator, monkeypatch):
    def ask_for_anchors(model, overrides):
        raise MissingFieldError("no tensor shows its anchors.", "preset")

    candidate = GRID | {"input_size": {"height": 128, "width": 128}, "anchors": [[[9, 9]], [[18, 18]], [[36, 36]]]}
    monkeypatch.setattr("boxwright.models.check.verdict.read_model_spec", ask_for_anchors)
    monkeypatch.setattr("boxwright.models.check.verdict.list_candidate_specs", lambda model, overrides: [candidate])
    result = check(locator, {})
    assert (result.verdict, result.detector) == ("undecided", None)
    assert "any other scale" in result.reason


def test_outputs_that_nothing_decodes_are_an_error(tmp_path):
    path = save_constant(tmp_path / "m.onnx", [np.zeros((1, 1000))], {})
    with pytest.raises(BadShapeError):
        check(path, {"preset": "yolov8"})


def test_a_sample_is_spread_over_the_files_and_skips_bad_ones(tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(24)]
    for number, path in enumerate(paths):
        Image.new("L", (2, 2), number).save(path)
    paths[2].write_bytes(b"no image")
    skipped = []
    assert [image[0, 0, 0] for image in load_sample(paths, skipped.append)] == [0, *range(4, 24, 2)]
    assert len(skipped) == 1


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_written_as_its_name_and_has_few_rivals(name):
    assert set(shorten(preset(name))) == {"preset", "input_size", "resize"}
    assert len(list(list_geometry_rivals(parse_spec({"preset": name})))) < 64
