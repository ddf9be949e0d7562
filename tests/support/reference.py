"""The math written the slow, obvious way: candidate box rank a time, in Python floats, with no score filter."""

import math


def sigmoid(z):
    return 1 / (1 + math.exp(-z)) if z > -700 else 0.0


def around(x, y, width, height):
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def iou(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared and shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def select(rows, options, background=None):
    """The kept `(score, row, class id)`, best first, and whether there were more."""

    def reaches(score, class_id):
        return score >= options["class_thresholds"].get(class_id, options["score_threshold"])

    def same_group(class_id, other):
        return options["class_agnostic"] or class_id == other

    candidates = []
    for row, (_, raw, scores) in enumerate(rows):
        class_ids = [class_id for class_id in range(len(raw)) if class_id != background]
        for class_id in class_ids if options["multi_label"] else [max(class_ids, key=raw.__getitem__)]:
            wanted = options["classes"] is None or class_id in options["classes"]
            if wanted and reaches(scores[class_id], class_id):
                candidates.append((scores[class_id], row, class_id))
    if options["nms"] == "matrix":
        decayed = _decayed(_ranked(candidates), [box for box, _, _ in rows], same_group)
        candidates = [(score, row, class_id) for score, row, class_id in decayed if reaches(score, class_id)]
    if options["nms"] == "soft":
        boxes = [box for box, _, _ in rows]
        candidates = soft_nms(candidates, lambda a, b: iou(boxes[a], boxes[b]), options, reaches, same_group)
    kept = []
    for score, row, class_id in _ranked(candidates):
        kept_boxes = (rows[other][0] for _, other, its_class in kept if same_group(class_id, its_class))
        if options["nms"] != "greedy" or all(
            iou(rows[row][0], kept_box) <= options["iou_threshold"] for kept_box in kept_boxes
        ):
            kept.append((score, row, class_id))
        if len(kept) > options["max_detections"]:
            break
    return kept[: options["max_detections"]], len(kept) > options["max_detections"]


def soft_nms(candidates, overlap_of_rows, options, reaches, same_group):
    """Every `(score, row, class id)` that Soft-NMS keeps, best first."""
    kept = []
    while candidates:
        best, *others = _ranked(candidates)
        kept.append(best)
        _, best_row, best_class = best
        candidates = []
        for score, row, class_id in others:
            overlap = overlap_of_rows(row, best_row) if same_group(class_id, best_class) else 0
            decayed = score * math.exp(-overlap * overlap / options["soft_sigma"])
            if reaches(decayed, class_id):
                candidates.append((decayed, row, class_id))
    return kept


def _ranked(candidates):
    return sorted(candidates, key=lambda candidate: (-candidate[0], candidate[1], candidate[2]))


def _decayed(ranked, boxes, same_group):
    max_overlaps = []
    for rank, (score, row, class_id) in enumerate(ranked):
        better = enumerate(ranked[:rank])
        ious = {j: iou(boxes[row], boxes[other]) for j, (_, other, its) in better if same_group(class_id, its)}
        max_overlaps.append(max(ious.values(), default=0))
        yield (
            score * min(((1 - ious[j]) / (1 - max_overlaps[j]) for j in ious if max_overlaps[j] != 1), default=1),
            row,
            class_id,
        )


def to_image(box, image, input_size, resize, clip):
    """The box in the image's pixels, or None if clipping leaves nothing."""
    w = image["width"]
    h = image["height"]
    input_w = input_size["width"]
    input_h = input_size["height"]
    r = min(input_w / w, input_h / h)
    inner_w = max(1, round(w * r))
    inner_h = max(1, round(h * r))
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
