"""Gate and decode SSD heads."""

from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.cpu.maths import column_max, corners, not_under, sigmoid, softmax, top_classes
from boxwright.cpu.survivors import Survivors, mark_nans
from boxwright.families.heads import Head
from boxwright.families.spec import LARGEST_SIZE_LOGIT
from boxwright.families.ssd import Ssd

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"softmax": softmax, "sigmoid": sigmoid, "none": np.copy}


def decode(spec: Ssd, heads: list[Head], gate: float, real: Real) -> Iterator[Survivors]:
    for all_codes, all_values in zip(heads[0].planes(), heads[1].planes(), strict=True):  # [4, P], [C, P]
        rows = not_under(_bound(spec, all_values, real), real(gate))
        codes, values = _columns(all_codes, rows, real), _columns(all_values, rows, real)
        scores = _ACTIVATIONS[spec.score_activation](values).T
        mark_nans(scores, codes.T)
        yield Survivors(rows, scores, partial(_best_classes, spec, values), partial(_boxes, spec, rows, codes))


def _bound(spec: Ssd, values: Array, real: Real) -> Array:
    background = spec.background_class
    if background is None:
        return column_max(values)
    sides = (values[:background], values[background + 1 :])
    top: Array = reduce(np.maximum, (column_max(side) for side in sides if len(side)))
    return np.subtract(top, values[background], dtype=real) if spec.score_activation == "softmax" else top


def _columns(planes: Array, rows: Array, real: Real) -> Array:
    """`planes[:, rows]`, taken along whichever axis saves `take` from copying the whole head."""
    taken = planes.take(rows, axis=1) if planes.flags.c_contiguous else planes.T.take(rows, axis=0).T
    return taken.astype(real, copy=False)


def _best_classes(spec: Ssd, values: Array) -> Array:
    if spec.background_class is None:
        return top_classes(values.T)
    best = top_classes(np.delete(values, spec.background_class, axis=0).T)
    return best + (best >= spec.background_class)


def _boxes(spec: Ssd, rows: Array, codes: Array, at: Array) -> Array:
    real = codes.dtype
    codes = _columns(codes, at, real.type)[[0, 1, 2, 3] if spec.box_order == "xywh" else [1, 0, 3, 2]]
    codes *= np.array(spec.variances, real)[:, None]
    priors = spec.prior_planes.take(rows[at], axis=1).astype(real)
    sizes = np.exp(np.minimum(codes[2:], LARGEST_SIZE_LOGIT)) * priors[2:]
    boxes = corners(codes[:2] * priors[2:] + priors[:2], sizes)
    boxes *= np.array([spec.input_size.width, spec.input_size.height] * 2, real)[:, None]
    return boxes
