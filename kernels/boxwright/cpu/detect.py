"""`detect`: decode each image's heads, select, and take the boxes back to the image."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.calls.detect import Detect
from boxwright.calls.selecting import DetectionsResponse
from boxwright.cpu import ssd, yolov3
from boxwright.cpu.selection import select
from boxwright.cpu.survivors import Survivors
from boxwright.detections import Detections
from boxwright.errors import NotFiniteError
from boxwright.families.heads import Head

_DECODERS: dict[str, Callable[[Any, list[Head], float, Real], Iterator[Survivors]]] = {
    "yolov3": yolov3.decode,
    "ssd": ssd.decode,
}


def detect(call: Detect) -> DetectionsResponse:
    return finish(call, _DECODERS[call.spec.family](call.spec, call.matched, call.gate, call.real))


def finish(call: Detect, batch: Iterable[Survivors]) -> DetectionsResponse:
    """Everything that follows decoding, whichever back end did that."""
    results = []
    for image, survivors in enumerate(batch if call.batch else ()):
        found = select(survivors, call.options, call.spec.background, partial(call.locate, image))
        results.append(_in_image(call, image, found))
    return DetectionsResponse(tuple(results))


def _in_image(call: Detect, image: int, found: Detections) -> Detections:
    spec, boxes = call.spec, found.boxes
    size = spec.input_size
    if call.images is not None:
        size = call.images[image]
        scale_x, scale_y, pad_left, pad_top = size.fit(spec.input_size, spec.resize)
        boxes = (boxes - _per_corner(pad_left, pad_top, boxes)) / _per_corner(scale_x, scale_y, boxes)
        if not np.isfinite(boxes).all():
            field = f"images[{image}]"
            raise NotFiniteError(f"{field} has so small a scale that a box is not finite.", field)
    keep: Array | slice = slice(None)
    if call.options.clip:
        boxes = np.minimum(np.maximum(boxes, 0), _per_corner(size.width, size.height, boxes))
        keep = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    class_ids = found.class_ids[keep]
    labels = None if spec.labels is None else tuple(spec.labels[class_id] for class_id in class_ids.tolist())
    class_scores = None if found.class_scores is None else found.class_scores[keep]
    return Detections(boxes[keep], found.scores[keep], class_ids, found.truncated, labels, class_scores)


def _per_corner(x: float, y: float, boxes: Array) -> Array:
    return np.array([x, y, x, y], boxes.dtype)
