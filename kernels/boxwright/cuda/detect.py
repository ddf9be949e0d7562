"""`detect`: the pipeline, on a family's heads."""

from collections.abc import Callable
from ctypes import Structure
from typing import Any

from boxwright.arrays import Real
from boxwright.calls.detect import Detect
from boxwright.calls.selecting import DetectionsResponse
from boxwright.cuda import ssd, yolov3
from boxwright.cuda.lane import Lane
from boxwright.cuda.pipeline import Canvas, Rows, select
from boxwright.detections import Detections
from boxwright.families.heads import Head

_MODELS: dict[str, Callable[[Lane, Any, list[Head], Real], Structure]] = {
    "yolov3": yolov3.model,
    "ssd": ssd.model,
}


def detect(lane: Lane, call: Detect) -> DetectionsResponse:
    spec, real = call.spec, call.real
    if not call.batch:
        return DetectionsResponse(())
    model = _MODELS[spec.family](lane, spec, call.matched, real)
    rows = Rows(f"{spec.family}.cu", model, spec.num_rows, spec.num_classes, spec.background, call.gate, real, real)
    found = select(lane, call, rows, Canvas(spec.input_size, spec.resize, call.images))
    return DetectionsResponse(
        tuple(
            Detections(boxes, scores, class_ids, truncated, spec.labels_of(class_ids), class_scores)
            for boxes, scores, class_ids, truncated, class_scores, _ in found
        )
    )
