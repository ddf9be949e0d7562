"""`detect`: decode each image's heads, select, and take the boxes back to the image."""

from functools import partial

import numpy as np

from boxwright.arrays import Array
from boxwright.calls.detect import Detect, scale_refusal
from boxwright.calls.selecting import DetectionsResponse
from boxwright.cpu.decoders import DECODERS
from boxwright.cpu.selection import Selected, select
from boxwright.detections import Detections


def detect(call: Detect) -> DetectionsResponse:
    spec, results = call.spec, []
    if not call.batch:
        return DetectionsResponse(())
    batch = DECODERS[spec.decoder].decode(spec, call.matched, call.gate, call.real)
    for image, survivors in enumerate(batch):
        found = select(survivors, call.options, spec.background, partial(call.locate, image))
        results.append(_in_image(call, image, survivors.rows, found))
    return DetectionsResponse(tuple(results), call.notices())


def _in_image(call: Detect, image: int, rows: Array, found: Selected) -> Detections:
    spec, (at, boxes, scores, class_ids, class_scores, truncated) = call.spec, found
    size = spec.input_size
    if call.images is not None:
        size = call.images[image]
        scale_x, scale_y, pad_left, pad_top = size.fit(spec.input_size, spec.resize)
        pads, scales = np.array([[pad_left, pad_top] * 2, [scale_x, scale_y] * 2], boxes.dtype)[:, :, None]
        boxes = (boxes - pads) / scales
        if not np.isfinite(boxes).all():
            raise scale_refusal(image)
    if call.options.clip:
        boxes = np.minimum(np.maximum(boxes, 0), np.array([[size.width], [size.height]] * 2, boxes.dtype))
        if not (has_sides := boxes[2:] > boxes[:2]).all():
            keep = has_sides.all(axis=0)
            at, boxes, scores, class_ids = at[keep], boxes[:, keep], scores[keep], class_ids[keep]
            class_scores = None if class_scores is None else class_scores[keep]
    if class_scores is not None:
        call.check_class_scores(image, rows[at], class_scores)
    return Detections(boxes.T.copy(), scores, class_ids, truncated, spec.labels_of(class_ids), class_scores)
