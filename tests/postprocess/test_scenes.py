"""NMS on scenes of every shape: the right boxes, for work that grows in line with them."""

from functools import cache

import numpy as np
import pytest

from benchmarks.scenes import SCENES
from boxwright import ops
from boxwright.core.budget import Budget
from boxwright.core.validation import parse
from boxwright.operations import compute
from boxwright.postprocess.calls import Nms


def make_scene(name):
    return SCENES[name](np.random.default_rng(1), 3000)


@cache
def keep_by_testing_every_pair(scene, threshold):
    boxes, scores = make_scene(scene)
    low, high = boxes.T.copy().reshape(2, 2, -1)
    areas = np.multiply(*(high - low))
    kept = []
    is_alive = np.ones(len(boxes), bool)
    for row in np.argsort(-scores, kind="stable"):
        if is_alive[row]:
            kept.append(row)
            sides = np.minimum(high[:, row, None], high) - np.maximum(low[:, row, None], low)
            shared = np.multiply(*np.maximum(sides, 0))
            is_alive &= shared / (areas[row] + areas - shared) <= np.float32(threshold)
    return kept


@pytest.mark.parametrize("threshold", [0, 0.45, 0.9])
@pytest.mark.parametrize("scene", SCENES)
def test_the_same_boxes_as_testing_every_pair(cpu, scene, threshold):
    boxes, scores = make_scene(scene)
    (found,) = ops.nms(boxes[None], scores[None, :, None], iou_threshold=threshold, max_detections=10**6, backend=cpu)
    assert found.indices.tolist() == keep_by_testing_every_pair(scene, threshold)


@pytest.mark.parametrize("scene", SCENES)
def test_ten_times_the_boxes_take_about_ten_times_the_comparisons(cpu, scene):
    def count_pairs(count):
        boxes, scores = SCENES[scene](np.random.default_rng(0), count)
        arguments = {"boxes": boxes[None], "scores": scores[None, :, None], "options": {"max_detections": 10**6}}
        budget = Budget()
        compute(parse(Nms, arguments), cpu, budget)
        return budget.nms_pairs

    few = count_pairs(10_000)
    many = count_pairs(100_000)
    assert many <= min(20 * few, 2**27 // 8), "the server's default limit must be far off"


@pytest.mark.parametrize("nms", ["greedy", "matrix", "soft"])
def test_only_boxes_of_one_class_are_rivals_among_very_many_classes(cpu, nms):
    """The native core has fewer trees than this has classes."""
    scores = np.full((1, 2, 40_000), 0.5, "f4")
    boxes = np.float32([[[0, 0, 9, 9]] * 2])
    (found,) = ops.nms(boxes, scores, nms=nms, multi_label=True, max_detections=10**6, backend=cpu)
    assert (found.class_ids.tolist(), set(found.indices.tolist())) == (list(range(40_000)), {0})
