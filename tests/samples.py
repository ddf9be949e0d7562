"""Small detectors and inputs that several test files share."""

import math

import numpy as np

YOLO = {
    "family": "yolov3",
    "input_size": {"height": 64, "width": 96},
    "num_classes": 3,
    "strides": [32, 16],
    "anchors": [[[30, 40], [50, 25]], [[8, 12], [16, 10]]],
}
SSD = {
    "family": "ssd",
    "input_size": {"height": 100, "width": 200},
    "num_classes": 3,
    "priors": [[0.1 * at, 0.2, 0.1 * at + 0.1, 0.6] for at in range(7)],
}
LEVEL = {"anchors": [30, 40, 50, 25], "class_num": 3, "conf_thresh": 0.3, "downsample_ratio": 32}
"""The arguments of `yolo_box` for `YOLO`'s first head."""


def yolo_heads(batch=2, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=(batch, 16, *grid)).astype(np.float32) for grid in ((2, 3), (4, 6))]


def ssd_heads(batch=2, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=(batch, 7, channels)).astype(np.float32) for channels in (4, 3)]


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def random_yolov3(random, common):
    strides = pick(random, [16], [32, 16], [8, 32, 16])
    spec = common | {
        "family": "yolov3",
        "strides": strides,
        "anchors": [random.uniform(5, 40, (random.integers(1, 4), 2)).tolist() for _ in strides],
        "scale_x_y": [pick(random, 1, 1.2, 2) for _ in strides],
        "iou_aware": pick(random, False, False, True),
        "iou_aware_factor": pick(random, 0, 0.4, 1),
    }
    depth, size = 5 + spec["num_classes"] + spec["iou_aware"], spec["input_size"]
    heads = [
        random.normal(-0.5, 1.5, (2, len(anchors) * depth, *(math.ceil(side / stride) for side in size.values())))
        for anchors, stride in zip(spec["anchors"], strides, strict=True)
    ]
    return spec, heads


def random_ssd(random, common):
    count, classes = pick(random, 3, 33, 257), common["num_classes"]
    low = random.uniform(0, 0.7, (count, 2))
    spec = common | {
        "family": "ssd",
        "priors": np.hstack([low, low + random.uniform(0.05, 0.3, (count, 2))]),
        "prior_format": pick(random, "xyxy", "cxcywh", "cycxhw"),
        "box_order": pick(random, "xywh", "yxhw"),
        "variances": random.uniform(0.05, 0.3, 4).tolist(),
        "score_activation": pick(random, "softmax", "softmax", "sigmoid", "none"),
        "background_class": pick(random, None, 0, classes // 2, classes - 1) if classes > 1 else None,
    }
    return spec, [random.normal(0, 1.5, (2, count, channels)) for channels in (4, classes)]


def random_options(random, num_classes):
    """Every option that selection has. The thresholds are the same in float32 and float64."""
    return {
        "score_threshold": pick(random, 0, 1 / 64, 0.25, 0.5),
        "class_thresholds": pick(random, {}, {}, {0: 0.75}, {num_classes - 1: 1 / 128}),
        "classes": pick(random, None, None, None, [num_classes - 1], [0, num_classes // 2]),
        "multi_label": pick(random, False, True),
        "class_agnostic": pick(random, False, False, True),
        "nms": pick(random, "greedy", "greedy", "greedy", "none"),
        "iou_threshold": pick(random, 0, 0.25, 0.5, 0.5, 0.75, 1),
        "max_detections": pick(random, 1, 7, 300, 300, 10**6),
        "return_class_scores": True,
    }


def assert_same_detections(got, wanted):
    assert len(got) == len(wanted)
    assert any(map(len, wanted)), "an empty result would prove nothing"
    for one, other in zip(got, wanted, strict=True):
        for name, value in vars(other).items():
            np.testing.assert_array_equal(getattr(one, name), value, err_msg=name, strict=True)
