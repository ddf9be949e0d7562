"""Gate and decode SSD heads."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.cpu.maths import capped_exp, column_max, corners, not_under, sigmoid, softmax, top_classes
from boxwright.cpu.survivors import Scored, Survivors, mark_nan
from boxwright.cpu.tables import per_spec
from boxwright.families.heads import Head
from boxwright.families.ssd import Ssd

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"softmax": softmax, "sigmoid": sigmoid, "none": np.copy}


def decode(spec: Ssd, heads: list[Head], gate: float, real: Real) -> Iterator[Survivors]:
    code_head, class_head = heads
    for image in range(len(code_head.tensor)):
        all_values = class_head.planes(image)  # [C, P]
        rows = not_under(_bound(spec, all_values, real), real(gate))
        codes, values = _columns(code_head.planes(image), rows, real), _columns(all_values, rows, real)
        scores = _ACTIVATIONS[spec.score_activation](values).T
        mark_nan(scores, codes.T)
        yield Scored(rows, scores, partial(_best_classes, spec, values), partial(_boxes, spec, rows, codes))


def _bound(spec: Ssd, values: Array, real: Real) -> Array:
    background = spec.background_class
    if background is None:
        return column_max(values)
    top = column_max(values[background + 1 :], values[:background])
    return np.subtract(top, values[background], dtype=real) if spec.score_activation == "softmax" else top


def _columns(planes: Array, at: Array, real: Real) -> Array:
    """`planes[:, at]`, taken along whichever axis saves `take` from copying all of `planes` first."""
    taken = planes.take(at, axis=1) if planes.flags.c_contiguous else planes.T.take(at, axis=0).T
    return taken.astype(real, "C", copy=False)


def _best_classes(spec: Ssd, values: Array) -> Array:
    if spec.background_class is None:
        return top_classes(values.T)
    if spec.background_class == 0:
        return top_classes(values[1:].T) + 1
    best = top_classes(np.delete(values, spec.background_class, axis=0).T)
    return best + (best >= spec.background_class)


def _boxes(spec: Ssd, rows: Array, all_codes: Array, at: Array) -> Array:
    real = all_codes.dtype.type
    codes, table = all_codes.take(at, axis=1), row_table(spec, real).take(rows[at], axis=1)
    if spec.box_order == "yxhw":
        codes = codes[[1, 0, 3, 2]]
    codes *= table[:4]
    return corners(codes[:2] + table[4:6], capped_exp(codes[2:]) * table[6:])


@per_spec
def row_table(spec: Ssd) -> Array:
    """`[8, P]`: the four codes' factors, the prior's centre, and half of its size."""
    centres, sizes = np.split(spec.prior_table, 2)
    factors = np.concatenate([sizes, np.ones_like(sizes)]) * np.array(spec.variances)[:, None]
    return np.concatenate([factors, centres, sizes / 2])
