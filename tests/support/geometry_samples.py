"""Heads like those of trained models whose geometry is their own, each with a slow and obvious decoder.

A decoder takes one image's heads, and yields `(box, score, class id, keypoints)` for every row, in input pixels.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from boxwright import Detector
from tests.support.reference import around, sigmoid


class Sample(NamedTuple):
    """A spec, one image's heads that hold a few objects, and their decoder."""

    fields: dict
    heads: list
    decode: Callable


def _size(height, width):
    return {"input_size": {"height": height, "width": width}}


def blazeface(random, side=128, levels=((8, 2), (16, 6)), keypoints=6):
    """MediaPipe's detectors. `levels` has each stride, and its rows in a cell."""
    points = [
        ((x + 0.5) * stride, (y + 0.5) * stride)
        for stride, count in levels
        for y, x, _ in product(range(side // stride), range(side // stride), range(count))
    ]
    codes = random.normal([0, 0, 30, 30, *[0, 0] * keypoints], 4, (1, len(points), 4 + 2 * keypoints))
    logits = random.normal(-8, 1, (1, len(points), 1))
    logits[0, [0, len(points) // 3, len(points) // 2, -1], 0] = random.uniform(0, 3, 4)

    def decode(codes, logits):
        for (x, y), (dx, dy, width, height, *rest), (logit,) in zip(points, codes, logits, strict=True):
            marks = [(x + rest[2 * index], y + rest[2 * index + 1]) for index in range(keypoints)]
            yield around(x + dx, y + dy, width, height), sigmoid(logit), 0, marks

    return Sample({"preset": "blazeface"}, [codes, logits], decode)


def blazeface_full(random):
    return blazeface(random, 192, [(4, 1)])._replace(fields={"preset": "blazeface-full"})


def centerface(random):
    heat = random.uniform(0, 0.02, (1, 1, 16, 24))
    heat[0, 0, [0, 5, 15], [0, 20, 23]] = random.uniform(0.4, 1, 3)
    codes = [random.normal(mean, 0.2, (1, channels, 16, 24)) for mean, channels in ((2, 2), (0, 2), (0.5, 10))]

    def decode(heat, sizes, offsets, points):
        for y, x in product(range(16), range(24)):
            height, width = (4 * math.exp(value) for value in sizes[:, y, x])
            box = around(4 * (x + 0.5 + offsets[1, y, x]), 4 * (y + 0.5 + offsets[0, y, x]), width, height)
            marks = [
                (box[0] + across * width, box[1] + down * height) for down, across in points[:, y, x].reshape(5, 2)
            ]
            yield box, heat[0, y, x], 0, marks

    return Sample({"preset": "centerface", **_size(64, 96)}, [heat, *codes], decode)


def fastestdet(random):
    objectness = random.uniform(0, 0.05, (1, 1, 10, 14))
    objectness[0, 0, [0, 4, 7, 9], [0, 9, 2, 13]] = random.uniform(0.3, 1, 4)
    codes = random.normal([[[0]], [[0]], [[-1.5]], [[-1.5]]], 0.6, (1, 4, 10, 14))
    classes = random.dirichlet(np.full(20, 0.1), (1, 10, 14)).transpose(0, 3, 1, 2)

    def decode(head):
        for y, x in product(range(10), range(14)):
            objectness, dx, dy, width, height, *classes = head[:, y, x]
            box = around(
                16 * (x + math.tanh(dx)), 16 * (y + math.tanh(dy)), 224 * sigmoid(width), 160 * sigmoid(height)
            )
            yield box, objectness**0.6 * max(classes) ** 0.4, classes.index(max(classes)), None

    fields = {"preset": "fastestdet", "num_classes": 20, **_size(160, 224)}
    return Sample(fields, [np.hstack([objectness, codes, classes])], decode)


def hailo_list(random, counts=(0, 0, 2, 0, 5, 1, *[0] * 30, 3)):
    corners = [np.sort(random.random((count, 2, 2)), axis=1).reshape(count, 4) for count in counts]
    heads = [np.column_stack([boxes, random.uniform(0.3, 1, len(boxes))]) for boxes in corners]

    def decode(*by_class):
        for class_id, rows in enumerate(by_class):
            for y1, x1, y2, x2, score in rows:
                yield [640 * x1, 640 * y1, 640 * x2, 640 * y2], score, class_id, None

    return Sample({"preset": "hailo-nms", "num_classes": len(counts)}, heads, decode)


def hailo_padded(random):
    fields, by_class, decode = hailo_list(random)
    padded = np.zeros((1, len(by_class), 5, 8))
    for class_id, rows in enumerate(by_class):
        padded[0, class_id, :, : len(rows)] = rows.T
    return Sample(fields, [padded], lambda head: decode(*head.transpose(0, 2, 1)))


def rockchip_pose(random):
    strides = (8, 16, 32)
    levels = []
    for stride in strides:
        grid = (64 // stride, 96 // stride)
        level = np.hstack([random.normal(0, 2, (1, 64, *grid)), random.normal(-9, 0.5, (1, 1, *grid))])
        level[0, 64, 1, 2] = random.uniform(0, 3)
        levels.append(level)
    points = random.uniform(0, [[96], [64], [1]], (1, 17, 3, 126))

    def decode(*heads):
        *levels, points = heads
        row = 0
        for level, stride in zip(levels, strides, strict=True):
            for y, x in product(*map(range, level.shape[1:])):
                weights = np.exp(level[:64, y, x].reshape(4, 16))
                left, top, right, bottom = weights @ np.arange(16) / weights.sum(axis=1)
                box = [x + 0.5 - left, y + 0.5 - top, x + 0.5 + right, y + 0.5 + bottom]
                yield [stride * edge for edge in box], sigmoid(level[64, y, x]), 0, points[:, :, row]
                row += 1

    return Sample({"preset": "yolov8-pose", **_size(64, 96)}, [*levels, points], decode)


def stock_ultraface(random):
    centers, sizes = np.hsplit(Detector(preset="ultraface").spec.priors.astype(float), 2)
    centers += random.normal(0, 0.05, centers.shape) * sizes
    faces = np.where(np.arange(4420) % 1500 == 700, random.uniform(0.5, 1, 4420), 0.01)

    def decode(probabilities, corners):
        for (_, face), box in zip(probabilities, corners, strict=True):
            yield box * [320, 240, 320, 240], face, 1, None

    heads = [np.column_stack([1 - faces, faces])[None], np.hstack([centers - sizes / 2, centers + sizes / 2])[None]]
    return Sample({"preset": "ultraface", "normalized": True}, heads, decode)


MAKERS = {
    make.__name__: make
    for make in (
        blazeface, blazeface_full, centerface, fastestdet, hailo_list, hailo_padded, rockchip_pose, stock_ultraface,
    )
}  # fmt: skip
SAMPLES = {name: make(np.random.default_rng(0)) for name, make in MAKERS.items()}
