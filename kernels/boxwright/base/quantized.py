"""Integer tensors, and the real numbers that they stand for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from boxwright.base.arrays import Array, Real
from boxwright.base.fields import Positive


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

    def largest(self, dtype: np.dtype[Any]) -> float:
        """Return the most that an integer of that type can stand for."""
        return float(np.iinfo(dtype).max - self.zero_point) * self.scale


def stored_values(tensor: Any) -> Any:
    """Return a tensor's values as they are stored, whether or not it is `Quantized`."""
    return tensor.array if isinstance(tensor, Quantized) else tensor
