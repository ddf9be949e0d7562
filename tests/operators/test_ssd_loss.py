"""`multibox_target`, and `ssd_loss` on top of it."""

import math
from functools import partial

import numpy as np
import pytest

from boxwright import InputError, NotFiniteError, ops
from boxwright.core.budget import Budget
from boxwright.core.validation import parse
from boxwright.operations import compute
from boxwright.operators.multibox_target import PAIRS_FOR_A_TURN, MultiboxTarget
from boxwright.postprocess.backend import NUMPY
from tests.recorded import from_mxnet
from tests.support import reference_losses as reference
from tests.support.loss_samples import random_ssd_loss
from tests.support.reference import iou
from tests.support.samples import assert_close

STRIPS = [[index / 8, 0, (index + 1) / 8, 1] for index in range(8)]
PADDING = [-1] * 5


@pytest.fixture
def classes(backend):
    """One image's `cls_target` on `STRIPS`. Each strip looks less like background than the one before."""

    def run(*label, **settings):
        logits = [[[0] * 8, list(range(8)), [0] * 8]]
        return ops.multibox_target(STRIPS, [list(label)], logits, **settings, backend=backend).cls_target[0].tolist()

    return run


@pytest.mark.parametrize(("arguments", "wanted"), from_mxnet("multibox_target"))
def test_targets_match_mxnet(backend, arguments, wanted):
    got = ops.multibox_target(**arguments, backend=backend)
    np.testing.assert_array_equal(got.cls_target, wanted["cls_target"], strict=True)
    np.testing.assert_array_equal(got.loc_mask, wanted["loc_mask"], strict=True)
    assert_close(got.loc_target, wanted["loc_target"], 1e-5, 1e-5)


@pytest.mark.parametrize(("arguments", "wanted"), from_mxnet("ssd_loss"))
def test_the_loss_matches_mxnet(backend, arguments, wanted):
    got = ops.ssd_loss(**arguments, backend=backend)
    for name, value in (*vars(got.parts).items(), ("num_positive", got.num_positive)):
        assert_close(value, wanted[name], 1e-5)


@pytest.mark.parametrize("seed", range(60))
def test_both_match_the_obvious_version(backend, seed):
    tensors, settings = random_ssd_loss(np.random.default_rng(seed), "f4" if seed % 2 else "f8")
    anchor, label, cls_pred, loc_pred = tensors.values()
    targets = ops.multibox_target(anchor, label, cls_pred, **settings, backend=backend)
    flat = loc_pred.reshape(3, -1) if seed % 3 else loc_pred
    losses = ops.ssd_loss(anchor[None], label, cls_pred, flat, **settings, backend=backend)

    close = partial(np.testing.assert_allclose, rtol=1e-5 if seed % 2 else 1e-12, atol=1e-6 if seed % 2 else 1e-12)
    for image in range(3):
        rows, codes = reference.multibox_target(anchor, label[image], cls_pred[image], settings)
        assert targets.cls_target[image].tolist() == [settings["ignore_label"] if row is None else row for row in rows]
        assert targets.loc_mask[image].tolist() == [index in codes for index in range(len(anchor)) for _ in range(4)]
        close(targets.loc_target[image], np.ravel([codes.get(index, [0] * 4) for index in range(len(anchor))]))
        parts = reference.ssd_loss(rows, codes, cls_pred[image], loc_pred[image])
        close([losses.parts.localization[image], losses.parts.classification[image]], parts)
        close(losses.loss[image], sum(parts))
        assert losses.num_positive[image] == len(codes)


def test_ties_hold_across_groups_of_boxes(backend):
    """So many anchors that NumPy takes two boxes at a time. The five are the same, so only their order counts."""
    anchor = np.tile(np.float32(STRIPS[0]), (30_000, 1))
    label = [[[index, *STRIPS[0]] for index in range(5)]]
    found = ops.multibox_target(anchor, label, np.zeros((1, 6, 30_000), "f4"), backend=backend)
    assert found.cls_target[0].tolist() == [1, 2, 3, 4, 5] + [1] * 29_995


def test_a_box_that_loses_its_best_anchor_takes_its_next(classes):
    assert classes([0, 0, 0, 3 / 16, 1], [1, *STRIPS[0]]) == [2, 1, 0, 0, 0, 0, 0, 0]


def test_a_box_needs_an_iou_above_a_millionth_to_take_an_anchor(classes):
    assert classes([0, 0, 0, 1 / 8, 2e-6], [1, 1 / 8, 0, 2 / 8, 0.5e-6]) == [1, 0, 0, 0, 0, 0, 0, 0]


def test_an_iou_on_the_threshold_is_neither_positive_nor_mined(classes):
    assert classes([0, 0, 0, 0.25, 1], negative_mining_ratio=99) == [1, -1, 0, 0, 0, 0, 0, 0]
    assert classes([0, 0, 0, 0.25, 1], overlap_threshold=0.4999) == [1, 1, 0, 0, 0, 0, 0, 0]


def test_too_few_candidates_are_all_taken(classes):
    assert classes([0, *STRIPS[0]], negative_mining_ratio=2e9) == [1, 0, 0, 0, 0, 0, 0, 0]


def test_the_minimum_of_negatives_is_honored_even_with_no_ground_truth(classes):
    mining = {"negative_mining_ratio": 1, "minimum_negative_samples": 3}
    assert classes([0, *STRIPS[0]], **mining) == [1, -1, -1, -1, -1, 0, 0, 0]
    assert classes(PADDING, **mining) == classes(**mining) == [-1, -1, -1, -1, -1, 0, 0, 0]
    assert classes(PADDING, minimum_negative_samples=3) == [-1] * 8


@pytest.mark.parametrize("padding", [PADDING, [-1, 0, 0, 0, 0], [-1, np.nan, np.inf, 640, -np.inf]])
def test_boxes_after_any_padding_are_used(classes, padding):
    assert classes(padding, [1, *STRIPS[3]]) == [0, 0, 0, 2, 0, 0, 0, 0]


def test_further_columns_are_ignored(classes):
    assert classes([1, *STRIPS[3], np.nan]) == [0, 0, 0, 2, 0, 0, 0, 0]


def test_no_images(backend):
    assert ops.multibox_target(STRIPS, [], [], backend=backend).loc_target.shape == (0, 32)
    assert ops.ssd_loss(STRIPS, [], [], [], backend=backend).loss.shape == (0,)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_logits_of_ten_thousand_give_a_finite_loss(backend, dtype):
    logits = np.array([[[1e4] * 4 + [-1e4] * 4, [-1e4] * 4 + [1e4] * 4]], dtype)
    found = ops.ssd_loss(STRIPS, [[[0, *STRIPS[0]]]], logits, np.full((1, 32), -1e4, dtype), backend=backend)
    assert (found.parts.classification.tolist(), found.parts.localization.tolist()) == ([4 * 2e4], [4 * (1e4 - 0.5)])


@pytest.mark.parametrize(
    ("field", "position", "value"),
    [
        ("cls_pred", (1, 1, 5), np.nan),
        ("cls_pred", (1, 0, 2), np.nan),
        ("cls_pred", (1, 1, 2), -np.inf),
        ("cls_pred", (1, 1, 5), np.inf),
        ("loc_pred", (1, 9), np.nan),
        ("loc_pred", (1, 11), -np.inf),
    ],
)
def test_what_is_not_finite_is_refused_by_position(backend, field, position, value):
    tensors = {"cls_pred": np.zeros((2, 2, 8), "f4"), "loc_pred": np.zeros((2, 32), "f4")}
    tensors[field][position] = value
    with pytest.raises(NotFiniteError) as caught:
        ops.ssd_loss(STRIPS, [[[0, *STRIPS[2]]]] * 2, **tensors, backend=backend)
    assert f"{field}{list(position)} is {value}" in str(caught.value)


def test_what_cannot_change_the_result_is_harmless(backend):
    label = [[[0, *STRIPS[0]]]]
    logits = np.zeros((1, 3, 8))
    codes = np.zeros((1, 8, 4))
    logits[0, 2] = -np.inf
    codes[0, 1:] = np.nan
    assert ops.ssd_loss(STRIPS, label, logits, codes, backend=backend).loss == pytest.approx([4 * math.log(2)])
    assert ops.multibox_target(STRIPS, label, logits * np.nan, backend=backend).cls_target.sum() == 1
    with pytest.raises(NotFiniteError, match=r"cls_pred\[0, 0, 1\] is nan"):
        ops.multibox_target(STRIPS, label, logits * np.nan, negative_mining_ratio=1, backend=backend)


def test_an_anchor_too_thin_to_have_a_code(backend):
    anchor = [[0, 0, 1, 1], [0, 0, 2e-38, 1]]
    with pytest.raises(NotFiniteError, match="anchor 1 is so small"):
        ops.multibox_target(anchor, [[[0, 0, 0, 1.5, 1]]], np.zeros((1, 2, 2), "f4"), 1.2e-38, backend=backend)


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"label": [[PADDING, [2, *STRIPS[0]]]]}, "label", "image 0, row 1, has class 2, but cls_pred has 2 after"),
        ({"label": [[[-2, *STRIPS[0]]]]}, "label", "has class -2"),
        ({"label": [[[0.5, *STRIPS[0]]]]}, "label", "has class 0.5"),
        ({"label": [[[0, 10, 20, 110, 220]]]}, "label", "look like pixels"),
        ({"label": [[[0, 0.9, 0, 1.5, 1]]]}, "label", "a center must lie from 0 to 1"),
        ({"label": [[[0, 0.5, 0.5, 0.25, 0.25]]]}, "label", "must be x1, y1, x2, y2"),
        ({"label": [[[0, 0, np.nan, 1, 1]]]}, "label", "label[0, 0, 2] is nan"),
        ({"label": [[STRIPS[0]]]}, "label", "[1, 1, 4], but cls_pred implies [1, B, 5]"),
        ({"anchor": np.multiply(STRIPS, 300)}, "anchor", "anchor[0, 3] is 300, which looks like pixels"),
        ({"anchor": [*STRIPS[:7], [0.5, 0.5, 0.1, 0.1]]}, "anchor", "anchor 7 has a negative size"),
        ({"anchor": [[*STRIPS[:7], [0, np.inf, 1, 1]]]}, "anchor", "anchor[0, 7, 1] is inf"),
        ({"anchor": [STRIPS] * 2}, "anchor", "[1, P, 4]"),
        ({"anchor": []}, "anchor", "at least one"),
        ({"cls_pred": np.zeros((1, 8, 3))}, "cls_pred", "[1, 8, 3], but anchor implies [N, K, 8]"),
        ({"cls_pred": np.zeros((1, 1, 8))}, "cls_pred", "the background and a class"),
        ({"loc_pred": np.zeros((1, 4, 8))}, "loc_pred", "imply [1, 8, 4]"),
        ({"variances": [0.1, 0.1, 0, 0.2]}, "variances[2]", "at least 1e-06"),
    ],
)
def test_bad_arguments(change, field, words):
    arguments = {"anchor": STRIPS, "label": [[]], "cls_pred": np.zeros((1, 3, 8)), "loc_pred": np.zeros((1, 32))}
    with pytest.raises(InputError) as caught:
        ops.ssd_loss(**arguments | change)
    assert caught.value.field == field
    assert words in str(caught.value)


@pytest.mark.parametrize("seed", range(12))
def test_boxes_that_all_want_the_same_anchors_are_matched_in_few_searches(seed):
    """Sixty-fourths make ties, and are exact. There may be more boxes than anchors."""
    random = np.random.default_rng(seed)
    count = 30
    anchor, boxes = (
        np.add([16, 16, 40, 40], random.integers(-3, 4, (size, 4))) / 64 for size in (20 + 2 * seed, count)
    )
    label = np.column_stack([np.arange(count), boxes])
    logits = np.zeros((count + 1, len(anchor)))
    arguments = {"anchor": anchor, "label": label[None], "cls_pred": logits[None], "overlap_threshold": 0}
    budget = Budget()
    got = compute(parse(MultiboxTarget, arguments), NUMPY, budget).cls_target[0]

    wanted = [0] * len(anchor)
    pairs = [(-iou(box, prior), index, owner) for owner, box in enumerate(boxes) for index, prior in enumerate(anchor)]
    for _, index, owner in sorted(pairs):
        if not wanted[index] and owner + 1 not in wanted:
            wanted[index] = owner + 1
    assert got.tolist() == wanted
    assert 0 < budget.box_pairs <= 2 * count * (len(anchor) + PAIRS_FOR_A_TURN)
