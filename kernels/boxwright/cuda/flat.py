"""Describe a tensor of boxes and probabilities to flat.cu."""

from ctypes import Structure, c_int, c_void_p

from boxwright.arrays import Array, Real
from boxwright.cpu.tables import cell_table
from boxwright.cuda.lane import Lane
from boxwright.cuda.views import View, head_view
from boxwright.families.flat import Decoded, YoloX
from boxwright.families.heads import Head


class Model(Structure):
    _fields_ = (
        ("head", View),
        ("cells", c_void_p),
        *((name, c_int) for name in ("num_classes", "has_objectness", "unit_x", "unit_y")),
    )


def model(lane: Lane, spec: YoloX | Decoded, heads: list[Head], real: Real) -> Model:
    head = head_view(lane, heads[0])
    if isinstance(spec, YoloX):
        return Model(head, lane.table(_cells, spec, real).address, spec.num_classes, spec.has_objectness)
    return Model(head, None, spec.num_classes, spec.has_objectness, *spec.unit)


def _cells(spec: YoloX, real: Real) -> Array:
    return cell_table(spec, real).T.copy()
