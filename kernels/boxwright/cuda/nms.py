"""`nms`: the pipeline, on nms.cu."""

from ctypes import Structure, c_int

import numpy as np

from boxwright.arrays import real_type
from boxwright.calls.nms import Nms
from boxwright.calls.selecting import DetectionsResponse
from boxwright.cuda.lane import Lane
from boxwright.cuda.pipeline import Rows, select
from boxwright.cuda.views import View, view
from boxwright.detections import Detections


class Model(Structure):
    _fields_ = (("boxes", View), ("scores", View), ("num_classes", c_int))


def nms(lane: Lane, call: Nms) -> DetectionsResponse:
    model = Model(view(lane, call.boxes), view(lane, call.scores), call.num_classes)
    box_type, score_type = real_type(call.boxes), real_type(call.scores)
    gate = call.options.lowest_threshold(call.num_classes)
    rows = Rows("nms.cu", model, call.boxes.shape[1], call.num_classes, None, gate, box_type, score_type)
    return DetectionsResponse(
        tuple(
            Detections(boxes, scores, class_ids, truncated, None, class_scores, indices.astype(np.int64))
            for boxes, scores, class_ids, truncated, class_scores, indices in select(lane, call, rows)
        )
    )
