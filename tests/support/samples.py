"""Small detectors and inputs that several test files share."""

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

HELMETS = """
preset = "yolov8"
num_classes = 2
labels = ["head", "helmet"]
quantization = [{ scale = 0.0042, zero_point = -128 }]
normalized = true
"""


def helmet_head():
    """An int8 output for `HELMETS`, with one helmet."""
    head = np.full((1, 6, 8400), -128, np.int8)
    head[0, :, 7] += np.int8([100, 100, 50, 50, 0, 120])
    return head


def yolo_heads(batch=2, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=(batch, 16, *grid)).astype(np.float32) for grid in ((2, 3), (4, 6))]


def ssd_heads(batch=2, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=(batch, 7, channels)).astype(np.float32) for channels in (4, 3)]


def pick(random, *choices):
    return choices[random.integers(len(choices))]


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


def assert_close(got, wanted, *tolerances, **keywords):
    """`assert_allclose` with `strict`, which NumPy 1.24 lacks."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_allclose(got, wanted, *tolerances, **keywords)


def assert_same_detections(got, wanted):
    assert len(got) == len(wanted)
    assert any(map(len, wanted)), "an empty result would prove nothing"
    for one, other in zip(got, wanted, strict=True):
        for name, value in vars(other).items():
            np.testing.assert_array_equal(getattr(one, name), value, err_msg=name, strict=True)
