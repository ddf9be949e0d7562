"""Describe a tensor of finished detections to end_to_end.cu."""

from ctypes import Structure, c_int

from boxwright.arrays import Real
from boxwright.cuda.lane import Lane
from boxwright.cuda.views import View, head_view
from boxwright.families.end_to_end import EndToEnd
from boxwright.families.heads import Head


class Model(Structure):
    _fields_ = (("head", View), *((name, c_int) for name in ("num_classes", "quantized", "unit_x", "unit_y")))


def model(lane: Lane, spec: EndToEnd, heads: list[Head], real: Real) -> Model:
    (head,) = heads
    return Model(head_view(lane, head), spec.num_classes, head.quantization is not None, *spec.unit)
