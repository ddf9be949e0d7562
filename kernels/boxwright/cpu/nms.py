"""`nms`: selection among boxes that the caller has decoded."""

from functools import partial

import numpy as np

from boxwright.arrays import Array, real_type
from boxwright.calls.nms import Nms
from boxwright.calls.selecting import DetectionsResponse
from boxwright.cpu.maths import column_max, not_under, top_classes
from boxwright.cpu.selection import select
from boxwright.cpu.survivors import Survivors, mark_nans


def nms(call: Nms) -> DetectionsResponse:
    threshold = call.options.lowest_threshold(call.num_classes)
    results = (
        select(_gate(boxes, scores, threshold), call.options, None, partial(call.locate, image))
        for image, (boxes, scores) in enumerate(zip(call.boxes, call.scores, strict=True))
    )
    return DetectionsResponse(tuple(results))


def _gate(boxes: Array, scores: Array, threshold: float) -> Survivors:
    # Each tensor keeps its own precision: widening float32 scores would move them off their threshold.
    real = real_type(scores)
    rows = not_under(column_max(scores.T), real(threshold)) if scores.size else np.arange(0)
    boxes, scores = boxes[rows].astype(real_type(boxes), copy=False), scores[rows].astype(real, copy=False)
    mark_nans(scores, boxes)
    return Survivors(rows, scores, partial(top_classes, scores), lambda at: boxes.take(at, axis=0).T.copy())
