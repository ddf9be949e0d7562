"""Gate and decode YOLOv3 heads."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.cpu.maths import corners, not_under, sigmoid, top_classes
from boxwright.cpu.survivors import Survivors, mark_nans
from boxwright.families.heads import Head
from boxwright.families.spec import LARGEST_SIZE_LOGIT
from boxwright.families.yolov3 import OBJECTNESS, YoloV3


class Gated(NamedTuple):
    """The `G` rows of a head that passed the gate."""

    rows: Array  # [G]
    logits: Array  # [G, 5+C]
    iou_logits: Array | None  # [G]


def gate_head(planes: Array, num_anchors: int, iou_aware: bool, gate: np.floating) -> Gated:
    """Read the objectness of one image's `[channels, cells]`, and the rest only where that passes."""
    cells = planes.shape[1]
    ious = num_anchors * iou_aware
    by_anchor = planes[ious:].reshape(num_anchors, -1, cells)  # [A, 5+C, cells]
    rows = not_under(by_anchor[:, OBJECTNESS], gate)
    anchor, cell = np.divmod(rows, cells)
    return Gated(rows, by_anchor[anchor, :, cell], planes[anchor, cell] if iou_aware else None)


def confidence(objectness: Array, iou_logits: Array | None, iou_aware_factor: float) -> Array:
    if iou_logits is None:
        return sigmoid(objectness)
    factor = objectness.dtype.type(iou_aware_factor)
    weighted: Array = sigmoid(objectness) ** (1 - factor) * sigmoid(iou_logits) ** factor
    weighted[np.isnan(objectness) | np.isnan(iou_logits)] = np.nan  # a power of 0 would hide it
    return weighted


def class_scores(logits: Array, confidences: Array) -> Array:
    """`[G, C]` from `[G, 5+C]`."""
    scores = sigmoid(logits[:, OBJECTNESS + 1 :])
    scores *= confidences[:, None]
    return scores


def decode(spec: YoloV3, heads: list[Head], gate: float, real: Real) -> Iterator[Survivors]:
    planes = [head.planes() for head in heads]
    anchors = _AnchorTable.of(spec, real)
    for image in range(len(planes[0])):
        gated = [
            gate_head(head[image], len(level.anchors), spec.iou_aware, real(gate))
            for head, level in zip(planes, spec.levels, strict=True)
        ]
        rows = np.concatenate([part.rows + level.first_row for part, level in zip(gated, spec.levels, strict=True)])
        logits = np.concatenate([part.logits for part in gated], dtype=real)
        iou_parts = [part.iou_logits for part in gated if part.iou_logits is not None]
        ious = np.concatenate(iou_parts, dtype=real) if iou_parts else None
        scores = class_scores(logits, confidence(logits[:, OBJECTNESS], ious, spec.iou_aware_factor))
        mark_nans(scores, logits)
        best_classes = partial(top_classes, logits[:, OBJECTNESS + 1 :])
        yield Survivors(rows, scores, best_classes, partial(_boxes, anchors, rows, logits))


class _AnchorTable(NamedTuple):
    """A column for each anchor of each level, so that all levels decode together."""

    first_rows: Array
    grid_widths: Array
    constants: Array  # [4, anchors]: stride, scale_x_y, width, height

    @classmethod
    def of(cls, spec: YoloV3, real: Real) -> "_AnchorTable":
        columns = [
            (level.first_row + at * level.height * level.width, level.width, level.stride, level.scale_x_y, *size)
            for level in spec.levels
            for at, size in enumerate(level.anchors)
        ]
        table = np.array(columns).T
        return cls(table[0].astype(np.intp), table[1].astype(np.intp), table[2:].astype(real, order="C"))


def _boxes(anchors: _AnchorTable, rows: Array, logits: Array, at: Array) -> Array:
    rows, codes = rows[at], logits[at, :OBJECTNESS].T.copy()  # [K], [4, K]
    anchor = anchors.first_rows.searchsorted(rows, "right") - 1
    down, across = np.divmod(rows - anchors.first_rows[anchor], anchors.grid_widths[anchor])
    constants = anchors.constants.take(anchor, axis=1)
    stride, scale = constants[0], constants[1]
    centres = (np.array([across, down], codes.dtype) + scale * sigmoid(codes[:2]) - (scale - 1) / 2) * stride
    return corners(centres, np.exp(np.minimum(codes[2:], LARGEST_SIZE_LOGIT)) * constants[2:])
