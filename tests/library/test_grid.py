"""The family `grid`, and its presets against values worked out by hand."""

import math

import numpy as np
import pytest

from boxwright import BadArgumentError, Detector, ops
from tests.family_samples import random_detector
from tests.manual import code_block
from tests.samples import YOLO, assert_same_detections

SIZE = {"height": 128, "width": 128}
STRIDES = (8, 16, 32, 64, 128)
CELLS = [(128 // stride) ** 2 for stride in STRIDES]


def scrfd_heads():
    random, rows = np.random.default_rng(0), [2 * (640 // stride) ** 2 for stride in STRIDES[:3]]
    scores = [random.random((count, 1)) ** 300 for count in rows]
    return [*scores, *(random.uniform(0.5, 4, (count, width)) for width in (4, 10) for count in rows)]


def test_the_manuals_scrfd_gives_the_presets_boxes(backend, tmp_path):
    pytest.importorskip("tomllib")
    (path := tmp_path / "scrfd.toml").write_text(code_block('family = "grid"', page="docs/own-models.md"))
    heads, images = scrfd_heads(), [{"height": 300, "width": 500}]
    wanted = Detector(preset="scrfd").detect(heads, images, backend=backend)
    assert len(wanted[0]) > 9
    assert_same_detections(Detector.from_file(path).detect(heads, images, backend=backend), wanted)
    assert Detector(preset="scrfd").detect(heads[:6], images)[0].boxes == pytest.approx(wanted[0].boxes)


def test_it_rebuilds_yolov5_from_grids_with_anchors(backend):
    spec, heads = random_detector(np.random.default_rng(1), "yolov5")
    coding, activation = ("offset_square", "none") if spec["activated"] else ("sigmoid_square", "sigmoid")
    own = {name: value for name, value in spec.items() if name != "activated"} | {"family": "grid"}
    own |= {"columns": [["box", "objectness", "class_scores"]], "cell_offset": -0.5, "box_step": 2}
    got = Detector(**own, box_coding=coding, score_activation=activation).detect(heads, backend=backend)
    assert_same_detections(got, Detector(**spec).detect(heads, backend=backend))


def _distances(*bins):
    return np.eye(8)[list(bins)].ravel() * 50


LN2, POINTS = math.log(2), ([0] * 10, [0] * 10)
PRESETS = {  # rows a cell, levels, whether joined; each head's empty row and object; its box and score
    "nanodet": (1, 3, False, [([0] * 3, [0, 0, 0.75]), ([0] * 32, _distances(1, 2, 0, 3))], [72, 8, 88, 88], 0.75),
    "picodet": (1, 4, False, [([0] * 3, [0, 0, 0.75]), ([0] * 32, _distances(1, 2, 0, 3))], [72, 8, 88, 88], 0.75),
    "nanodet-plus": (1, 4, True, [([0] * 35, [0, 0, 0.75, *_distances(1, 2, 0, 3)])], [64, 0, 80, 80], 0.75),
    "yunet": (1, 3, False, [([0.5], [0.5]), ([0], [0.98]), ([0] * 4, [0.5, 1, LN2, 0]), POINTS],
              [72, 40, 104, 56], 0.7),
    "scrfd": (2, 3, False, [([0], [0.75]), ([1] * 4, [1, 2, 0.5, 3]), POINTS], [64, 0, 88, 80], 0.75),
    "retinaface": (2, 3, True, [([0] * 4, [1, 0, -5 * LN2, 0]), ([1, 0], [0.25, 0.75]), POINTS],
                   [68.8, -24, 132.8, 104], 0.75),
    "retinanet": (9, 5, True, [([0] * 4, [0.5, 0, 0, -LN2]), ([-9] * 3, [-9, -9, 0])], [80, -3.5, 152, 67.5], 0.5),
    "fcos": (1, 5, True, [([1] * 4, [1, 2, 0.5, 3]), ([-9] * 3, [-9, -9, 0]), ([-9], [0])], [64, 0, 88, 80], 0.5),
}  # fmt: skip


def one_object(name):
    """The object is in the last row of the cell that is 2 down and 5 across at stride 16."""
    each, levels, is_joined, columns, *_ = PRESETS[name]
    heads, ends = [], np.cumsum(CELLS[: levels - 1]) * each
    for empty, full in columns:
        head = np.tile(np.float32(empty), (1, sum(CELLS[:levels]) * each, 1))
        head[0, (CELLS[0] + 2 * 8 + 5 + 1) * each - 1] = full
        heads += [head] if is_joined else np.split(head, ends, axis=1)
    return heads


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_finds_one_object(backend, name):
    classes = 1 if name in ("yunet", "scrfd", "retinaface") else 3
    detector = Detector(preset=name, input_size=SIZE, num_classes=classes)
    (found,) = detector.detect(one_object(name), clip=False, backend=backend)
    assert (found.class_ids.tolist(), found.scores) == ([classes - 1], pytest.approx([PRESETS[name][-1]]))
    np.testing.assert_allclose(found.boxes, [PRESETS[name][-2]], atol=1e-3)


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
