"""Seeded arguments for the losses. Predictions are normal noise, as at the start of training."""

from typing import Any

import numpy as np

from benchmarks.workloads import YOLO_640
from boxwright import ops
from boxwright.core.tensors import Array

# Each level's side in cells, its least and greatest size in pixels, and its ratios.
_SSD300 = (
    (38, 30, 60, [2]),
    (19, 60, 111, [2, 3]),
    (10, 111, 162, [2, 3]),
    (5, 162, 213, [2, 3]),
    (3, 213, 264, [2]),
    (1, 264, 315, [2]),
)


def _truth(random: np.random.Generator, batch: int, boxes: int) -> tuple[Array, Array]:
    """Centres and sizes. Sides run from 1% to 80% of the image, evenly on a log scale, so each level gets some."""
    scales = random.uniform(np.log(0.015), np.log(0.55), (batch, boxes, 1))
    sizes = np.exp(scales + random.uniform(-0.37, 0.37, (batch, boxes, 2)))
    return random.uniform(sizes / 2, 1 - sizes / 2), sizes


def yolo_loss(batch: int = 8, boxes: int = 20) -> dict[str, Any]:
    random = np.random.default_rng(0)
    return {
        "gt_box": np.concatenate(_truth(random, batch, boxes), axis=2, dtype=np.float32),
        "gt_label": random.integers(0, 80, (batch, boxes), np.int32),
        "x": random.standard_normal((batch, 255, 80, 80), np.float32),
        "anchors": np.ravel(YOLO_640["anchors"]).tolist(),
        "anchor_mask": [0, 1, 2],
        "class_num": 80,
        "ignore_thresh": 0.7,
        "downsample_ratio": 8,
    }


def yolov8_truth(boxes: int = 20) -> dict[str, Array]:
    """For a 640 px input."""
    centers, sizes = _truth(random := np.random.default_rng(0), 1, boxes)
    corners = np.hstack([centers[0] - sizes[0] / 2, centers[0] + sizes[0] / 2])
    return {"boxes": 640 * corners, "class_ids": random.integers(0, 80, boxes)}


def multibox_target(batch: int = 8, boxes: int = 20) -> dict[str, Any]:
    random, image = np.random.default_rng(0), {"height": 300, "width": 300}
    levels = [
        ops.prior_box({"height": side, "width": side}, image, [least], [most], ratios, flip=True).boxes.reshape(-1, 4)
        for side, least, most, ratios in _SSD300
    ]
    anchor, (centers, sizes) = np.concatenate(levels), _truth(random, batch, boxes)
    columns = [random.integers(0, 20, (batch, boxes, 1)), centers - sizes / 2, centers + sizes / 2]
    return {
        "anchor": anchor[None],
        "label": np.concatenate(columns, axis=2, dtype=np.float32),
        "cls_pred": random.standard_normal((batch, 21, len(anchor)), np.float32),
    }
