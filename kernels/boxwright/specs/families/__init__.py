"""The head families. Each is its spec's own fields, and the layouts that they imply. No back end names one."""

from boxwright.specs.families.decoded import EndToEnd, RtDetr, Table, YoloV5Decoded, YoloV8Decoded
from boxwright.specs.families.grid import GridFamily
from boxwright.specs.families.ssd import Ssd
from boxwright.specs.families.yolo import Anchored, Yolo26, YoloV3, YoloV5, YoloV8, YoloX

__all__ = ["Anchored", "AnySpec", "GridFamily", "Ssd", "YoloV3"]

AnySpec = (
    YoloV3 | YoloV5 | YoloV5Decoded | YoloX | YoloV8 | YoloV8Decoded | Yolo26 | EndToEnd | RtDetr | Ssd
    | Table | GridFamily
)  # fmt: skip
"""Every family. Parsing a spec, the OpenAPI schema and the error messages all follow from this list."""
