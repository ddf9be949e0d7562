"""Crops and tiles."""

from itertools import combinations

import numpy as np
import pytest

from boxwright import BadArgumentError, BadShapeError, Detector, lay_out_tiles

SIDE = 100
SPEC = {"family": "end_to_end", "num_classes": 2, "input_size": {"height": SIDE, "width": SIDE}}
PAIR = lay_out_tiles(SIDE, 170, SIDE)


def see(objects, tiles, random=None):
    """Return the head of a detector that finds what each tile shows of rows of corners, score and class."""
    head = np.zeros((len(tiles), len(objects), 6))
    for rows, tile in zip(head, tiles, strict=True):
        rows[:] = objects
        rows[:, :4] = (rows[:, :4] - [tile["left"], tile["top"]] * 2).clip(0, SIDE)
        rows[(rows[:, 2:4] - rows[:, :2] < 4).any(axis=1)] = 0
        if random:
            rows[:, :5] += random.uniform(-1, 1, (len(rows), 5)) * [1.5, 1.5, 1.5, 1.5, 0.05]
    return head


def merge_slowly(results, tiles, threshold, class_agnostic):
    def area(box):
        return np.maximum(box[2:] - box[:2], 0).prod()

    def cut(box, other):
        return np.r_[np.maximum(box[:2], other[:2]), np.minimum(box[2:], other[2:])]

    regions = [np.add([0, 0, tile["width"], tile["height"]], [tile["left"], tile["top"]] * 2) for tile in tiles]
    rows = [
        (tile, box + regions[tile][[0, 1, 0, 1]], score, class_id)
        for tile, found in enumerate(results)
        for box, score, class_id in zip(found.boxes, found.scores, found.class_ids, strict=True)
    ]
    pairs = []
    groups = [{index} for index in range(len(rows))]
    for first, second in combinations(range(len(rows)), 2):
        first_tile, first_box, _, first_class = rows[first]
        second_tile, second_box, _, second_class = rows[second]
        may_join = first_tile != second_tile and (class_agnostic or first_class == second_class)
        if may_join and area(cut(first_box, second_box)):
            a = cut(first_box, regions[second_tile])
            b = cut(second_box, regions[first_tile])
            agreement = area(cut(a, b)) / (area(a) + area(b) - area(cut(a, b)))
            pairs.append((-agreement, first, second))
    for negated_agreement, first, second in sorted(pairs):
        both = groups[first] | groups[second]
        has_distinct_tiles = len({rows[index][0] for index in both}) == len(both)
        if -negated_agreement > threshold and has_distinct_tiles:
            groups = [both if index in both else group for index, group in enumerate(groups)]
    merged = []
    for group in set(map(frozenset, groups)):
        boxes = np.array([rows[index][1] for index in group])
        merged.append([*max(rows[index][2:] for index in group), *boxes.min(axis=0)[:2], *boxes.max(axis=0)[2:]])
    return sorted(merged, reverse=True)


@pytest.mark.filterwarnings("ignore::boxwright.BoxwrightWarning")
@pytest.mark.parametrize("seed", range(6))
def test_matches_the_obvious_version(backend, seed):
    random = np.random.default_rng(seed)
    tiles = lay_out_tiles(200, 260, SIDE, 0.3)
    corners = random.uniform(0, 200, (15, 2))
    objects = np.c_[corners, corners + random.uniform(8, 130, (15, 2)), random.uniform(0.4, 0.9, 15), np.arange(15) % 2]
    head = see(objects, tiles, random)
    detector = Detector(**SPEC)
    options = {"merge_threshold": [0.5, 0.1, 0.9][seed % 3], "class_agnostic": seed > 3}
    (found,) = detector.detect([head], tiles, options, backend=backend)
    wanted = merge_slowly(detector.detect([head]), tiles, *options.values())
    np.testing.assert_allclose(np.c_[found.scores, found.class_ids, found.boxes], wanted, rtol=1e-12)


def test_long_and_nested_objects_come_back_whole():
    objects = [[5, 20, 295, 80, 0.9, 0], [75, 40, 95, 60, 0.8, 0]]
    tiles = lay_out_tiles(SIDE, 300, SIDE)
    (found,) = Detector(**SPEC, labels=["train", "car"]).detect([see(objects, tiles)], tiles, return_class_scores=True)
    assert (found.boxes.tolist(), found.labels) == ([row[:4] for row in objects], ("train", "train"))
    assert found.class_scores.tolist() == [[0.9, 0], [0.8, 0]]


def test_a_crop_is_clipped_and_then_moved_with_its_points():
    detector = Detector(**SPEC, keypoint_shape=[1, 2])
    crop = {"height": 50, "width": 50, "left": 1000, "top": 7}
    (found,) = detector.detect([np.array([[[-20, 10, 60, 300, 0.9, 0, 40, 20]]])], [crop])
    assert (found.boxes.tolist(), found.keypoints.tolist()) == ([[1000, 12, 1030, 57]], [[[1020, 17]]])


def test_points_come_from_the_largest_member_and_the_score_from_the_best():
    head = np.array([[[20, 10, 100, 50, 0.6, 0, 30, 30]], [[0, 10, 40, 50, 0.9, 0, 5, 5]]])
    (found,) = Detector(**SPEC, keypoint_shape=[1, 2]).detect([head], PAIR)
    assert np.c_[found.boxes, found.scores, found.keypoints[0]].tolist() == [[20, 10, 110, 50, 0.9, 30, 30]]


def test_results_follow_the_frames_first_tiles_and_any_tile_truncates():
    images = [PAIR[0] | {"frame": 9}, PAIR[0] | {"frame": 2}, PAIR[1] | {"frame": 9}]
    head = see([[5, 5, 20, 20, 0.9, 0], [120, 5, 140, 20, 0.8, 0], [150, 5, 160, 20, 0.7, 0]], images)
    results = Detector(**SPEC).detect([head], images, max_detections=1)
    assert [(found.scores.tolist(), found.truncated) for found in results] == [([0.9, 0.8], True), ([0.9], False)]


def test_evaluate_takes_truth_for_each_frame():
    head = see([[60, 10, 130, 50, 0.9, 1]], PAIR)
    truth = [{"boxes": [[60, 10, 130, 50]], "class_ids": [1]}]
    (found,) = Detector(**SPEC).evaluate([head], PAIR, truth=truth, return_loss=False)
    assert (found.true_positives, found.false_positives) == (1, 0)
    with pytest.raises(BadShapeError, match="truth has 2 entries, but images has 1 frames"):
        Detector(**SPEC).evaluate([head], PAIR, truth=truth * 2)


def test_masks_and_half_named_frames_are_refused():
    with pytest.raises(BadArgumentError, match="Masks cannot be had from crops"):
        Detector(**SPEC, mask_channels=2).detect([np.zeros((2, 1, 8)), np.zeros((2, 2, 25, 25))], PAIR)
    with pytest.raises(BadArgumentError, match="all must have one, or none"):
        Detector(**SPEC).detect([np.zeros((2, 1, 6))], [PAIR[0], {"height": 9, "width": 9}])


@pytest.mark.parametrize("seed", range(10))
def test_tiles_cover_the_image_and_overlap_as_asked(seed):
    random = np.random.default_rng(seed)
    height, width = random.integers(1, 700, 2).tolist()
    tile_overlap = random.uniform(0, 0.9)
    tiles = lay_out_tiles(height, width, SIDE, tile_overlap)
    seen = np.zeros((height, width), bool)
    for tile in tiles:
        part = seen[tile["top"] :, tile["left"] :][:SIDE, :SIDE]
        part[:] = True
        assert part.shape == (tile["height"], tile["width"])
    assert seen.all()
    assert np.diff(sorted({tile["left"] for tile in tiles})).max(initial=0) <= SIDE * (1 - tile_overlap)
