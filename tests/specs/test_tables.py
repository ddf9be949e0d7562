"""The endings that the manual lists for the family `table`, and the columns that pick rows."""

import json
import re

import numpy as np
import pytest

from boxwright import BadArgumentError, BadShapeError, Detector, NotFiniteError, Quantized, ops
from tests.conftest import putter
from tests.support.manual import ROOT, code_block

PAGE = "docs/own-models.md"
COMMON = {"family": "table", "input_size": {"height": 100, "width": 200}, "num_classes": 2}
BOXES = np.float32([[20, 10, 60, 50], [100, 40, 180, 90], [120, 5, 140, 25]])
SCORES = np.float32([0.875, 0.625, 0.375])
CLASS_IDS = np.float32([1, 1, 1])
IMAGES = [{"height": 100, "width": 200}]


def _list_endings():
    """Return what each graph gives for the three objects above, by the start of its row in the manual."""
    fractions = BOXES / np.float32([200, 100, 200, 100])
    zeros = np.zeros(3, "f4")

    def stale(values):
        """Add two rows beyond the count, which must never be read."""
        return np.concatenate([values, np.full_like(values[:2], 77)])[None]

    def with_duplicate(values):
        return np.concatenate([values, values[:1], values[:1]])[None]

    by_class = np.column_stack([zeros, SCORES])
    darknet = np.column_stack(
        [(fractions[:, :2] + fractions[:, 2:]) / 2, fractions[:, 2:] - fractions[:, :2], SCORES, by_class]
    )
    tflite = [stale(SCORES), stale(fractions[:, [1, 0, 3, 2]]), np.float32([3]), stale(CLASS_IDS)]
    ended = np.vstack([np.column_stack([zeros, CLASS_IDS, SCORES, fractions]), [[-1] * 7, [np.nan] * 7]])
    return {
        "TFLite": tflite,
        "TensorRT": [np.int32([[3]]), stale(BOXES), stale(SCORES), stale(CLASS_IDS).astype("i4")],
        "DetectionOutput": [ended[None, None]],
        "YOLOv7": [np.column_stack([zeros, BOXES, CLASS_IDS, SCORES])],
        "torchvision": [BOXES, CLASS_IDS.astype("i8"), SCORES],
        "DeepStream": [with_duplicate(np.column_stack([BOXES, SCORES, CLASS_IDS]))],
        "YOLO-NAS": [with_duplicate(BOXES), with_duplicate(by_class)],
        "PP-YOLOE": [with_duplicate(BOXES), with_duplicate(by_class).transpose(0, 2, 1)],
        "Darknet": [darknet[:1], darknet[[1, 2, 0]]],
        "The stock UltraFace": [
            np.float32([[*np.column_stack([1 - SCORES, SCORES]), *[[1, 0]] * 6]]),
            np.tile(fractions, (1, 3, 1)),
        ],
    }


ENDINGS = _list_endings()


def spec_for(ending):
    """Return the spec that the manual gives for an ending."""
    fields = re.search(rf'^\| {ending}.* \| `("columns".*)` \|$', (ROOT / PAGE).read_text("utf-8"), re.MULTILINE)[1]
    return COMMON | json.loads(f"{{{fields}}}")


def assert_finds_the_objects(detector, heads, **options):
    (found,) = detector.detect(heads, IMAGES, **options)
    np.testing.assert_allclose(found.boxes, BOXES, atol=1e-4)
    assert (found.scores.tolist(), found.class_ids.tolist()) == (SCORES.tolist(), CLASS_IDS.tolist())


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_manuals_endings(backend, ending):
    heads = list(map(putter(backend), ENDINGS[ending]))
    assert_finds_the_objects(Detector(**spec_for(ending)), heads, backend=backend)


def test_the_manuals_first_example():
    scores, boxes, count, class_ids = ENDINGS["TFLite"]
    assert_finds_the_objects(
        Detector(**json.loads(code_block('{"family"', page=PAGE))), [boxes, class_ids, scores, count]
    )


@pytest.mark.parametrize("ending", [name for name in ENDINGS if name != "DeepStream"])
def test_inspect_writes_their_specs(ending):
    best = ops.inspect(ENDINGS[ending], COMMON["input_size"]).candidates[0]
    spec = best.detector | {name: COMMON[name] for name in best.missing}
    assert_finds_the_objects(Detector(**spec), ENDINGS[ending])


@pytest.mark.parametrize("count", [0, 1, 2, 4, 7])
@pytest.mark.parametrize("ending", ["YOLOv7", "torchvision"])
def test_no_number_of_rows_is_ambiguous(ending, count):
    heads = [head[np.arange(count) % 3] for head in ENDINGS[ending]]
    for sent in (heads, [head.tolist() for head in heads]):
        (found,) = Detector(**spec_for(ending)).detect(sent)
        assert sorted(found.boxes.tolist()) == sorted(BOXES[np.arange(count) % 3].tolist())


def test_rows_go_to_their_images(backend):
    (rows,) = ENDINGS["YOLOv7"]
    rows = np.column_stack([[2, 0, 2], rows[:, 1:]])
    results = Detector(**spec_for("YOLOv7")).detect([rows], IMAGES * 4, backend=backend)
    assert [found.scores.tolist() for found in results] == [[0.625], [], [0.875, 0.375], []]


def test_each_image_has_its_own_count_which_may_be_quantized(backend):
    heads = [np.concatenate([head] * 3) for head in ENDINGS["TensorRT"][1:]]
    for count in (np.uint8([[2], [0], [3]]), Quantized(np.uint8([19, 0, 31]), 0.1)):
        results = Detector(**spec_for("TensorRT")).detect([count, *heads], backend=backend)
        assert list(map(len, results)) == [2, 0, 3]


def test_a_row_that_names_the_background_is_no_detection(backend):
    rows = [[[[0, 0, 9, 9, 0.9, 0], [20, 0, 29, 9, 0.8, 1]]]]
    for background, wanted in ((0, [1]), (-1, [0])):
        (found,) = Detector(**spec_for("DeepStream"), background_class=background).detect(rows, backend=backend)
        assert found.class_ids.tolist() == wanted


@pytest.mark.parametrize(
    ("ending", "head", "position", "value", "images", "words"),
    [
        ("YOLOv7", 0, (1, 0), 1, IMAGES, "heads[0][1, 0] is 1, but it names an image, and images has 1 sizes"),
        ("YOLOv7", 0, (1, 0), 1, None, "without images there is only image 0"),
        ("YOLOv7", 0, (2, 0), 0.5, IMAGES * 2, "heads[0][2, 0] is 0.5"),
        ("YOLOv7", 0, (2, 5), 2, None, "heads[0][2, 5] is 2, but a class is a whole number from 0 to 1"),
        ("DetectionOutput", 0, (0, 0, 1, 4), np.nan, None, "heads[0][0, 0, 1, 4] is nan"),
        ("TFLite", 2, 0, 6, None, "heads[2][0] is 6, but a count is a whole number from 0 to 5"),
        ("TFLite", 2, 0, np.nan, None, "heads[2][0] is nan, but a count"),
        ("TensorRT", 0, (0, 0), -1, None, "heads[0][0, 0] is -1"),
    ],
)
def test_bad_values(ending, head, position, value, images, words):
    heads = [array.copy() for array in ENDINGS[ending]]
    heads[head][position] = value
    with pytest.raises((BadArgumentError, NotFiniteError)) as caught:
        Detector(**spec_for(ending)).detect(heads, images)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"columns": []}, "must be 1 to 16 lists"),
        ({"columns": ["box", "score"]}, "columns[0] must be a list"),
        ({"columns": [["class_scores"]]}, "has no 'box'"),
        ({"columns": [["box", "box", "class_scores"]]}, "has 'box' 2 times"),
        ({"columns": [["box", "class_id"]]}, "either 'class_scores', or else"),
        ({"columns": [["box", "class_scores", "class_id"]]}, "either 'class_scores', or else"),
        ({"columns": [["box", "score"]]}, "no 'class_id', but num_classes is 2"),
        ({"columns": [["box", "class_scores", "count"]]}, "'count' in a list of its own"),
        ({"columns": [["box", "score", "class_id"]], "score_activation": "softmax"}, "needs the column"),
        ({"columns": [["box", "score", "class_id"]], "num_classes": 10**9}, "at most 65536"),
        ({"columns": [["box", "class_scores"]], "background_class": 2}, "background_class is 2"),
    ],
)
def test_bad_specs(fields, words):
    with pytest.raises(BadArgumentError) as caught:
        Detector(**COMMON | fields)
    assert words in str(caught.value)


def test_a_table_with_an_image_column_has_no_batch_axis():
    with pytest.raises(BadShapeError, match=re.escape("has shape [2, 3, 7], but columns imply [M, 7]")):
        Detector(**spec_for("YOLOv7")).detect([np.zeros((2, 3, 7))], IMAGES * 2)
