"""`yolo_box`. The answer is dense, but nearly all zeros, so only the rows that pass are computed."""

import math

import numpy as np

from boxwright.arrays import Array, Real, real_type
from boxwright.calls.yolo_box import YoloBox, YoloBoxResponse
from boxwright.cpu.anchored import confidence, gate_head
from boxwright.cpu.maths import ZERO, corners, largest, not_under, scaled_sigmoid
from boxwright.families.anchored import CLASSES, OBJECTNESS
from boxwright.families.gates import logit_gate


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
    gate = logit_gate(call.conf_thresh, 1 - call.iou_aware_factor * call.iou_aware)
    rows, logits, ious = gate_head(call.head, image, gate, real)
    planes = logits[:, :CLASSES].T.copy()  # [5, G]
    confidences = confidence(planes[OBJECTNESS], ious, call.iou_aware_factor)
    kept = not_under(confidences, real(call.conf_thresh))
    if len(kept) < len(rows):
        rows, logits, planes, confidences = rows[kept], logits[kept], planes[:, kept], confidences[kept]
    boxes = _boxes(call, image, rows, planes[:OBJECTNESS])
    # Whole rows, in place, are quicker than their class columns alone.
    scores = scaled_sigmoid(logits, confidences[:, None], out=logits)[:, CLASSES:]
    if not math.isfinite(largest(logits) + largest(np.abs(boxes))) and len(rows):
        finite = np.isfinite(boxes).all(axis=0) & np.isfinite(scores).all(axis=1)
        raise call.refusal(image, int(rows[finite.argmin()]))
    return rows, boxes.T, scores


def _boxes(call: YoloBox, image: int, rows: Array, codes: Array) -> Array:
    """`[4, K]` corners from `[4, K]` codes. The other arrays are `[2, ...]`: x, then y."""
    (height, width), (image_height, image_width) = call.head.grid, call.img_size[image].tolist()
    constants = np.array([image_width / width, image_height / height, image_width - 1, image_height - 1], codes.dtype)
    cell_size, last_pixel = constants[:2, None], constants[2:, None]
    half_anchors = np.array([call.anchors[::2], call.anchors[1::2]], codes.dtype) / (2 * call.downsample_ratio)

    lines = rows // width
    anchor = lines // height
    centres = np.array([rows - lines * width, lines - anchor * height], codes.dtype)
    centres += scaled_sigmoid(codes[:2], codes.dtype.type(call.scale_x_y))
    if call.scale_x_y != 1:
        centres -= (call.scale_x_y - 1) / 2
    centres *= cell_size
    boxes = corners(centres, np.exp(codes[2:]) * (half_anchors * cell_size).take(anchor, axis=1))
    if call.clip_bbox:
        np.maximum(boxes[:2], ZERO[boxes.itemsize], out=boxes[:2])
        np.minimum(boxes[2:], last_pixel, out=boxes[2:])
    return boxes
