"""The maths written the slow, obvious way: one box at a time, in Python floats, with no gate."""

import itertools
import math


def sigmoid(z):
    return 1 / (1 + math.exp(-z)) if z > -700 else 0.0


def around(x, y, width, height):
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def yolov3_rows(spec, heads):
    """One image's `(box, raw class values, scores)`, from channels-first heads in the order of `strides`."""
    classes, factor = spec["num_classes"], spec["iou_aware_factor"]
    for head, stride, anchors, s in zip(heads, spec["strides"], spec["anchors"], spec["scale_x_y"], strict=True):
        ious = len(anchors) if spec["iou_aware"] else 0
        for a, row, column in itertools.product(range(len(anchors)), *map(range, head.shape[1:])):
            cell = head[:, row, column].tolist()
            tx, ty, tw, th, objectness, *raw = cell[ious + a * (5 + classes) :][: 5 + classes]
            confidence = sigmoid(objectness)
            if ious:
                confidence = confidence ** (1 - factor) * sigmoid(cell[a]) ** factor
            x, y = ((at + s * sigmoid(t) - (s - 1) / 2) * stride for at, t in ((column, tx), (row, ty)))
            box = around(x, y, math.exp(min(tw, 20)) * anchors[a][0], math.exp(min(th, 20)) * anchors[a][1])
            yield box, raw, [confidence * sigmoid(value) for value in raw]


def ssd_rows(spec, heads):
    """The same, from `[P, 4]` codes and `[P, C]` class values."""
    width, height, (vx, vy, vw, vh) = spec["input_size"]["width"], spec["input_size"]["height"], spec["variances"]
    for (a, b, c, d), code, raw in zip(spec["priors"].tolist(), *(head.tolist() for head in heads), strict=True):
        px, py, pw, ph = {
            "xyxy": ((a + c) / 2, (b + d) / 2, c - a, d - b),
            "cxcywh": (a, b, c, d),
            "cycxhw": (b, a, d, c),
        }[spec["prior_format"]]
        tx, ty, tw, th = (code[spec["box_order"].index(letter)] for letter in "xywh")
        centre = (vx * tx * pw + px) * width, (vy * ty * ph + py) * height
        box = around(*centre, math.exp(vw * tw) * pw * width, math.exp(vh * th) * ph * height)
        scores = {
            "softmax": [math.exp(value) / sum(map(math.exp, raw)) for value in raw],
            "sigmoid": [sigmoid(value) for value in raw],
            "none": raw,
        }
        yield box, raw, scores[spec["score_activation"]]


def iou(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared and shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def select(rows, options, background=None):
    """The kept `(score, row, class id)`, best first, and whether there were more."""
    candidates = []
    for row, (_, raw, scores) in enumerate(rows):
        class_ids = [class_id for class_id in range(len(raw)) if class_id != background]
        for class_id in class_ids if options["multi_label"] else [max(class_ids, key=raw.__getitem__)]:
            wanted = options["classes"] is None or class_id in options["classes"]
            if wanted and scores[class_id] >= options["class_thresholds"].get(class_id, options["score_threshold"]):
                candidates.append((scores[class_id], row, class_id))
    kept = []
    for score, row, class_id in sorted(candidates, key=lambda one: (-one[0], one[1], one[2])):
        rivals = (rows[other][0] for _, other, its_class in kept if options["class_agnostic"] or its_class == class_id)
        if options["nms"] == "none" or all(iou(rows[row][0], rival) <= options["iou_threshold"] for rival in rivals):
            kept.append((score, row, class_id))
    return kept[: options["max_detections"]], len(kept) > options["max_detections"]


def to_image(box, image, input_size, resize, clip):
    """The box in the image's pixels, or None if clipping leaves nothing."""
    w, h, input_w, input_h = image["width"], image["height"], input_size["width"], input_size["height"]
    r = min(input_w / w, input_h / h)
    inner_w, inner_h = max(1, round(w * r)), max(1, round(h * r))
    scales, pads = {
        "stretch": ((input_w / w, input_h / h), (0, 0)),
        "letterbox": ((inner_w / w, inner_h / h), ((input_w - inner_w) // 2, (input_h - inner_h) // 2)),
        "letterbox_top_left": ((r, r), (0, 0)),
    }[resize]
    box = [(value - pad) / scale for value, pad, scale in zip(box, pads * 2, scales * 2, strict=True)]
    if not clip:
        return box
    box = [min(max(value, 0), edge) for value, edge in zip(box, (w, h, w, h), strict=True)]
    return box if box[2] > box[0] and box[3] > box[1] else None
