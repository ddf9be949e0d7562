"""Heads that have the shapes of a wrong preset, each with the spec that is right for them."""

from typing import NamedTuple

import numpy as np

from boxwright import Detector

SQUARE = {"height": 640, "width": 640}
WIDE = {"height": 384, "width": 640}
V8 = {"preset": "yolov8", "num_classes": 1}


class Mismatch(NamedTuple):
    heads: list
    wrong: dict
    right: dict
    code: str
    field: str
    """The field that a refusal blames."""
    stated: dict
    """The wrong spec's own values of the fields at fault, as a user would insist on them."""


def cells(height, width, strides=(8, 16, 32)):
    """Return `[rows, 4]`: a box of two strides around each cell's center."""
    levels = []
    for stride in strides:
        grid = np.mgrid[: -(-height // stride), : -(-width // stride)].reshape(2, -1).T
        levels.append(np.column_stack([grid[:, ::-1] + 0.5, np.full((len(grid), 2), 2)]) * stride)
    return np.vstack(levels)


def scored(boxes, *scores):
    """Return a head of one image, in which every box has these scores."""
    return np.column_stack([boxes, np.tile(scores, (len(boxes), 1))])[None]


def with_objects(head):
    """Give two rows of a head with channels last high scores."""
    head = head.copy()
    head[0, [len(head[0]) // 3, -30], 4:] = [[0.9], [0.7]]
    return head


def finished_rows(count, side=640, num_classes=1):
    """Return an end-to-end head whose boxes lie apart, best first."""
    random = np.random.default_rng(0)
    corners = random.uniform(0, side - 30, (count, 2))
    scores = np.linspace(0.9, 0.3, count)
    return np.column_stack([corners, corners + 25, scores, np.arange(count) % num_classes])[None]


def _list_decoded():
    def another_size(heads, wrong, size):
        right = wrong | {"input_size": size}
        return Mismatch(heads, wrong, right, "input_size", "detector.input_size", {"input_size": SQUARE})

    pixels = with_objects(scored(cells(640, 640), 0.001))
    fractions = [pixels / [640, 640, 640, 640, 1]]
    stated = {"normalized": False}
    yield (
        "fractions",
        Mismatch(fractions, V8, V8 | {"normalized": True}, "already_normalized", "detector.normalized", stated),
    )
    yield "a wide input", another_size([with_objects(scored(cells(384, 640), 0))], V8, WIDE)
    tall = {"height": 640, "width": 384}
    yield "a tall input", another_size([with_objects(scored(cells(**tall), 0))], V8, tall)
    as_many = {"height": 512, "width": 800}
    yield "an input with as many cells", another_size([with_objects(scored(cells(**as_many), 0))], V8, as_many)
    small = [with_objects(scored(cells(320, 320) / 320, 0))]
    yield "a small input in fractions", another_size(small, V8 | {"normalized": True}, {"height": 320, "width": 320})
    by_anchor = np.vstack([np.tile(cells(384, 640, [stride]), (3, 1)) for stride in (8, 16, 32)])
    for name, boxes in {"anchor": by_anchor, "cell": cells(384, 640).repeat(3, axis=0)}.items():
        yield (
            f"anchored rows by {name}",
            another_size([with_objects(scored(boxes, 0, 0))], V8 | {"preset": "yolov5"}, WIDE),
        )

    yolox = V8 | {"preset": "yolox"}
    decoded = yolox | {"family": "yolov5_decoded"}
    pixels = with_objects(scored(cells(640, 640), 0, 0))
    fault = "already_decoded", "detector.family", {"family": "yolox"}
    yield "decoded yolox", Mismatch([pixels], yolox, decoded, *fault)
    yield (
        "yolox in fractions",
        Mismatch([pixels / [640, 640, 640, 640, 1, 1]], yolox, decoded | {"normalized": True}, *fault),
    )


def _list_raw():
    random = np.random.default_rng(0)
    logits = [random.normal([0, 0, 0, 0, -9, 0], 1, (1, 3, side, side, 6)) for side in (80, 40, 20)]
    logits[1][0, 1, 20, 7] = [0.3, -0.2, 0.1, 0.4, 3, 2]
    yolov5 = {"preset": "yolov5", "num_classes": 1}
    sigmoids = [1 / (1 + np.exp(-head)) for head in logits]
    fault = "already_activated", "detector.activated", {"activated": False}
    yield "sigmoids", Mismatch(sigmoids, yolov5, yolov5 | {"activated": True}, *fault)

    ultraface = {"preset": "ultraface"}
    faces = np.where(np.arange(4420) % 1500 == 700, 0.9, 0.01)
    softmax = np.column_stack([1 - faces, faces])[None]
    codes = random.normal(0, 1, (1, 4420, 4))
    fault = "already_activated", "detector.score_activation", {"score_activation": "softmax"}
    yield "softmax", Mismatch([codes, softmax], ultraface, ultraface | {"score_activation": "none"}, *fault)

    centers, sizes = np.hsplit(Detector(**ultraface).spec.priors, 2)
    corners = np.hstack([centers - sizes / 2, centers + sizes / 2])[None]
    table = {"family": "table", "input_size": {"height": 240, "width": 320}, "num_classes": 2, "resize": "stretch"}
    table |= {"columns": [["box"], ["class_scores"]], "normalized": True, "background_class": 0}
    stated = {"score_activation": "softmax", "family": "ssd"}
    yield "two faults", Mismatch([corners, softmax], ultraface, table, "already_decoded", fault[1], stated)


def _list_finished():
    random = np.random.default_rng(0)
    boxes = np.hstack([random.uniform(0.2, 0.8, (100, 2)), random.uniform(0.02, 0.1, (100, 2))])[None]
    logits = random.normal(-5, 0.5, (1, 100, 9))
    logits[0, 7, 2] = 20
    detr = {"preset": "detr", "num_classes": 9, "input_size": SQUARE}
    rtdetr = {"preset": "rtdetr", "num_classes": 9}
    fault = "background", "detector.score_activation", {"score_activation": "softmax"}
    yield "rtdetr as detr", Mismatch([logits, boxes], detr, rtdetr, *fault)
    fault = "background", "detector.family", {"family": "rtdetr"}
    yield "detr as rtdetr", Mismatch([logits + np.eye(9)[-1] * 12, boxes], rtdetr, detr, *fault)

    two = V8 | {"num_classes": 2}
    fault = "class_ids", "detector.family", {"family": "yolov8"}
    yield "class ids as scores", Mismatch([finished_rows(300, 640, 2)], two, two | {"preset": "yolo26"}, *fault)
    rows = np.concatenate([boxes, finished_rows(100, 640, 2)[..., 4:]], axis=2)
    fault = "class_ids", "detector.family", {"family": "rtdetr"}
    yield "rtdetr's class ids", Mismatch([rows], rtdetr | {"num_classes": 2}, rtdetr, *fault)

    dense = finished_rows(8400)
    dense[0, :, 4] = 0
    dense[0, :18] = finished_rows(2).repeat(9, axis=1)
    end_to_end = V8 | {"family": "end_to_end"}
    table = V8 | {"family": "table", "columns": [["box", "score", "class_id"]]}
    fault = "not_suppressed", "options.nms", {"options": {"nms": "none"}}
    yield "a row for every cell", Mismatch([dense], end_to_end, table, *fault)
    fault = "not_decoded", "detector.box_format", {"box_format": "xyxy"}
    centers = [with_objects(scored(cells(640, 640), 0.001))]
    table = V8 | {"family": "table", "columns": [["box", "class_scores"]]}
    yield "centers as corners", Mismatch(centers, table, V8, *fault)


MISMATCHES = dict([*_list_decoded(), *_list_raw(), *_list_finished()])
