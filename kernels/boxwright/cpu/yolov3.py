"""Gate and decode YOLOv3 heads."""

from collections.abc import Iterator

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.cpu.maths import capped_exp, corners, not_under, scaled_sigmoid, sigmoid, top_classes
from boxwright.cpu.survivors import Candidates, Survivors, first_nan_row
from boxwright.cpu.tables import per_spec
from boxwright.families.heads import Head
from boxwright.families.spec import under
from boxwright.families.yolov3 import CLASSES, OBJECTNESS, YoloV3


def gate_head(planes: Array, num_anchors: int, iou_aware: bool, gate: np.floating) -> tuple[Array, Array, Array | None]:
    """Read the objectness of one image's `[channels, cells]`, and the rest only where that passes.

    Returns the `G` rows that pass, their `[G, 5+C]` logits, and their IoU logits if there are any.
    """
    cells = planes.shape[1]
    by_anchor = (planes[num_anchors:] if iou_aware else planes).reshape(num_anchors, -1, cells)  # [A, 5+C, cells]
    rows = not_under(by_anchor[:, OBJECTNESS].ravel(), gate)
    anchor, cell = np.divmod(rows, cells)
    return rows, by_anchor[anchor, :, cell], planes[anchor, cell] if iou_aware else None


def confidence(objectness: Array, iou_logits: Array | None, iou_aware_factor: float) -> Array:
    if iou_logits is None:
        return sigmoid(objectness)
    factor = objectness.dtype.type(iou_aware_factor)
    weighted: Array = sigmoid(objectness) ** (1 - factor) * sigmoid(iou_logits) ** factor
    weighted[np.isnan(objectness) | np.isnan(iou_logits)] = np.nan  # a power of 0 would hide it
    return weighted


def decode(spec: YoloV3, heads: list[Head], gate: float, real: Real) -> Iterator[Survivors]:
    bound, iou_aware = real(gate), spec.iou_aware
    for image in range(len(heads[0].tensor)):
        all_rows, all_logits, all_ious = [], [], []
        for head, level in zip(heads, spec.levels, strict=True):
            rows, logits, ious = gate_head(head.planes(image), len(level.anchors), iou_aware, bound)
            all_rows.append(rows + level.first_row if level.first_row else rows)
            all_logits.append(logits)
            if ious is not None:
                all_ious.append(ious)
        iou_logits = np.concatenate(all_ious, dtype=real) if iou_aware else None
        yield _Survivors(spec, np.concatenate(all_rows), np.concatenate(all_logits, dtype=real), iou_logits)


class _Survivors(Survivors):
    """Class logits stay logits until a candidate needs its score."""

    def __init__(self, spec: YoloV3, rows: Array, logits: Array, iou_logits: Array | None) -> None:
        self._spec, self.num_classes = spec, spec.num_classes
        self.rows, self._logits, self._iou_logits = rows, logits, iou_logits
        self._classes = self._logits[:, CLASSES:]  # [G, C]
        self._planes = self._logits[:, :CLASSES].T.copy()  # [5, G]
        self._confidence = confidence(self._planes[OBJECTNESS], self._iou_logits, spec.iou_aware_factor)

    def first_unsound(self) -> int | None:
        logits = self._logits if self._iou_logits is None else np.column_stack([self._logits, self._iou_logits])
        return first_nan_row(logits)

    def best(self) -> Candidates:
        return self._score(np.arange(len(self.rows)), top_classes(self._classes))

    def reaching(self, threshold: float) -> Candidates:
        # sigmoid(z) < exp(z), so a class can reach the threshold only if z > log(threshold / confidence).
        floors = np.log(under(threshold) / self._confidence)
        return self._score(*np.divmod(not_under(self._classes, floors[:, None]), self.num_classes))

    def _score(self, at: Array, class_ids: Array) -> Candidates:
        logits = self._classes[at, class_ids]
        return Candidates(at, class_ids, scaled_sigmoid(logits, self._confidence[at]))

    def class_scores(self, at: Array) -> Array:
        return scaled_sigmoid(self._classes[at], self._confidence[at, None])

    def boxes(self, at: Array) -> Array:
        """No check is needed: the cap on sizes keeps these boxes and their areas finite."""
        codes = self._planes[:OBJECTNESS].take(at, axis=1)
        table = _row_table(self._spec, codes.dtype.type).take(self.rows[at], axis=1)
        centres = scaled_sigmoid(codes[:2], table[2:4])
        centres += table[:2]
        return corners(centres, capped_exp(codes[2:]) * table[4:])


@per_spec
def _row_table(spec: YoloV3) -> Array:
    """`[6, rows]`, an x and a y each: where a centre's range starts, its length, and half of the anchor."""
    parts = []
    for stride, height, width, anchors, scale, _ in spec.levels:
        part = np.empty((6, len(anchors), height, width))
        part[0] = (np.arange(width) - (scale - 1) / 2) * stride
        part[1] = (np.arange(height)[:, None] - (scale - 1) / 2) * stride
        part[2:4] = scale * stride
        part[4:] = np.transpose(anchors)[:, :, None, None] / 2
        parts.append(part.reshape(6, -1))
    return np.concatenate(parts, axis=1)
