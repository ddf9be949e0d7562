"""Gate and decode YOLOv3 and YOLOv5 heads."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.cpu.maths import ZERO, capped_exp, corners, not_under, scaled_sigmoid, sigmoid
from boxwright.cpu.survivors import Logits, Survivors, probable
from boxwright.cpu.tables import per_spec
from boxwright.families.anchored import CLASSES, OBJECTNESS, Anchored
from boxwright.families.heads import Head


def passing(spec: Anchored, heads: list[Head], image: int, gate: float, real: Real) -> list[Array]:
    return [_sure_enough(head, head.by_anchor(image), gate, real) for head in heads]


def _sure_enough(head: Head, by_anchor: Array, gate: float, real: Real) -> Array:
    return not_under(by_anchor[:, OBJECTNESS].ravel(), head.stored(gate, real))


def gate_head(head: Head, image: int, gate: float, real: Real) -> tuple[Array, Array, Array | None]:
    """Read one image's objectness, and the rest only where that passes.

    Returns the `G` rows that pass, their `[G, 5+C]` values, and their IoU values if there are any.
    """
    by_anchor = head.by_anchor(image)  # [A, 5+C, cells]
    found = _sure_enough(head, by_anchor, gate, real)
    anchor, cell = np.divmod(found, by_anchor.shape[2])
    ious = head.widen(head.planes(image)[anchor, cell], real) if head.ious else None
    return head.row_numbers(image, found), head.widen(by_anchor[anchor, :, cell], real), ious


def confidence(objectness: Array, ious: Array | None, iou_weight: float, activated: bool = False) -> Array:
    if ious is None:
        return objectness if activated else sigmoid(objectness)
    weight, both = objectness.dtype.type(iou_weight), np.array([objectness, ious])
    both = np.maximum(both, ZERO[both.itemsize]) if activated else sigmoid(both)  # a negative number has no root
    weighted: Array = both[0] ** (1 - weight) * both[1] ** weight
    weighted[np.isnan(objectness) | np.isnan(ious)] = np.nan  # a power of 0 would hide it
    return weighted


def decode(spec: Anchored, heads: list[Head], gate: float, real: Real) -> Iterator[Survivors]:
    iou_weight = spec.iou_weight
    for image in range(len(heads[0].tensor)):
        all_rows, all_values, all_ious = [], [], []
        for head, grid in zip(heads, spec.grids, strict=True):
            rows, values, ious = gate_head(head, image, gate, real)
            all_rows.append(rows + grid.first_row if grid.first_row else rows)
            all_values.append(values)
            if ious is not None:
                all_ious.append(ious)
        rows, values = np.concatenate(all_rows), np.concatenate(all_values)
        planes = values[:, :CLASSES].T.copy()  # [5, G]
        ious = np.concatenate(all_ious) if all_ious else None
        sure = confidence(planes[OBJECTNESS], ious, iou_weight or 0, spec.activated)
        boxes = partial(_boxes, spec, rows, planes[:OBJECTNESS])
        if spec.activated:
            yield probable(rows, values, CLASSES, sure, boxes)
        else:
            if ious is not None:
                values[:, OBJECTNESS] = sure  # so that a NaN among the IoUs is seen
            yield Logits(rows, values, CLASSES, sure, boxes)


def _boxes(spec: Anchored, rows: Array, all_codes: Array, at: Array) -> Array:
    """From logits, the cap on sizes keeps these boxes and their areas finite."""
    codes = all_codes.take(at, axis=1)
    table = _row_table(spec, codes.dtype.type).take(rows[at], axis=1)
    centres = codes[:2] * table[2:4] if spec.activated else scaled_sigmoid(codes[:2], table[2:4])
    centres += table[:2]
    if spec.family == "yolov3":
        return corners(centres, capped_exp(codes[2:]) * table[4:])
    return corners(centres, np.square(2 * (codes[2:] if spec.activated else sigmoid(codes[2:]))) * table[4:])


@per_spec
def _row_table(spec: Anchored) -> Array:
    """`[6, rows]`, an x and a y each: where a centre's range starts, its length, and half of the anchor."""
    parts = []
    for (stride, height, width, *_), anchors, scale in zip(spec.grids, spec.anchors, spec.centre_ranges, strict=True):
        part = np.empty((6, len(anchors), height, width))
        part[0] = (np.arange(width) - (scale - 1) / 2) * stride
        part[1] = (np.arange(height)[:, None] - (scale - 1) / 2) * stride
        part[2:4] = scale * stride
        part[4:] = np.transpose(anchors)[:, :, None, None] / 2
        parts.append(part.reshape(6, -1))
    return np.concatenate(parts, axis=1)
