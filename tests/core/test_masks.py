"""Masks against a pixel-by-pixel version, and their run lengths against pycocotools."""

import pickle

import numpy as np
import pytest

from benchmarks.measure import peak_megabytes
from boxwright import BadArgumentError, BadShapeError, Detections, Detector, NotFiniteError, OverLimitError
from boxwright.core.validation import parse
from tests.support.samples import pick
from tests.support.shape_samples import SIZE, obvious_mask

DETECTOR = Detector(family="end_to_end", input_size=SIZE, num_classes=1, mask_channels=3)
pytestmark = pytest.mark.filterwarnings("ignore:The prototypes in")


def random_masks(seed):
    random = np.random.default_rng(seed)
    corners = np.sort(random.uniform(-20, [116, 84], (9, 2, 2)), axis=1).reshape(9, 4)
    rows = np.column_stack([corners, np.linspace(0.9, 0.3, 9), np.zeros(9), random.normal(0, 1, (9, 3))])
    rows[0, :4] = -500, -500, 500, 500
    prototypes = random.normal(pick(random, 0, 0, 2), 1, (3, *pick(random, (16, 24), (7, 5), (1, 1), (64, 96))))
    size = random.integers(1, pick(random, 12, 300), 2).tolist()
    transform = [*(np.array([96, 64]) / size[::-1] * random.uniform(0.5, 1.5, 2)), *random.uniform(-9, 9, 2)]
    image = dict(zip(("height", "width", "scale_x", "scale_y", "pad_left", "pad_top"), size + transform, strict=True))
    (found,) = DETECTOR.detect(
        [rows[None], prototypes[None]], [image], clip=pick(random, False, True), return_indices=True
    )
    return found, [
        obvious_mask(rows[row, 6:], prototypes, box, transform, size)
        for row, box in zip(found.indices, found.boxes, strict=True)
    ]


@pytest.mark.parametrize("seed", range(40))
def test_every_pixel_is_as_the_obvious_version_has_it(seed):
    found, logits = random_masks(seed)
    dense = np.asarray(found.masks)
    np.testing.assert_array_equal(dense, np.greater(logits, 0), strict=True)
    assert (found.masks.shape, found.masks.areas.tolist()) == (dense.shape, dense.sum(axis=(1, 2)).tolist())
    np.testing.assert_array_equal(list(pickle.loads(pickle.dumps(found)).masks), dense)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(20))
def test_run_lengths_are_those_of_pycocotools_and_are_read_back(seed):
    coco = pytest.importorskip("pycocotools.mask")
    found, _ = random_masks(seed)
    dense = np.asarray(found.masks)
    written = [record["segmentation"] for record in found.to_coco()]
    wanted = coco.encode(np.asfortranarray(dense.transpose(1, 2, 0), np.uint8))
    assert written == [{"size": mask["size"], "counts": mask["counts"].decode()} for mask in wanted]
    np.testing.assert_array_equal(coco.decode(written).transpose(2, 0, 1), dense)
    np.testing.assert_array_equal(parse(Detections, vars(found) | {"masks": written}).masks, dense)


@pytest.mark.parametrize("counts", ["", "5", "1o", "1O4", "é", "oooooooo0"])
def test_run_lengths_that_are_no_mask_are_refused(counts):
    with pytest.raises(BadArgumentError, match=r"masks\[0\].counts"):
        parse(
            Detections,
            {
                "boxes": [],
                "scores": [],
                "class_ids": [],
                "truncated": False,
                "masks": [{"size": [2, 2], "counts": counts}],
            },
        )


def test_a_logit_of_0_is_not_set_and_an_empty_mask_is_kept():
    prototypes = np.zeros((1, 3, 64, 96))
    prototypes[0, 0, 10:13, 20] = 1
    (found,) = DETECTOR.detect([[[[0, 0, 96, 64, 0.9, 0, 1, 0, 0], [0, 0, 9, 9, 0.8, 0, 0, 1, 0]]], prototypes])
    assert np.argwhere(np.asarray(found.masks)).tolist() == [[0, 10, 20], [0, 11, 20], [0, 12, 20]]
    assert found.masks.to_coco()[1] == {"size": [64, 96], "counts": "PP6"}


def test_a_hundred_masks_of_a_4k_frame_take_megabytes():
    ys, xs = np.mgrid[:16, :24]
    prototypes = np.float32([[9 - np.hypot(ys - 8, xs - 12)] * 3])
    rows = np.float32([[[0, 0, 96, 64, 0.9, 0, 1, 0, 0]] * 100])
    detector = Detector(
        family="table",
        input_size=SIZE,
        num_classes=1,
        mask_channels=3,
        columns=[["box", "score", "class_id", "mask_coefficients"]],
    )
    results = []
    assert (
        peak_megabytes(
            lambda: results.extend(detector.detect([rows, prototypes], [{"height": 2160, "width": 3840}], nms="none"))
        )
        < 6
    )
    assert results[0].masks.areas.min() > 3e6


def test_what_is_refused():
    rows = np.float32([[[0, 0, 96, 64, 0.9, 0, 1, 1, 1]]])
    prototypes = np.ones((1, 3, 16, 24), "f4")
    with pytest.raises(BadShapeError, match="the output and the prototypes"):
        DETECTOR.detect([rows])
    with pytest.raises(BadShapeError, match=r"\[N, H, W, 3\] for the prototypes"):
        DETECTOR.detect([rows, prototypes[:, :2]])
    with pytest.raises(BadArgumentError, match="means nothing without its scale"):
        DETECTOR.detect([rows, prototypes.astype("i1")])
    with pytest.raises(OverLimitError, match="65,536 pixels a side"):
        DETECTOR.detect([rows, prototypes], [{"height": 10**5, "width": 10**5}])
    prototypes[0, 2, 5, 7] = np.nan
    with pytest.raises(NotFiniteError, match=r"heads\[1\]\[0, 2, 5, 7\] is nan"):
        DETECTOR.detect([rows, prototypes])


def test_the_prototypes_show_an_end_to_end_models_size():
    with pytest.warns(UserWarning, match="those of an input 48 wide by 32 high"):
        DETECTOR.detect([np.zeros((1, 5, 9)), np.ones((1, 3, 8, 12))])
