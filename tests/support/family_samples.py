"""A random spec and two images' heads for each family. Grids have channels first, and rows have them last."""

import math

import numpy as np

from tests.support.samples import pick

# The released programs import this file beside an old Boxwright, so it cannot take these from the library.
BOX_CODINGS = (
    "distances", "offset_exp", "offset_square", "offset_linear", "sigmoid_exp", "sigmoid_square", "tanh_sigmoid"
)  # fmt: skip


def _sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def _grids(spec):
    size = spec["input_size"]
    return [(math.ceil(size["height"] / stride), math.ceil(size["width"] / stride)) for stride in spec["strides"]]


def _strides(random):
    return pick(random, [16], [32, 16], [8, 32, 16])


def _anchored(random, spec, activated_channels):
    spec["strides"] = _strides(random)
    spec["anchors"] = [random.uniform(5, 40, (random.integers(1, 4), 2)).tolist() for _ in spec["strides"]]
    spec["activated"] = pick(random, False, False, True)
    heads = []
    for anchors, grid in zip(spec["anchors"], _grids(spec), strict=True):
        own = random.normal(-0.5, 1.5, (2, len(anchors), 5 + spec["num_classes"], *grid))
        ious = random.normal(0, 1.5, (2, len(anchors) * spec.get("iou_aware", 0), *grid))
        if spec["activated"]:
            own[:, :, activated_channels], ious = _sigmoid(own[:, :, activated_channels]), _sigmoid(ious)
        heads.append(np.concatenate([ious, own.reshape(2, -1, *grid)], axis=1))
    return spec, heads


def yolov3(random, common):
    spec = common | {"iou_aware": pick(random, False, False, True), "iou_aware_factor": pick(random, 0, 0.4, 1)}
    spec, heads = _anchored(random, spec, [0, 1, *range(4, 5 + common["num_classes"])])
    return spec | {"scale_x_y": [pick(random, 1, 1.2, 2) for _ in heads]}, heads


def yolov5(random, common):
    return _anchored(random, dict(common), slice(None))


def yolov8(random, common):
    reg_max = pick(random, 1, 2, 7, 16)
    spec = common | {"strides": _strides(random), "reg_max": reg_max, "activated": pick(random, False, True)}
    heads = [random.normal(-0.5, 1.5, (2, 4 * reg_max + spec["num_classes"], *grid)) for grid in _grids(spec)]
    for head in heads:
        head[:, : 4 * reg_max] += 2
        if spec["activated"]:
            head[:, 4 * reg_max :] = _sigmoid(head[:, 4 * reg_max :])
    return spec, heads


def yolox(random, common):
    spec = common | {"strides": _strides(random)}
    rows = sum(map(math.prod, _grids(spec)))
    return spec, [np.dstack([random.normal(0.5, 1, (2, rows, 4)), random.random((2, rows, 1 + spec["num_classes"]))])]


def _decoded(random, common, columns):
    """Centres and sizes, and then that many columns of probabilities."""
    spec, rows = common | {"normalized": pick(random, False, True)}, pick(random, 3, 33, 257)
    boxes = random.uniform(0.05, [1, 1, 0.4, 0.4], (2, rows, 4))
    if not spec["normalized"]:
        boxes *= [spec["input_size"]["width"], spec["input_size"]["height"]] * 2
    return spec, [np.dstack([boxes, random.random((2, rows, columns))])]


def yolov5_decoded(random, common):
    return _decoded(random, common, 1 + common["num_classes"])


def yolov8_decoded(random, common):
    return _decoded(random, common, common["num_classes"])


def end_to_end(random, common):
    spec, (head,) = _decoded(random, common, 2)
    head[..., 2:4] += head[..., :2]
    head[..., 5] = random.integers(-1, spec["num_classes"], head.shape[:2])
    return spec, [head]


def ssd(random, common):
    count, classes = pick(random, 3, 33, 257), common["num_classes"]
    low = random.uniform(0, 0.7, (count, 2))
    spec = common | {
        "priors": np.hstack([low, low + random.uniform(0.05, 0.3, (count, 2))]),
        "prior_format": pick(random, "xyxy", "cxcywh", "cycxhw"),
        "box_order": pick(random, "xywh", "yxhw"),
        "variances": random.uniform(0.05, 0.3, 4).tolist(),
        "score_activation": pick(random, "softmax", "softmax", "sigmoid", "none"),
        "background_class": pick(random, None, 0, classes // 2, classes - 1) if classes > 1 else None,
    }
    codes, logits = (random.normal(0, 1.5, (2, count, channels)) for channels in (4, classes))
    return spec, [codes, _sigmoid(logits) if spec["score_activation"] == "none" else logits]


def _scoring(random, spec, rows, has_objectness):
    """Choose how the spec scores. Return `[2, rows, C]` class values, and an objectness of as many columns as asked."""
    classes = spec["num_classes"]
    spec["score_activation"] = activation = pick(random, "softmax", "sigmoid", "none")
    spec["background_class"] = pick(random, None, 0, -1) if classes > 1 else None
    values, objectness = (random.normal(0, 1.5, (2, rows, width)) for width in (classes, int(has_objectness)))
    return _sigmoid(values) if activation == "none" else values, objectness if activation == "sigmoid" else _sigmoid(
        objectness
    )


def table(random, common):
    spec, (boxes,) = _decoded(random, common, 0)
    spec["box_format"] = pick(random, "xyxy", "yxyx", "cxcywh", "xywh")
    boxes[..., 2:] += boxes[..., :2] * (spec["box_format"] in ("xyxy", "yxyx"))
    boxes = boxes[..., [1, 0, 3, 2]] if spec["box_format"] == "yxyx" else boxes
    spec["columns"] = pick(random, [["class_scores"], ["box"]], [["class_scores", "objectness", "box"]])
    values, objectness = _scoring(random, spec, boxes.shape[1], len(spec["columns"]) == 1)
    return spec, [values, boxes.copy()] if len(spec["columns"]) == 2 else [np.dstack([values, objectness, boxes])]


def grid(random, common):
    coding = pick(random, "distances", *BOX_CODINGS)
    has_halves = coding != "distances" and pick(random, False, True)
    spec, count, has_objectness = (
        common | {"strides": _strides(random)},
        pick(random, 1, 2, 3),
        pick(random, False, True),
    )
    spec |= {
        "columns": [["class_scores", *["objectness"] * has_objectness], ["size", "center"] if has_halves else ["box"]],
        "levels_joined": pick(random, False, True),
        "anchors": [random.uniform(5, 40, (count, 2)).tolist() for _ in spec["strides"]],
        "row_order": pick(random, "by_cell", "by_anchor"),
        "cell_offset": pick(random, 0, 0.5, -0.5),
        "cell_spacing": pick(random, "stride", "floor"),
        "box_coding": coding,
        "box_order": pick(random, None, "xywh", "yxhw"),
        "box_unit": pick(random, "stride", "anchor", "pixel"),
        "box_step": pick(random, 1, 2),
        "variances": random.uniform(0.2, 1, 4).tolist(),
        "reg_max": pick(random, 1, 11) if coding == "distances" else 1,
        "geometric_mean": has_objectness and pick(random, False, True),
    }
    if has_objectness and not spec["geometric_mean"]:
        spec["objectness_weight"] = pick(random, None, 0.2, 0.6, 0.9)
    rows = [count * math.prod(cells) for cells in _grids(spec)]
    codes = random.normal(3 if coding in ("distances", "offset_linear") else 0, 1, (2, sum(rows), 4 * spec["reg_max"]))
    heads = np.dstack(_scoring(random, spec, sum(rows), has_objectness)), codes
    ends = [] if spec["levels_joined"] else np.cumsum(rows)[:-1]
    return spec, [
        part.copy() for level in zip(*(np.split(head, ends, 1) for head in heads), strict=True) for part in level
    ]


_MAKERS = (yolov3, yolov5, yolov5_decoded, yolox, yolov8, yolov8_decoded, end_to_end, ssd, table, grid)
FAMILIES = [make.__name__ for make in _MAKERS]
FIRST_FAMILIES = FAMILIES[:8]
"""Those that every release has."""


def random_detector(random, family, num_classes=None):
    common = {
        "family": family,
        "input_size": {"height": pick(random, 33, 64), "width": pick(random, 70, 97)},
        "num_classes": num_classes or pick(random, 1, 2, 5, 35),
        "resize": pick(random, "stretch", "letterbox", "letterbox_top_left"),
    }
    return _MAKERS[FAMILIES.index(family)](random, common)


def in_some_layout(random, spec, heads):
    """The same values with channels first, with them last, or with an axis for the anchors."""
    layout = pick(random, "as they are", "swapped", "by anchor")
    if layout == "by anchor" and "anchors" in spec and heads[0].ndim == 4 and not spec.get("iou_aware"):
        heads = [head.reshape(len(head), -1, 5 + spec["num_classes"], *head.shape[2:]) for head in heads]
        return [np.moveaxis(head, 2, -1).copy() for head in heads]
    return [np.moveaxis(head, 1, -1).copy() for head in heads] if layout == "swapped" else heads


def quantized(head, dtype):
    """`(integers, scale, zero_point)` that cover the head's range, as a converter would choose them."""
    limits, low, high = np.iinfo(dtype), min(head.min(), 0), max(head.max(), 0)
    scale = float(high - low) / (limits.max - limits.min)
    zero_point = round(limits.min - low / scale)
    return np.rint(head / scale + zero_point).clip(limits.min, limits.max).astype(dtype), scale, zero_point
