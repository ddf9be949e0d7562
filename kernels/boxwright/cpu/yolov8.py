"""Gate and decode YOLOv8's raw heads."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.cpu.gates import any_reaching, gather
from boxwright.cpu.maths import less_top
from boxwright.cpu.survivors import Logits, Survivors, checked, probable
from boxwright.cpu.tables import cell_table
from boxwright.families.heads import Head
from boxwright.families.yolov8 import YoloV8


def passing(spec: YoloV8, heads: list[Head], image: int, gate: float, real: Real) -> list[Array]:
    return [any_reaching(head.planes(image), spec.first_class, head.stored(gate, real)).cells for head in heads]


def decode(spec: YoloV8, heads: list[Head], gate: float, real: Real) -> Iterator[Survivors]:
    first = spec.first_class
    for image in range(len(heads[0].tensor)):
        all_rows, all_values = [], []
        for head, grid, found in zip(heads, spec.grids, passing(spec, heads, image, gate, real), strict=True):
            all_rows.append(head.row_numbers(image, found) + grid.first_row)
            all_values.append(head.widen(gather(head.planes(image), found), real))
        rows, values = np.concatenate(all_rows), np.concatenate(all_values)
        boxes = partial(_boxes, spec, rows, values[:, :first])
        if spec.activated:
            yield probable(rows, values, first, None, boxes)
        else:
            yield Logits(rows, values, first, np.ones(len(rows), real), partial(checked, boxes))


def _boxes(spec: YoloV8, rows: Array, all_bins: Array, at: Array) -> Array:
    bins = all_bins[at].reshape(-1, 4, spec.reg_max).T.copy()  # [R, 4, K]: left, top, right, bottom
    distances = bins[0] if spec.reg_max == 1 else _mean_bin(bins)
    table = cell_table(spec, bins.dtype.type).take(rows[at], axis=1)
    centres = table[:2] + 0.5
    boxes = np.concatenate([centres - distances[:2], centres + distances[2:]])
    boxes *= table[2]
    return boxes


def _mean_bin(bins: Array) -> Array:
    """The mean of 0 to R-1 under a softmax along the first axis."""
    weights = less_top(bins)
    np.exp(weights, weights)
    total = weights.sum(axis=0)  # in order, since the other axes are never of length 1
    weights *= np.arange(len(bins), dtype=bins.dtype)[:, None, None]
    mean: Array = weights.sum(axis=0) / total
    return mean
