"""Describe SSD heads to ssd.cu."""

from ctypes import Structure, c_int, c_void_p

from boxwright.arrays import Array, Real
from boxwright.cpu.ssd import row_table
from boxwright.cuda.lane import Lane
from boxwright.cuda.views import View, head_view
from boxwright.families.heads import Head
from boxwright.families.ssd import Ssd

_ACTIVATIONS = ("softmax", "sigmoid", "none")  # as in `enum Activation`


class Model(Structure):
    _fields_ = (
        ("codes", View),
        ("classes", View),
        ("priors", c_void_p),
        *((name, c_int) for name in ("num_classes", "background", "activation", "y_first")),
    )


def model(lane: Lane, spec: Ssd, heads: list[Head], real: Real) -> Model:
    return Model(
        *(head_view(lane, head) for head in heads),
        lane.table(_prior_table, spec, real).address,
        spec.num_classes,
        -1 if spec.background is None else spec.background,
        _ACTIVATIONS.index(spec.score_activation),
        spec.box_order == "yxhw",
    )


def _prior_table(spec: Ssd, real: Real) -> Array:
    return row_table(spec, real).T.copy()
