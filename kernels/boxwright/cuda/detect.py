"""`detect`: the pipeline, on a family's heads."""

from collections.abc import Callable
from ctypes import Structure
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from boxwright.arrays import Real
from boxwright.calls.detect import Detect
from boxwright.calls.selecting import DetectionsResponse
from boxwright.cuda import anchored, end_to_end, flat, ssd, yolov8
from boxwright.cuda.lane import Lane
from boxwright.cuda.pipeline import Canvas, Rows, select
from boxwright.detections import Detections
from boxwright.families.heads import Head
from boxwright.families.notices import Notice, notices
from boxwright.families.spec import Spec
from boxwright.gpu_tensors import on_host

_MODELS: dict[str, Callable[[Lane, Any, list[Head], Real], Structure]] = {
    "anchored": anchored.model,
    "yolov8": yolov8.model,
    "flat": flat.model,
    "end_to_end": end_to_end.model,
    "ssd": ssd.model,
}
_checked_on_gpu: WeakSet[Spec] = WeakSet()


def detect(lane: Lane, call: Detect) -> DetectionsResponse:
    spec, real = call.spec, call.real
    if not call.batch:
        return DetectionsResponse(())
    model = _MODELS[spec.decoder](lane, spec, call.matched, real)
    rows = Rows(f"{spec.decoder}.cu", model, call.num_rows, spec.num_classes, spec.background, call.gate, real, real)
    found = select(lane, call, rows, Canvas(spec.input_size, spec.resize, call.images))
    results = tuple(
        Detections(boxes, scores, class_ids, truncated, spec.labels_of(class_ids), class_scores)
        for boxes, scores, class_ids, truncated, class_scores, _ in found
    )
    return DetectionsResponse(results, _notices(call))


def _notices(call: Detect) -> tuple[Notice, ...]:
    """Heads on the GPU must be fetched for this, so only a spec's first are. The rest share their graph."""
    if not call.on_gpu or call.has_sparse_heads:
        return call.notices()
    if call.spec in _checked_on_gpu:
        return ()
    _checked_on_gpu.add(call.spec)
    return notices(call.spec, [replace(head, tensor=on_host(head.tensor)) for head in call.matched])
