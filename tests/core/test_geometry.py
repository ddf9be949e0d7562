"""Rotated and other overlaps against Shapely and their definitions, and NMS by them against a slow version."""

import math
from functools import cache

import numpy as np
import pytest

from boxwright import Detector, ops
from tests.support import reference

FIELDS = {"family": "table", "input_size": {"height": 99, "width": 99}, "num_classes": 2, "box_format": "cxcywh"}
DETECTOR = Detector(**FIELDS, columns=[["box", "angle", "score", "class_id"]], rotated=True)
pytestmark = pytest.mark.filterwarnings("ignore::boxwright.BoxwrightWarning")
RIGHT = math.pi / 2
PAIRS = {
    "equal": ([5, 5, 8, 3, 0.7], [5, 5, 8, 3, 0.7]),
    "equal, a quarter turn on": ([5, 5, 8, 3, 0.7], [5, 5, 3, 8, 0.7 + RIGHT]),
    "equal, half a turn on": ([5, 5, 8, 3, 0.7], [5, 5, 8, 3, 0.7 - math.pi]),
    "a shared edge": ([5, 5, 4, 4, 0], [9, 5, 4, 4, 0]),
    "a shared edge, turned": ([0, 0, 5, 2, math.atan2(3, 4)], [4, 3, 5, 2, math.atan2(3, 4)]),
    "two edges in line": ([0, 0, 10, 2, math.atan2(3, 4)], [4, 3, 10, 2, math.atan2(3, 4)]),
    "a shared corner": ([5, 5, 4, 4, 0], [9, 9, 4, 4, 0]),
    "a corner on an edge": ([0, 0, 4, 4, 0], [2 + 2**0.5, 0, 2, 2, RIGHT / 2]),
    "nested": ([5, 5, 20, 10, 0.3], [6, 5, 2, 1, 1.1]),
    "nested, along an edge": ([5, 5, 10, 10, 0], [1, 5, 2, 4, 0]),
    "an octagon": ([0, 0, 4, 4, 0], [0, 0, 4, 4, RIGHT / 2]),
    "thin, crossing": ([0, 0, 1000, 1 / 64, 0.5], [0, 0, 1000, 1 / 64, 1]),
    "thin, nearly in line": ([0, 0, 1000, 1 / 64, 0.5], [0, 0, 1000, 1 / 64, 0.50001]),
    "far from the origin": ([2**20, 2**20, 8, 2, 0.4], [2**20 + 1, 2**20, 8, 2, 0.6]),
    "no area": ([5, 5, 8, 0, 0.3], [5, 5, 8, 3, 0.3]),
    "no area in either": ([5, 5, 0, 0, 0], [5, 5, 0, 0, 0]),
    "only the hulls meet": ([0, 0, 20, 1, RIGHT / 2], [4, -4, 20, 1, RIGHT / 2]),
}


def obvious_overlap(overlap, a, b):
    if min(*a[2:4], *b[2:4]) <= 0:
        return 0
    if overlap == "probiou":
        turns = [
            np.array([[math.cos(one[4]), -math.sin(one[4])], [math.sin(one[4]), math.cos(one[4])]]) for one in (a, b)
        ]
        s1, s2 = (turn @ np.diag(np.square(one[2:4]) / 12) @ turn.T for turn, one in zip(turns, (a, b), strict=True))
        apart, det = np.subtract(a[:2], b[:2]), np.linalg.det
        distance = (
            apart @ np.linalg.solve(s1 + s2, apart) / 4 + math.log(det(s1 + s2) / 4 / math.sqrt(det(s1) * det(s2))) / 2
        )
        return max(1 - math.sqrt(1 - math.exp(-np.clip(distance, 1e-7, 100)) + 1e-7), 0)
    shapely = pytest.importorskip("shapely")
    one, other = (
        shapely.affinity.rotate(shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), angle, use_radians=True)
        for x, y, w, h, angle in (a, b)
    )
    shared = shapely.intersection(one, other, grid_size=1e-9).area
    return shared / (min(one.area, other.area) if overlap == "ios" else one.area + other.area - shared)


@pytest.mark.parametrize("overlap", ["iou", "ios", "probiou"])
def test_overlaps_of_pairs(backend, overlap):
    """Matrix NMS leaves the second of two boxes `1 - overlap` of its score."""
    random = np.random.default_rng(0).uniform([0, 0, 0.1, 0.1, -7], [9, 9, 12, 12, 7], (40, 2, 5)).tolist()
    pairs = [*PAIRS.values(), *(pair[::-1] for pair in PAIRS.values()), *random]
    rows = np.vstack(
        [[*shape, score, at] for at, pair in enumerate(pairs) for shape, score in zip(pair, (1, 0.5), strict=True)]
    )
    detector = Detector(**FIELDS | {"num_classes": len(pairs)}, columns=DETECTOR.spec.columns, rotated=True)
    options = {"nms": "matrix", "overlap": overlap, "score_threshold": 0, "clip": False, "return_indices": True}
    (found,) = detector.detect([rows[None]], options=options, backend=backend)
    got = 1 - 2 * found.scores[found.indices.argsort()][1::2]
    np.testing.assert_allclose(got, [obvious_overlap(overlap, *pair) for pair in pairs], atol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_ends_of_the_thresholds_range(backend, dtype):
    for name, threshold in (("equal", 1), ("a shared edge", 0), ("a shared corner", 0), ("only the hulls meet", 0)):
        rows = np.array([[[*shape, 0.5, 0] for shape in PAIRS[name]]], dtype)
        assert len(DETECTOR.detect([rows], iou_threshold=threshold, clip=False, backend=backend)[0]) == 2, name


@cache
def crowd(overlap, is_turned):
    """More rows than a block or a tile holds, best first, and which better ones each overlaps above 0.3."""
    random = np.random.default_rng(1)
    shapes = random.uniform([0, 0, 4, 2, -1], [200, 200, 30, 9, 2], (640, 5)) * [1, 1, 1, 1, is_turned]
    rows = np.column_stack([shapes, np.linspace(1, 0.5, 640), random.integers(0, 2, 640)])
    near = np.tril((np.abs(rows[:, None, :2] - rows[:, :2]).max(axis=2) < 32) & (rows[:, None, 6] == rows[:, 6]), -1)
    return rows, [
        {at for at in np.flatnonzero(own) if obvious_overlap(overlap, row[:5], rows[at, :5]) > 0.3}
        for row, own in zip(rows, near, strict=True)
    ]


@pytest.mark.parametrize("nms", ["greedy", "fast"])
@pytest.mark.parametrize(("overlap", "is_turned"), [("iou", True), ("probiou", True), ("iou", False), ("ios", False)])
def test_nms_keeps_what_the_slow_version_does(backend, nms, overlap, is_turned):
    (rows, betters), wanted = crowd(overlap, is_turned), []
    for at, own in enumerate(betters):
        wanted += [at] * (not own if nms == "fast" else own.isdisjoint(wanted))
    for most in (500, 640):
        options = {"nms": nms, "overlap": overlap, "iou_threshold": 0.3, "max_detections": most}
        if is_turned:
            (found,) = DETECTOR.detect([rows[None]], options=options, clip=False, return_indices=True, backend=backend)
        else:
            boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
            (found,) = ops.nms([boxes], [np.eye(2)[rows[:, 6].astype(int)] * rows[:, 5:6]], options, backend=backend)
        assert (found.indices.tolist(), found.truncated) == (wanted[:most], len(wanted) > most)
    assert len(wanted) < 620


@pytest.mark.parametrize("overlap", ["iou", "ios", "probiou"])
def test_soft_nms_of_rotated_boxes(backend, overlap):
    shapes = np.random.default_rng(2).uniform([0, 0, 4, 2, -1], [70, 70, 30, 9, 2], (50, 5))
    rows = np.column_stack([shapes, np.linspace(1, 0.3, 50), np.zeros(50)])
    options = {"nms": "soft", "soft_sigma": 0.3, "overlap": overlap, "clip": False, "return_indices": True}
    (found,) = DETECTOR.detect([rows[None]], options=options, backend=backend)
    wanted = reference.soft_nms(
        [(score, row, 0) for row, score in enumerate(rows[:, 5])],
        lambda a, b: obvious_overlap(overlap, shapes[a], shapes[b]),
        options,
        reaches=lambda score, _: score >= 0.25,
        same_group=lambda *_: True,
    )
    assert found.indices.tolist() == [row for _, row, _ in wanted]
    np.testing.assert_allclose(found.scores, [score for score, _, _ in wanted], rtol=1e-6)
    assert 10 < len(wanted) < 50
