"""`detect`: gate and decode on the device, and select among the survivors on the host."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from boxwright.arrays import Real
from boxwright.calls.detect import Detect
from boxwright.calls.selecting import DetectionsResponse
from boxwright.cpu.detect import finish
from boxwright.cpu.survivors import Scored, Survivors
from boxwright.cuda import ssd, yolov3
from boxwright.cuda.device import Device
from boxwright.cuda.gating import Decoded, Rows, gate_and_decode
from boxwright.families.heads import Head

_UPLOADERS: dict[str, Callable[[Device, Any, list[Head], Real], Iterator[Rows]]] = {
    "yolov3": yolov3.upload,
    "ssd": ssd.upload,
}


def detect(device: Device, call: Detect) -> DetectionsResponse:
    return finish(call, _decode(device, call))


def _decode(device: Device, call: Detect) -> Iterator[Survivors]:
    spec = call.spec
    levels = [
        gate_and_decode(device, spec.family, call.real, rows, call.batch, spec.num_classes, call.gate)
        for rows in _UPLOADERS[spec.family](device, spec, call.matched, call.real)
    ]
    yield from map(_join, zip(*levels, strict=True))


def _join(levels: Sequence[Decoded]) -> Survivors:
    rows, boxes, scores, best_classes = map(np.concatenate, zip(*levels, strict=True))
    return Scored(rows, scores, lambda: best_classes, lambda at: boxes.take(at, axis=0).T.copy())
