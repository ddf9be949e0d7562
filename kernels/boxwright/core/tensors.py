"""The kinds of tensor that a call may hold: NumPy arrays, quantized integers, and tensors in a GPU's memory."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwright.core.errors import BadArgumentError, BadShapeError, NotFiniteError
from boxwright.core.validation import Positive

Array = NDArray[Any]
Real = type[np.float32] | type[np.float64]
Shape = Sequence[int | str]
"""A shape in which a letter stands for any length."""


def real_type(*dtypes: np.dtype[Any]) -> Real:
    """Return the type to compute in: float64 if any of the tensors has it, and float32 otherwise."""
    return np.float64 if np.float64 in [dtype.type for dtype in dtypes] else np.float32


def shape_text(shape: Shape) -> str:
    return f"[{', '.join(map(str, shape))}]"


def with_shape(array: Array, field: str, shape: Shape, why: str) -> Array:
    """Return `array` if it has `shape`; otherwise refuse it with "…, but `why` `shape`".

    Nested lists cannot show the axes that follow an empty one, so those are supplied.
    """
    if array.shape[-1:] == (0,):
        missing = [1 if isinstance(length, str) else length for length in shape[array.ndim :]]
        array = array.reshape(*array.shape, *missing)
    if array.ndim == len(shape):
        for wanted, length in zip(shape, array.shape, strict=True):
            if wanted != length and isinstance(wanted, int):
                break
        else:
            return array
    raise BadShapeError(f"{field} has shape {shape_text(array.shape)}, but {why} {shape_text(shape)}.", field)


def reject_unscaled_integers(array: Array, field: str, other_remedy: str = "") -> None:
    """Refuse a network's narrow integers, which mean nothing without their scale."""
    if array.dtype.kind != "f" and array.itemsize <= 2:
        raise BadArgumentError(
            f"{field} is {array.dtype}, which means nothing without its scale. "
            f"Send scale and zero_point with it (in Python, as Quantized){other_remedy}.",
            field,
        )


class TensorValue(NamedTuple):
    """One value in a caller's tensor."""

    field: str
    tensor: Array | Mapping[tuple[int, ...], float]
    position: tuple[int, ...]

    @property
    def value(self) -> float:
        return float(self.tensor[self.position])

    def __str__(self) -> str:
        return f"{self.field}{shape_text(self.position)} is {self.value:g}"


def values_along(field: str, tensor: Array, *position: int) -> list[TensorValue]:
    """Return every value along the last axis of `tensor[position]`."""
    return [TensorValue(field, tensor, (*position, last)) for last in range(tensor.shape[-1])]


def largest_value(field: str, tensor: Array) -> TensorValue:
    """Return a tensor's first NaN, or else its value that is furthest from 0."""
    return TensorValue(field, tensor, position_of_largest(np.abs(tensor)))


def not_finite_error(suspects: Iterable[TensorValue], others: Iterable[TensorValue] = ()) -> NotFiniteError:
    """Explain a result that is not finite by its first NaN input, or else by its largest suspect."""
    suspects = list(suspects)
    nans = (place for place in (*suspects, *others) if np.isnan(place.value))
    culprit = next(nans, None) or max(suspects, key=lambda place: abs(place.value))
    why = "and what is computed from it is too large to be" if np.isfinite(culprit.value) else "which is not"
    error = NotFiniteError(f"{culprit}, {why} finite.", culprit.field)
    error.location = culprit.field, culprit.position
    return error


def first_not_finite(array: Array) -> tuple[int, ...] | None:
    """Return the position of the first NaN or infinity, if there is one."""
    finite = np.isfinite(array)
    return None if finite.all() else position_of_largest(~finite)


def position_of_largest(array: Array) -> tuple[int, ...]:
    """Return where the largest value is: the first of equals, so a mask's first true one. A NaN is the largest."""
    return tuple(map(int, np.unravel_index(array.argmax(), array.shape)))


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

    def dequantize(self, integers: Array, real: Real) -> Array:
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


_CUDA, _CUDA_MANAGED = 2, 13  # as DLPack numbers the kinds of memory


def gpu_of(value: Any) -> int | None:
    """Return the number of the GPU that holds a framework's tensor, or None for anything else."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    kind, ordinal = value.__dlpack_device__()
    return int(ordinal) if kind in (_CUDA, _CUDA_MANAGED) else None


@dataclass(slots=True, eq=False)
class GpuTensor:
    """Where an array lies on a GPU. It can be measured as NumPy's can, but not computed with."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    owner: Any = None
    """What keeps the memory alive. For a caller's tensor, an array through which the host can read it."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, shape: tuple[int, ...]) -> "GpuTensor":
        """Return a view that differs only in its axes of length 1."""
        steps = (step for length, step in zip(self.shape, self.strides, strict=True) if length != 1)
        strides = tuple(0 if length == 1 else next(steps) for length in shape)
        return GpuTensor(self.address, shape, self.dtype, strides, self.owner.reshape(shape))

    def __getitem__(self, position: tuple[int, ...]) -> Any:
        """Wait for the GPU and fetch one value, for an error message."""
        return self.owner[position].item()


def fetch_to_host(tensor: Any) -> Any:
    """Wait for the GPU and fetch a caller's tensor. Any other value is returned as it is."""
    return tensor.owner.get(order="A") if isinstance(tensor, GpuTensor) else tensor
