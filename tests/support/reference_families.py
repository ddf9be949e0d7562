"""Each family's maths, the slow and obvious way. A function yields one image's `(box, raw class values, scores)`."""

import itertools
import math

from tests.support.reference import around, sigmoid


def _softmax(logits):
    return [math.exp(value) / sum(map(math.exp, logits)) for value in logits]


def _activation(spec):
    return (lambda probability: probability) if spec.get("activated") else sigmoid


def _predictions(spec, heads):
    """Each anchor's level, cell, size, IoU value and own values, from channels-first heads in `strides` order."""
    depth = 5 + spec["num_classes"]
    for level, (head, anchors) in enumerate(zip(heads, spec["anchors"], strict=True)):
        ious = len(anchors) if spec.get("iou_aware") else 0
        for a, row, column in itertools.product(range(len(anchors)), *map(range, head.shape[1:])):
            cell = head[:, row, column].tolist()
            yield level, (column, row), anchors[a], cell[a], cell[ious + a * depth :][:depth]


def yolov3(spec, heads):
    squash = _activation(spec)
    for level, cell, anchor, iou, (tx, ty, tw, th, objectness, *raw) in _predictions(spec, heads):
        s, confidence = spec["scale_x_y"][level], squash(objectness)
        if spec["iou_aware"]:
            confidence = confidence ** (1 - spec["iou_aware_factor"]) * squash(iou) ** spec["iou_aware_factor"]
        x, y = ((g + s * squash(t) - (s - 1) / 2) * spec["strides"][level] for g, t in zip(cell, (tx, ty), strict=True))
        box = around(x, y, math.exp(min(tw, 20)) * anchor[0], math.exp(min(th, 20)) * anchor[1])
        yield box, raw, [confidence * squash(value) for value in raw]


def yolov5(spec, heads):
    squash = _activation(spec)
    for level, cell, anchor, _, (tx, ty, tw, th, objectness, *raw) in _predictions(spec, heads):
        x, y = ((g + 2 * squash(t) - 0.5) * spec["strides"][level] for g, t in zip(cell, (tx, ty), strict=True))
        box = around(x, y, (2 * squash(tw)) ** 2 * anchor[0], (2 * squash(th)) ** 2 * anchor[1])
        yield box, raw, [squash(objectness) * squash(value) for value in raw]


def yolov8(spec, heads):
    bins = spec["reg_max"]

    def distance(logits):
        return logits[0] if bins == 1 else sum(at * share for at, share in enumerate(_softmax(logits)))

    for head, stride in zip(heads, spec["strides"], strict=True):
        for row, column in itertools.product(*map(range, head.shape[1:])):
            cell = head[:, row, column].tolist()
            left, top, right, bottom = (distance(cell[side * bins :][:bins]) for side in range(4))
            box = [column + 0.5 - left, row + 0.5 - top, column + 0.5 + right, row + 0.5 + bottom]
            yield [stride * edge for edge in box], cell[4 * bins :], list(map(_activation(spec), cell[4 * bins :]))


def yolox(spec, heads):
    size = spec["input_size"]
    cells = [
        (column, row, stride)
        for stride in spec["strides"]
        for row in range(math.ceil(size["height"] / stride))
        for column in range(math.ceil(size["width"] / stride))
    ]
    for (column, row, stride), (tx, ty, tw, th, objectness, *raw) in zip(cells, heads[0].tolist(), strict=True):
        box = around((column + tx) * stride, (row + ty) * stride, math.exp(tw) * stride, math.exp(th) * stride)
        yield box, raw, [objectness * value for value in raw]


def _in_pixels(spec, row):
    width, height = (spec["input_size"]["width"], spec["input_size"]["height"]) if spec["normalized"] else (1, 1)
    return [row[0] * width, row[1] * height, row[2] * width, row[3] * height]


def yolov5_decoded(spec, heads):
    for row in heads[0].tolist():
        yield around(*_in_pixels(spec, row)), row[5:], [row[4] * value for value in row[5:]]


def yolov8_decoded(spec, heads):
    for row in heads[0].tolist():
        yield around(*_in_pixels(spec, row)), row[4:], row[4:]


def end_to_end(spec, heads):
    """Select among these with neither NMS nor `multi_label`."""
    for row in heads[0].tolist():
        is_own = [class_id == row[5] for class_id in range(spec["num_classes"])]
        if any(is_own):
            yield _in_pixels(spec, row), is_own, [row[4] * own for own in is_own]


def ssd(spec, heads):
    width, height, (vx, vy, vw, vh) = spec["input_size"]["width"], spec["input_size"]["height"], spec["variances"]
    for (a, b, c, d), code, raw in zip(spec["priors"].tolist(), *(head.tolist() for head in heads), strict=True):
        px, py, pw, ph = {
            "xyxy": ((a + c) / 2, (b + d) / 2, c - a, d - b),
            "cxcywh": (a, b, c, d),
            "cycxhw": (b, a, d, c),
        }[spec["prior_format"]]
        tx, ty, tw, th = (code[spec["box_order"].index(letter)] for letter in "xywh")
        center = (vx * tx * pw + px) * width, (vy * ty * ph + py) * height
        box = around(*center, math.exp(vw * tw) * pw * width, math.exp(vh * th) * ph * height)
        activate = {"softmax": _softmax, "sigmoid": lambda logits: list(map(sigmoid, logits)), "none": list}
        yield box, raw, activate[spec["score_activation"]](raw)


def _score(spec, raw, objectness):
    activate = {"softmax": _softmax, "sigmoid": lambda logits: list(map(sigmoid, logits)), "none": list}
    confidence = math.prod(map(sigmoid, objectness) if spec["score_activation"] == "sigmoid" else objectness)
    scores = activate[spec["score_activation"]](raw)
    weight = 0.5 if spec.get("geometric_mean") else spec.get("objectness_weight")
    if weight is None:
        return [confidence * score for score in scores]
    return [max(confidence, 0) ** weight * max(score, 0) ** (1 - weight) for score in scores]


def table(spec, heads):
    classes = spec["num_classes"]
    for parts in zip(*(head.tolist() for head in heads), strict=True):
        *scores, a, b, c, d = itertools.chain(*parts)
        box = {"xyxy": [a, b, c, d], "yxyx": [b, a, d, c], "cxcywh": around(a, b, c, d), "xywh": [a, b, a + c, b + d]}
        yield (
            _in_pixels(spec, box[spec["box_format"]]),
            scores[:classes],
            _score(spec, scores[:classes], scores[classes:]),
        )


def _grid_priors(spec):
    """Each row's point, step and anchor, as pairs for x and y."""
    size = spec["input_size"]["width"], spec["input_size"]["height"]
    for stride, anchors in zip(spec["strides"], spec["anchors"], strict=True):
        grid = [math.ceil(side / stride) for side in size]
        gaps = [
            side // cells if spec["cell_spacing"] == "floor" else stride for side, cells in zip(size, grid, strict=True)
        ]
        rows = [((x, y), at) for y in range(grid[1]) for x in range(grid[0]) for at in range(len(anchors))]
        for cell, at in sorted(rows, key=lambda row: row[1]) if spec["row_order"] == "by_anchor" else rows:
            unit = {"stride": (stride, stride), "anchor": anchors[at], "pixel": (1, 1)}[spec["box_unit"]]
            point = [(cell[axis] + spec["cell_offset"]) * gaps[axis] for axis in (0, 1)]
            yield point, [spec["box_step"] * side for side in unit], anchors[at]


def grid(spec, heads):
    classes, bins, (center, _, size) = spec["num_classes"], spec["reg_max"], spec["box_coding"].partition("_")
    scores, codes = ([row for head in heads[first::2] for row in head.tolist()] for first in (0, 1))
    for (point, step, anchor), raw, code in zip(_grid_priors(spec), scores, codes, strict=True):
        if bins > 1:
            code = [
                sum(at * share for at, share in enumerate(_softmax(code[side * bins :][:bins]))) for side in range(4)
            ]
        if "size" in spec["columns"][1]:
            code = code[2:] + code[:2]
        if spec.get("box_order") == "yxhw":
            code = [code[1], code[0], code[3], code[2]]
        code = [value * variance for value, variance in zip(code, spec["variances"], strict=True)]
        if center == "distances":
            box = [point[at % 2] + sign * code[at] * step[at % 2] for at, sign in enumerate((-1, -1, 1, 1))]
        elif size == "linear":
            x, y, width, height = (value * unit for value, unit in zip(code, step * 2, strict=True))
            box = around(point[0] + x, point[1] + y, width, height)
        elif center == "tanh":
            x, y = (point[axis] + math.tanh(code[axis]) * step[axis] for axis in (0, 1))
            box = around(x, y, sigmoid(code[2]) * anchor[0], sigmoid(code[3]) * anchor[1])
        else:
            squash = sigmoid if center == "sigmoid" else float
            growth = [math.exp(value) if size == "exp" else (2 * squash(value)) ** 2 for value in code[2:]]
            box = around(
                *(point[at] + squash(code[at]) * step[at] for at in (0, 1)),
                growth[0] * anchor[0],
                growth[1] * anchor[1],
            )
        yield box, raw[:classes], _score(spec, raw[:classes], raw[classes:])
