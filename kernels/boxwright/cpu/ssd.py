"""Gate and decode SSD heads."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.cpu.gates import any_reaching, column_max
from boxwright.cpu.maths import capped_exp, corners, not_under, sigmoid, softmax, top_classes
from boxwright.cpu.survivors import Scored, Survivors, mark_nan
from boxwright.cpu.tables import per_spec
from boxwright.families.heads import Head
from boxwright.families.ssd import Ssd

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"softmax": softmax, "sigmoid": sigmoid, "none": np.copy}


def passing(spec: Ssd, heads: list[Head], image: int, gate: float, real: Real) -> list[Array]:
    return [_gate(spec, heads[1], image, gate, real)] * 2


def decode(spec: Ssd, heads: list[Head], gate: float, real: Real) -> Iterator[Survivors]:
    code_head, class_head = heads
    for image in range(len(code_head.tensor)):
        found = _gate(spec, class_head, image, gate, real)
        codes, values = _columns(code_head, image, found, real), _columns(class_head, image, found, real)
        rows = class_head.row_numbers(image, found)
        scores = (_ACTIVATIONS[spec.score_activation](values) if len(rows) else values).T
        mark_nan(scores, codes.T)
        yield Scored(rows, scores, partial(_best_classes, spec, values), partial(_boxes, spec, rows, codes))


def _gate(spec: Ssd, head: Head, image: int, gate: float, real: Real) -> Array:
    values, background = head.planes(image), spec.background_class  # [C, P]
    if background is None or (background == 0 and spec.score_activation != "softmax"):
        return any_reaching(values, 0 if background is None else 1, head.stored(gate, real)).cells
    top = column_max(values[background + 1 :], values[:background])
    if spec.score_activation != "softmax":
        return not_under(top, head.stored(gate, real))
    return not_under(head.widen(top, real) - head.widen(values[background], real), real(gate))


def _columns(head: Head, image: int, at: Array, real: Real) -> Array:
    """`planes[:, at]`, taken along whichever axis saves `take` from copying all of `planes` first."""
    planes = head.planes(image)
    taken = planes.take(at, axis=1) if planes.flags.c_contiguous else planes.T.take(at, axis=0).T
    return np.ascontiguousarray(head.widen(taken, real))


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
