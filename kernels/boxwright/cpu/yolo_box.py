"""`yolo_box`. The answer is dense, but nearly all zeros, so only the rows that pass are computed."""

import numpy as np

from boxwright.arrays import Array, Real, first_not_finite, real_type
from boxwright.calls.yolo_box import YoloBox, YoloBoxResponse
from boxwright.cpu.maths import corners, not_under, scaled_sigmoid
from boxwright.cpu.yolov3 import confidence, gate_head
from boxwright.families.yolov3 import CLASSES, OBJECTNESS, objectness_gate


def yolo_box(call: YoloBox) -> YoloBoxResponse:
    real = real_type(call.x)
    # Decoding comes first because writing the zeros empties the processor's cache.
    decoded = [_decode(call, image, real) for image in range(call.batch if call.num_rows else 0)]
    all_boxes = np.zeros((call.batch, call.num_rows, 4), real)
    all_scores = np.zeros((call.batch, call.num_rows, call.class_num), real)
    for image, (rows, boxes, scores) in enumerate(decoded):
        all_boxes[image][rows], all_scores[image][rows] = boxes, scores
    return YoloBoxResponse(all_boxes, all_scores)


def _decode(call: YoloBox, image: int, real: Real) -> tuple[Array, Array, Array]:
    """The `K` rows that reach the threshold, with their `[K, 4]` boxes and `[K, C]` scores."""
    gate = real(objectness_gate(call.conf_thresh, call.iou_aware, call.iou_aware_factor))
    rows, logits, ious = gate_head(call.head.planes(image), call.num_anchors, call.iou_aware, gate)
    logits, ious = logits.astype(real, copy=False), None if ious is None else ious.astype(real)
    confidences = confidence(logits[:, OBJECTNESS], ious, call.iou_aware_factor)
    kept = not_under(confidences, real(call.conf_thresh))
    if len(kept) < len(rows):
        rows, logits, confidences = rows[kept], logits[kept], confidences[kept]
    boxes = _boxes(call, image, rows, logits[:, :OBJECTNESS].T.copy())
    scores = scaled_sigmoid(logits[:, CLASSES:], confidences[:, None])
    if position := first_not_finite(boxes) or first_not_finite(scores):
        raise call.refusal(image, int(rows[position[0]]))
    return rows, boxes, scores


def _boxes(call: YoloBox, image: int, rows: Array, codes: Array) -> Array:
    """`[K, 4]` from `[4, K]` codes. Every other array here is `[2, ...]`: x, then y."""
    real, (height, width) = codes.dtype.type, call.head.grid
    anchor, cell = np.divmod(rows, height * width)
    cells = np.array(np.divmod(cell, width)[::-1], real)
    image_size = call.img_size[image, ::-1, None].astype(real)
    cell_size = image_size / np.array([[width], [height]], real)
    half_anchors = np.array(call.anchors, real).reshape(-1, 2).T * cell_size / (2 * call.downsample_ratio)

    scale = real(call.scale_x_y)
    centres = (cells + scaled_sigmoid(codes[:2], scale) - (scale - 1) / 2) * cell_size
    boxes = corners(centres, np.exp(codes[2:]) * half_anchors.take(anchor, axis=1))
    if call.clip_bbox:
        np.maximum(boxes[:2], 0, out=boxes[:2])
        np.minimum(boxes[2:], image_size - 1, out=boxes[2:])
    return boxes.T
