"""The table of decoders. Each is a module with these two functions."""

from collections.abc import Iterator
from typing import Any, Protocol

from boxwright.arrays import Array, Real
from boxwright.cpu import anchored, end_to_end, flat, ssd, yolov8
from boxwright.cpu.survivors import Survivors
from boxwright.families.heads import Head


class Decoder(Protocol):
    def decode(self, spec: Any, heads: list[Head], gate: float, real: Real) -> Iterator[Survivors]:
        """Each image's rows that pass the gate."""

    def passing(self, spec: Any, heads: list[Head], image: int, gate: float, real: Real) -> list[Array]:
        """For each head, the rows that `decode` reads in one image, ascending."""


DECODERS: dict[str, Decoder] = {
    "anchored": anchored,
    "yolov8": yolov8,
    "flat": flat,
    "end_to_end": end_to_end,
    "ssd": ssd,
}
