"""`nms`: selection among boxes that the caller has decoded."""

from functools import partial

from boxwright.arrays import Array, real_type
from boxwright.calls.nms import Nms
from boxwright.calls.selecting import DetectionsResponse
from boxwright.cpu.gates import any_reaching
from boxwright.cpu.maths import top_classes
from boxwright.cpu.selection import select
from boxwright.cpu.survivors import Scored, Survivors, mark_nan
from boxwright.detections import Detections


def nms(call: Nms) -> DetectionsResponse:
    threshold, results = call.options.lowest_threshold(call.num_classes), []
    for image in range(call.batch):
        survivors = _gate(call.boxes[image], call.scores[image], threshold)
        found = select(survivors, call.options, None, partial(call.locate, image))
        at, boxes, scores, class_ids, class_scores, truncated = found
        rows = survivors.rows[at]
        if class_scores is not None:
            call.check_class_scores(image, rows, class_scores)
        results.append(Detections(boxes.T.copy(), scores, class_ids, truncated, None, class_scores, rows))
    return DetectionsResponse(tuple(results))


def _gate(boxes: Array, scores: Array, threshold: float) -> Survivors:
    # Each tensor keeps its own precision: widening float32 scores would move them off their threshold.
    real = real_type(scores)
    rows = any_reaching(scores.T, 0, real(threshold)).cells
    boxes = boxes.take(rows, axis=0).astype(real_type(boxes), copy=False)
    scores = scores.take(rows, axis=0).astype(real, copy=False)
    mark_nan(scores, boxes)
    return Scored(rows, scores, partial(top_classes, scores), lambda at: boxes.take(at, axis=0).T.copy())
