"""`yolo_box`. The answer is dense, but nearly all zeros, so only the rows that pass are computed."""

import numpy as np

from boxwright.arrays import Array, first_not_finite, real_type
from boxwright.calls.yolo_box import YoloBox, YoloBoxResponse
from boxwright.cpu.maths import corners, not_under, sigmoid
from boxwright.cpu.yolov3 import class_scores, confidence, gate_head
from boxwright.families.yolov3 import OBJECTNESS, objectness_gate


def yolo_box(call: YoloBox) -> YoloBoxResponse:
    real = real_type(call.x)
    num_rows = call.num_anchors * call.head.cells
    all_boxes = np.zeros((call.batch, num_rows, 4), real)
    all_scores = np.zeros((call.batch, num_rows, call.class_num), real)
    gate = real(objectness_gate(call.conf_thresh, call.iou_aware, call.iou_aware_factor))
    for image, planes in enumerate(call.head.planes() if num_rows else ()):
        rows, logits, ious = gate_head(planes, call.num_anchors, call.iou_aware, gate)
        logits, ious = logits.astype(real, copy=False), None if ious is None else ious.astype(real)
        confidences = confidence(logits[:, OBJECTNESS], ious, call.iou_aware_factor)
        kept = not_under(confidences, real(call.conf_thresh))
        if len(kept) < len(rows):
            rows, logits, confidences = rows[kept], logits[kept], confidences[kept]
        boxes, scores = _boxes(call, image, rows, logits), class_scores(logits, confidences)
        if position := first_not_finite(boxes) or first_not_finite(scores):
            raise call.refusal(image, int(rows[position[0]]))
        all_boxes[image, rows], all_scores[image, rows] = boxes, scores
    return YoloBoxResponse(all_boxes, all_scores)


def _boxes(call: YoloBox, image: int, rows: Array, logits: Array) -> Array:
    """`[K, 4]`. Every other array here is `[2, ...]`: x, then y."""
    real, (height, width) = logits.dtype.type, call.head.grid
    anchor, cell = np.divmod(rows, height * width)
    cells = np.array(np.divmod(cell, width)[::-1], real)
    grid, image_size = np.array([[width], [height]], real), call.img_size[image, ::-1, None].astype(real)
    anchors = np.array(call.anchors, real).reshape(-1, 2).T.take(anchor, axis=1)
    codes, scale = logits[:, :OBJECTNESS].T.copy(), real(call.scale_x_y)

    centres = (cells + scale * sigmoid(codes[:2]) - (scale - 1) / 2) * image_size / grid
    boxes = corners(centres, np.exp(codes[2:]) * anchors * image_size / (real(call.downsample_ratio) * grid))
    if call.clip_bbox:
        np.maximum(boxes[:2], 0, out=boxes[:2])
        np.minimum(boxes[2:], image_size - 1, out=boxes[2:])
    return boxes.T
