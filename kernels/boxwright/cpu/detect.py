"""`detect`: decode each image's heads, select, and take the boxes back to the image."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.calls.detect import Detect, scale_refusal
from boxwright.calls.selecting import DetectionsResponse
from boxwright.cpu import anchored, end_to_end, flat, ssd, yolov8
from boxwright.cpu.selection import Selected, select
from boxwright.cpu.survivors import Survivors
from boxwright.detections import Detections
from boxwright.families.heads import Head
from boxwright.families.notices import notices

_DECODERS: dict[str, Callable[[Any, list[Head], float, Real], Iterator[Survivors]]] = {
    "anchored": anchored.decode,
    "yolov8": yolov8.decode,
    "flat": flat.decode,
    "end_to_end": end_to_end.decode,
    "ssd": ssd.decode,
}


def detect(call: Detect) -> DetectionsResponse:
    spec, results = call.spec, []
    if not call.batch:
        return DetectionsResponse(())
    batch = _DECODERS[spec.decoder](spec, call.matched, call.gate, call.real)
    for image, survivors in enumerate(batch):
        found = select(survivors, call.options, spec.background, partial(call.locate, image))
        results.append(_in_image(call, image, survivors.rows, found))
    return DetectionsResponse(tuple(results), notices(spec, call.matched))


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
