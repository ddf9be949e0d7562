import math
from functools import cache, partial

import numpy as np
import pytest

from boxwright import InputError, NotFiniteError, ops
from tests.recorded import from_paddle
from tests.support import reference_losses as reference
from tests.support.loss_samples import random_yolo_loss
from tests.support.samples import assert_close

LEVEL = {"anchors": [16, 16], "anchor_mask": [0], "class_num": 2, "ignore_thresh": 0.5, "downsample_ratio": 16}
BOX = [0.375, 0.625, 0.25, 0.25]  # on a grid of 4, exactly what zeros predict in row 2, column 1


@pytest.fixture
def loss(backend):
    """Of one image with `LEVEL`, and of zeros on a grid of 4 unless `x` is given."""

    def run(boxes, labels=None, x=None, **arguments):
        x = np.zeros((1, 7, 4, 4)) if x is None else x
        labels = labels or [0] * len(boxes)
        arguments = LEVEL | {"return_masks": True, "return_grad": True} | arguments
        return ops.yolo_loss(x, [boxes], [labels], **arguments, backend=backend)

    return run


@pytest.mark.parametrize(("arguments", "wanted"), from_paddle("yolo_loss"))
def test_matches_paddle(backend, arguments, wanted):
    got = ops.yolo_loss(**arguments, return_grad=True, backend=backend)
    tolerance = 1e-5
    assert_close(got.loss, wanted["loss"], tolerance)
    assert_close(got.x_grad, wanted["x_grad"], tolerance, tolerance)


@pytest.mark.parametrize("seed", range(30))
def test_matches_the_obvious_version(backend, seed):
    tensors, level = random_yolo_loss(np.random.default_rng(seed), "f4" if seed % 2 else "f8")
    got = ops.yolo_loss(**tensors, **level, return_masks=True, backend=backend)
    parts, masks, matches = zip(*map(partial(reference.yolo_loss, level=level), *tensors.values()), strict=True)
    np.testing.assert_array_equal(got.objectness_mask, masks)
    np.testing.assert_array_equal(got.gt_match_mask, matches)
    tolerance = 1e-5 if seed % 2 else 1e-12
    np.testing.assert_allclose(np.transpose(list(vars(got.parts).values())), parts, tolerance, tolerance)
    np.testing.assert_allclose(got.loss, np.sum(parts, axis=1), tolerance)
    assert (got.loss.dtype, got.x_grad) == (tensors["x"].dtype, None)


@cache
def case_with_finite_differences(seed):
    """A call's arguments, and `x`'s gradient. Each value is nudged up and down, as an image of one large batch."""
    random = np.random.default_rng(seed)
    tensors, level = random_yolo_loss(random, "f8", grids=[(1, 1), (2, 3)])
    tensors["gt_score"][:, :2] = 1, 0.5
    loss_grad = random.normal(size=2)
    step = 1e-6
    slopes = []
    for image in range(2):
        x, *truth = (tensor[image : image + 1] for tensor in tensors.values())
        nudges = step * np.eye(x.size).reshape(-1, *x.shape[1:])
        gt_box, gt_label, gt_score = (tensor.repeat(x.size, axis=0) for tensor in truth)
        up, down = (
            ops.yolo_loss(x + by, gt_box, gt_label, gt_score=gt_score, **level).loss for by in (nudges, -nudges)
        )
        slopes.append(loss_grad[image] * (up - down) / (2 * step))
    return {**tensors, **level, "loss_grad": loss_grad}, slopes


@pytest.mark.parametrize("seed", range(10))
def test_the_gradient_matches_finite_differences(backend, seed):
    arguments, slopes = case_with_finite_differences(seed)
    got = ops.yolo_loss(**arguments, return_masks=True, return_grad=True, backend=backend)
    assert got.gt_match_mask[0, 0] == got.gt_match_mask[0, 1] >= 0, "two boxes must share an anchor"
    np.testing.assert_allclose(got.x_grad.reshape(2, -1), slopes, atol=1e-6)


def test_two_boxes_in_one_cell_both_count_and_the_later_sets_the_mask(loss):
    other = [0.3, 0.7, 0.3, 0.2]
    first = loss([BOX], [0])
    second = loss([other], [1], gt_score=[[0.5]])
    both = loss([BOX, other], [0, 1], gt_score=[[1, 0.5]])
    channels = [0, 1, 2, 3, 5, 6]
    np.testing.assert_allclose(both.x_grad[0, channels], first.x_grad[0, channels] + second.x_grad[0, channels])
    assert both.objectness_mask[0, 0, 2, 1] == 0.5


def test_a_size_that_is_exactly_right_has_a_slope_of_minus_one(loss):
    assert loss([BOX]).x_grad[0, 2:4, 2, 1].tolist() == [-(2 - 1 / 16)] * 2


def test_a_center_on_the_far_edge_lands_in_the_last_cell(loss):
    found = loss([[1, 1, 0.1, 0.1], [1, 0, 0.1, 0.1]])
    assert np.argwhere(found.objectness_mask[0, 0]).tolist() == [[0, 3], [3, 3]]
    assert found.x_grad[0, 0, 3, 3] == pytest.approx((2 - 0.01) * (0.5 - 1))


def test_an_iou_on_the_threshold_is_not_ignored_and_one_just_over_is(loss):
    """Each box is two cells wide, and owns the second."""
    assert loss([[0.5, 0.625, 0.5, 0.25]]).objectness_mask[0, 0, 2].tolist() == [0, 0, 1, 0]
    assert loss([[0.5, 0.625, 0.5, 0.25]], ignore_thresh=0.4999).objectness_mask[0, 0, 2].tolist() == [0, -1, 1, 0]


def test_scale_x_y_lets_a_far_cell_reach_a_ground_truth_box(loss):
    x = np.zeros((1, 7, 8, 8))
    x[0, :2, 4, 1] = 20, 0  # three cells to the right
    found = loss([[4.5 / 8, 4.5 / 8, 1 / 8, 1 / 8]], x=x, scale_x_y=6, ignore_thresh=0.9)
    assert np.argwhere(found.objectness_mask[0, 0] == -1).tolist() == [[4, 1]]


def test_an_anchor_that_is_in_the_mask_twice_is_matched_at_its_first_place(loss):
    assert loss([BOX], x=np.zeros((1, 14, 4, 4)), anchor_mask=[0, 0]).gt_match_mask.tolist() == [[0]]


def test_a_grid_that_is_not_square_and_fractional_anchors(loss):
    found = loss([[0.5, 0.25, 0.5, 0.5]], x=np.zeros((1, 7, 2, 5)), anchors=[40 / math.e, 16 / math.e**2])
    assert found.parts.wh == pytest.approx([(2 - 0.25) * (1 + 2)])
    assert np.argwhere(found.objectness_mask[0, 0]).tolist() == [[0, 2]]


def test_padding_may_hold_anything_and_may_come_first(loss):
    padded = loss([[np.nan, 900, 0, 5], [-1] * 4, BOX], [99, -1, 1], gt_score=[[np.nan, -3, 1]])
    assert (padded.loss, padded.gt_match_mask.tolist()) == (loss([BOX], [1]).loss, [[-1, -1, 0]])


def test_no_truth_and_no_images(loss, backend):
    assert loss([]).loss == pytest.approx([16 * math.log(2)])
    found = ops.yolo_loss(np.zeros((0, 7, 4, 4)), [], [], **LEVEL, return_grad=True, backend=backend)
    assert (found.loss.shape, found.x_grad.shape) == ((0,), (0, 7, 4, 4))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_logits_of_ten_thousand_give_a_finite_loss(loss, dtype):
    x = np.random.default_rng(0).choice([-1e4, 1e4], (1, 7, 4, 4)).astype(dtype)
    x[0, :, 2, 1] = 1e4, -1e4, 1e4, -1e4, -1e4, -1e4, 1e4
    found = loss([BOX], x=x, use_label_smooth=False)
    k = 2 - 1 / 16
    wanted = [k * 1e4, k * 2e4, 1e4 * ((x[0, 4] > 0).sum() + 1), 2e4]
    np.testing.assert_allclose(np.ravel(list(vars(found.parts).values())), wanted, rtol=1e-6)
    assert np.isfinite(found.x_grad).all()


def test_a_sure_background_keeps_its_tiny_loss(loss):
    assert loss([], x=np.full((1, 7, 4, 4), -20, "f4")).loss == pytest.approx([16 * math.exp(-20)], rel=1e-5, abs=0)


@pytest.mark.parametrize("ignore_thresh", [0.3, 0.6])
def test_many_ground_truth_boxes_are_taken_in_groups_without_losing_any(loss, ignore_thresh):
    """At 0.3 NumPy compares each box with the whole grid, and at 0.6 with a window."""
    random = np.random.default_rng(0)
    boxes = random.uniform(0.3, 0.65, (300, 4)).astype("f4")
    x = random.normal(2, 1, (1, 505, 24, 24))
    level = LEVEL | {"class_num": 500, "ignore_thresh": ignore_thresh, "scale_x_y": 1, "use_label_smooth": True}
    found = loss(boxes.tolist(), x=x, **level)
    parts, mask, _ = reference.yolo_loss(x[0], boxes, [0] * 300, [1] * 300, level)
    np.testing.assert_array_equal(found.objectness_mask[0], mask)
    assert found.loss == pytest.approx([sum(parts)], rel=1e-12)


@pytest.mark.parametrize(
    ("position", "value"),
    [
        ((0, 4, 0, 0), np.nan),
        ((0, 4, 0, 0), np.inf),
        ((0, 4, 2, 1), -np.inf),
        ((0, 3, 3, 3), np.nan),
        ((0, 2, 2, 1), np.inf),
        ((0, 6, 2, 1), np.nan),
    ],
)
def test_what_is_not_finite_is_refused_by_position(loss, position, value):
    x = np.zeros((1, 7, 4, 4), "f4")
    x[position] = value
    with pytest.raises(NotFiniteError) as caught:
        loss([BOX], x=x)
    assert f"x{list(position)} is {value}" in str(caught.value)


def test_a_sum_that_overflows_is_refused(loss):
    with pytest.raises(NotFiniteError, match=r"is 3e\+38, and what is computed from it is too large"):
        loss([], x=np.full((1, 7, 4, 4), 3e38, "f4"))


def test_what_cannot_change_the_loss_is_harmless(loss):
    x = np.zeros((1, 7, 4, 4))
    x[0, 5, 0] = np.nan
    x[0, 2:4, 0, 0] = (np.inf, -np.inf)
    x[0, 4, 3, 3] = -np.inf
    found = loss([BOX], x=x)
    assert found.loss == pytest.approx(loss([BOX]).loss - math.log(2))
    assert np.isfinite(found.x_grad).all()
    x[0, :4] = np.nan
    assert loss([], x=x).loss == pytest.approx([15 * math.log(2)])


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"gt_label": [[0, 0], [0, 2]]}, "gt_label", "image 1, row 1, has class 2, but class_num is 2"),
        ({"gt_label": [[0, -1], [0, 0]]}, "gt_label", "image 0, row 1, has class -1"),
        ({"gt_label": [[0, 0], [0.5, 0]]}, "gt_label", "image 1, row 0, has class 0.5"),
        ({"gt_label": [[0], [0]]}, "gt_label", "gt_box implies [2, 2]"),
        ({"gt_box": [[BOX, BOX], [[320, 240, 50, 80], BOX]]}, "gt_box", "image 1, row 0, has center 320, 240"),
        ({"gt_box": [[BOX, BOX], [[0.5, 0.5, 50, 80], BOX]]}, "gt_box", "look like pixels"),
        (
            {"gt_box": [[BOX, [1.01, 0.5, 1, 1]]] * 2},
            "gt_box",
            "image 0, row 1, has center 1.01, 0.5, but a center must",
        ),
        ({"gt_box": [[BOX, [0.5, -0.25, 1, 1]]] * 2}, "gt_box", "from 0 to 1"),
        ({"gt_box": [[BOX, [0.5, 0.5, np.nan, 1]]] * 2}, "gt_box", "gt_box[0, 1, 2] is nan"),
        ({"gt_box": [[BOX, BOX]]}, "gt_box", "x implies [2, B, 4]"),
        ({"gt_score": [[1, 1], [-1, 1]]}, "gt_score", "image 1, row 0, has score -1"),
        ({"loss_grad": [1, np.inf]}, "loss_grad", "loss_grad[1] is inf"),
        ({"loss_grad": [1]}, "loss_grad", "x implies [2]"),
        ({"anchor_mask": [1]}, "anchor_mask", "anchors are numbered 0 to 0"),
        ({"anchor_mask": []}, "anchor_mask", "at least one"),
        ({"anchors": [16]}, "anchors", "pairs"),
        ({"class_num": 3}, "x", "anchor_mask and class_num imply [N, 8, H, W]"),
        ({"x": np.zeros((2, 7, 0, 4))}, "x", "at least one cell"),
        ({"x": np.zeros((2, 7, 4, 4), "i1")}, "x", "scale"),
    ],
)
def test_bad_arguments(change, field, words):
    arguments = LEVEL | {"x": np.zeros((2, 7, 4, 4)), "gt_box": [[BOX, BOX]] * 2, "gt_label": [[0, 1]] * 2}
    with pytest.raises(InputError) as caught:
        ops.yolo_loss(**arguments | change)
    assert caught.value.field == field
    assert words in str(caught.value)


def test_yolov3_loss_is_the_batchs_mean_with_every_anchor_and_no_smoothing(backend):
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 14, 5, 5))
    boxes = random.uniform(0.1, 0.6, (3, 4, 4))
    labels = np.eye(3, 4)
    level = {"anchors": [10, 13, 33.5, 23], "class_num": 2, "ignore_thresh": 0.4, "return_grad": True}
    got = ops.yolov3_loss(x, np.dstack([labels, boxes]), img_height=80, **level, backend=backend)
    wanted = ops.yolo_loss(x, boxes, labels, anchor_mask=[0, 1], downsample_ratio=16, use_label_smooth=False, **level)
    assert_close(got.loss, wanted.loss.mean(keepdims=True), rtol=1e-12)
    np.testing.assert_allclose(got.x_grad, wanted.x_grad / 3, rtol=1e-12)
    assert ops.yolov3_loss(x[:0], [], img_height=80, **level, backend=backend).loss.tolist() == [0]


@pytest.mark.parametrize(
    ("grid", "row", "words"),
    [
        ((4, 4), BOX, r"gt_box has shape \[1, 1, 4\].*\[1, B, 5\]"),
        ((4, 4), [2, *BOX], "gt_box, image 0, row 0, has class 2"),
        ((4, 4), [0, 0.5, np.nan, 1, 1], r"gt_box\[0, 0, 2\] is nan"),
        ((4, 5), [0, *BOX], "square"),
    ],
)
def test_yolov3_loss_refuses_in_its_own_terms(grid, row, words):
    with pytest.raises(InputError, match=words):
        ops.yolov3_loss(np.zeros((1, 7, *grid)), [[row]], [16, 16], 2, 64, 0.5)
