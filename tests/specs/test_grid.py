"""The family `grid`, and its presets against values worked out by hand."""

import math
from typing import NamedTuple

import numpy as np
import pytest

from boxwright import BadArgumentError, Detector, ops
from tests.support.family_samples import random_detector
from tests.support.manual import code_block
from tests.support.samples import YOLO, assert_same_detections

SIZE = {"height": 128, "width": 128}
STRIDES = (8, 16, 32, 64, 128)
CELLS = [(128 // stride) ** 2 for stride in STRIDES]


def scrfd_heads():
    random = np.random.default_rng(0)
    rows = [2 * (640 // stride) ** 2 for stride in STRIDES[:3]]
    scores = [random.random((count, 1)) ** 300 for count in rows]
    return [*scores, *(random.uniform(0.5, 4, (count, width)) for width in (4, 10) for count in rows)]


def test_the_manuals_scrfd_gives_the_presets_boxes(backend, tmp_path):
    pytest.importorskip("tomllib")
    path = tmp_path / "scrfd.toml"
    path.write_text(code_block('family = "grid"', page="docs/own-models.md"))
    heads = scrfd_heads()
    images = [{"height": 300, "width": 500}]
    wanted = Detector(preset="scrfd").detect(heads, images, backend=backend)
    assert len(wanted[0]) > 9
    assert_same_detections(Detector.from_file(path).detect(heads, images, backend=backend), wanted)
    assert Detector(preset="scrfd").detect(heads[:6], images)[0].boxes == pytest.approx(wanted[0].boxes)


def test_it_rebuilds_yolov5_from_grids_with_anchors(backend):
    spec, heads = random_detector(np.random.default_rng(1), "yolov5")
    coding = "offset_square" if spec["activated"] else "sigmoid_square"
    activation = "none" if spec["activated"] else "sigmoid"
    fields = {name: value for name, value in spec.items() if name != "activated"} | {"family": "grid"}
    fields |= {"columns": [["box", "objectness", "class_scores"]], "cell_offset": -0.5, "box_step": 2}
    got = Detector(**fields, box_coding=coding, score_activation=activation).detect(heads, backend=backend)
    assert_same_detections(got, Detector(**spec).detect(heads, backend=backend))


def _distances(*bins):
    """Return the logits of 8 DFL bins for each distance, with all the weight on one."""
    return np.eye(8)[list(bins)].ravel() * 50


class Case(NamedTuple):
    """How a preset's heads hold one object, and what it decodes to."""

    rows_per_cell: int
    levels: int
    is_joined: bool
    rows: list
    """For each head, its empty row and the object's row."""
    box: list
    score: float


LN2 = math.log(2)
KEYPOINTS = ([0] * 10, [0] * 10)
PRESETS = {
    "nanodet": Case(1, 3, False, [([0] * 3, [0, 0, 0.75]), ([0] * 32, _distances(1, 2, 0, 3))], [72, 8, 88, 88], 0.75),
    "picodet": Case(1, 4, False, [([0] * 3, [0, 0, 0.75]), ([0] * 32, _distances(1, 2, 0, 3))], [72, 8, 88, 88], 0.75),
    "nanodet-plus": Case(1, 4, True, [([0] * 35, [0, 0, 0.75, *_distances(1, 2, 0, 3)])], [64, 0, 80, 80], 0.75),
    "yunet": Case(
        1, 3, False, [([0.5], [0.5]), ([0], [0.98]), ([0] * 4, [0.5, 1, LN2, 0]), KEYPOINTS], [72, 40, 104, 56], 0.7
    ),
    "scrfd": Case(2, 3, False, [([0], [0.75]), ([1] * 4, [1, 2, 0.5, 3]), KEYPOINTS], [64, 0, 88, 80], 0.75),
    "retinaface": Case(
        2, 3, True, [([0] * 4, [1, 0, -5 * LN2, 0]), ([1, 0], [0.25, 0.75]), KEYPOINTS], [68.8, -24, 132.8, 104], 0.75
    ),
    "retinanet": Case(9, 5, True, [([0] * 4, [0.5, 0, 0, -LN2]), ([-9] * 3, [-9, -9, 0])], [80, -3.5, 152, 67.5], 0.5),
    "fcos": Case(1, 5, True, [([1] * 4, [1, 2, 0.5, 3]), ([-9] * 3, [-9, -9, 0]), ([-9], [0])], [64, 0, 88, 80], 0.5),
}


def one_object(name):
    """Return a preset's heads, with an object in the last row of the cell that is 2 down and 5 across at stride 16."""
    case = PRESETS[name]
    level_ends = np.cumsum(CELLS[: case.levels]) * case.rows_per_cell
    cell = CELLS[0] + 2 * 8 + 5
    heads = []
    for empty_row, object_row in case.rows:
        head = np.tile(np.float32(empty_row), (1, level_ends[-1], 1))
        head[0, (cell + 1) * case.rows_per_cell - 1] = object_row
        heads += [head] if case.is_joined else np.split(head, level_ends[:-1], axis=1)
    return heads


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_finds_one_object(backend, name):
    classes = 1 if name in ("yunet", "scrfd", "retinaface") else 3
    detector = Detector(preset=name, input_size=SIZE, num_classes=classes)
    (found,) = detector.detect(one_object(name), clip=False, backend=backend)
    assert (found.class_ids.tolist(), found.scores) == ([classes - 1], pytest.approx([PRESETS[name].score]))
    np.testing.assert_allclose(found.boxes, [PRESETS[name].box], atol=1e-3)


@pytest.mark.parametrize("name", PRESETS)
def test_inspect_knows_a_preset(name):
    best = ops.inspect(one_object(name)).candidates[0]
    assert (best.detector["preset"], best.detector["input_size"], best.missing) == (name, SIZE, ())


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"columns": [["box"]]}, "has no 'class_scores'"),
        ({"columns": [["box", "class_scores", "keypoints"]]}, "if the spec has keypoint_shape"),
        ({"geometric_mean": True}, "has no 'objectness'"),
        ({"strides": [8] * 9}, "make 18 heads"),
        ({"anchors": [[[9, 9]]]}, "anchors has 1 levels, but strides has 3"),
        ({"anchors": [[[9, 9]]] * 3, "rows_per_cell": 2}, "but not both"),
        ({"box_coding": "dfl"}, "must be 'distances' or"),
    ],
)
def test_bad_specs(fields, words):
    spec = {"family": "grid", "input_size": YOLO["input_size"], "num_classes": 2, "box_coding": "distances"}
    with pytest.raises(BadArgumentError) as caught:
        Detector(**spec | {"columns": [["box"], ["class_scores"]]} | fields)
    assert words in str(caught.value)
