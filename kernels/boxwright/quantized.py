"""Integer tensors, and the real numbers that they stand for."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.fields import Positive

_FARTHEST = 2.0**64  # beyond every integer dtype


@dataclass(frozen=True, eq=False)
class Quantized:
    """An integer tensor in which `q` stands for `(q - zero_point) * scale`. Any tensor argument may be one."""

    array: Any
    scale: float
    zero_point: int = 0

    @property
    def quantization(self) -> "Quantization":
        return Quantization(self.scale, self.zero_point)


@dataclass(frozen=True)
class Quantization:
    """An integer `q` stands for `(q - zero_point) * scale`."""

    scale: Positive
    zero_point: int = 0

    def widen(self, integers: Array, real: Real) -> Array:
        values: Array = integers.astype(real)
        values -= real(self.zero_point)
        values *= real(self.scale)
        return values

    def least_reaching(self, value: float) -> int:
        """No integer under this widens to `value` or more, however that rounds."""
        steps = min(max(value / self.scale, -_FARTHEST), _FARTHEST)
        return math.ceil(steps + self.zero_point - 1e-6 * (abs(steps) + abs(self.zero_point)))

    def largest(self, dtype: np.dtype[Any]) -> float:
        """The most that an integer of that type can stand for."""
        return float(np.iinfo(dtype).max - self.zero_point) * self.scale


def plain(tensor: Any) -> Any:
    """A tensor's values as they are stored, whether or not it is `Quantized`."""
    return tensor.array if isinstance(tensor, Quantized) else tensor
