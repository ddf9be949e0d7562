"""The kinds of tensor that a call may hold: NumPy arrays, quantized integers, and tensors in a GPU's memory.

This also has the checks that all operations make on a tensor, and the errors that point at one of its values.
"""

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
"""The floating-point type in which a call is computed."""
Shape = Sequence[int | str]
"""A shape in which a letter stands for any length."""

_DLPACK_CUDA = 2
_DLPACK_CUDA_MANAGED = 13


@dataclass(frozen=True)
class Quantization:
    """The rule by which an integer `q` stands for `(q - zero_point) * scale`."""

    scale: Positive
    zero_point: int = 0

    def dequantize(self, integers: Array, real: Real) -> Array:
        """Return a new array of type `real`, with the values that `integers` stand for."""
        values: Array = integers.astype(real)
        values -= real(self.zero_point)
        values *= real(self.scale)
        return values

    def largest(self, dtype: np.dtype[Any]) -> float:
        """Return the largest value that an integer of type `dtype` can stand for."""
        return float(np.iinfo(dtype).max - self.zero_point) * self.scale


@dataclass(frozen=True, eq=False)
class Quantized:
    """An integer tensor in which `q` stands for `(q - zero_point) * scale`. Any tensor argument may be one.

    Args:
        array: The integers, in the shape that the tensor would have as floats. It may be a NumPy array, nested lists
            or a framework's tensor.
        scale: The step from one integer to the next, above 0. One scale serves the whole tensor.
        zero_point: The integer that stands for 0.
    """

    array: Any
    scale: float
    zero_point: int = 0

    @property
    def quantization(self) -> Quantization:
        """The scale and the zero point, without the values."""
        return Quantization(self.scale, self.zero_point)


@dataclass(slots=True, eq=False)
class GpuTensor:
    """Where an array lies on a GPU. It has the attributes that measure a NumPy array, but no arithmetic."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    owner: Any = None
    """What keeps the memory alive. For a caller's tensor, it is an array through which the host can read it."""

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes in one value."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all the values."""
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, position: tuple[int, ...]) -> Any:
        """Wait for the GPU and fetch one value, for an error message."""
        return self.owner[position].item()

    def reshape(self, shape: tuple[int, ...]) -> "GpuTensor":
        """Return a view of the same memory. `shape` may differ from this one only in its axes of length 1."""
        kept_strides = (stride for length, stride in zip(self.shape, self.strides, strict=True) if length != 1)
        strides = tuple(0 if length == 1 else next(kept_strides) for length in shape)
        return GpuTensor(self.address, shape, self.dtype, strides, self.owner.reshape(shape))


class TensorValue(NamedTuple):
    """One value in a caller's tensor. It prints as `heads[0][0, 4, 17] is nan`, for an error message."""

    field: str
    tensor: Array | Mapping[tuple[int, ...], float]
    position: tuple[int, ...]

    @property
    def value(self) -> float:
        """The value as it is stored."""
        return float(self.tensor[self.position])

    def __str__(self) -> str:
        return f"{self.field}{shape_text(self.position)} is {self.value:g}"


def stored_values(tensor: Any) -> Any:
    """Return a tensor's values as they are stored, whether or not it is `Quantized`."""
    return tensor.array if isinstance(tensor, Quantized) else tensor


def is_bfloat16(tensor: Any) -> bool:
    """Return whether a tensor has PyTorch's bfloat16, or that of `ml_dtypes`, which NumPy, JAX and CuPy use."""
    dtype = getattr(tensor, "dtype", None)
    if isinstance(dtype, np.dtype):
        return bool(dtype.type.__name__ == "bfloat16")
    return str(dtype) == "torch.bfloat16"


def widen_bfloat16(tensor: Any) -> Any:
    """Have a bfloat16 tensor's own framework copy it to float32, where it lies. No value changes."""
    return tensor.astype(np.float32) if isinstance(tensor.dtype, np.dtype) else tensor.float()


def gpu_of(value: Any) -> int | None:
    """Return the number of the GPU that holds a framework's tensor, or None for anything else."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    device_type, ordinal = value.__dlpack_device__()
    return int(ordinal) if device_type in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED) else None


def fetch_to_host(tensor: Any) -> Any:
    """Wait for the GPU and copy a caller's `GpuTensor` to the host, keeping any scale. Others stay as they are."""
    if isinstance(tensor, Quantized):
        return Quantized(fetch_to_host(tensor.array), tensor.scale, tensor.zero_point)
    return tensor.owner.get(order="A") if isinstance(tensor, GpuTensor) else tensor


def real_type(*dtypes: np.dtype[Any]) -> Real:
    """Return the type to compute in: float64 if it is among `dtypes`, and float32 otherwise."""
    return np.float64 if np.float64 in [dtype.type for dtype in dtypes] else np.float32


def shape_text(shape: Shape) -> str:
    """Write a shape or a position as messages show it, such as `[N, 84, 8400]`."""
    return f"[{', '.join(map(str, shape))}]"


def with_shape(array: Array, field: str, shape: Shape, reason: str) -> Array:
    """Return `array` if it has `shape`. Nested lists cannot show the axes after an empty one, so those are added.

    Raises:
        BadShapeError: If it has another shape. The message ends "..., but `reason` `shape`".
    """
    if array.shape[-1:] == (0,):
        missing = [1 if isinstance(length, str) else length for length in shape[array.ndim :]]
        array = array.reshape(*array.shape, *missing)
    if array.ndim == len(shape):
        for expected, length in zip(shape, array.shape, strict=True):
            if expected != length and isinstance(expected, int):
                break
        else:
            return array
    raise BadShapeError(f"{field} has shape {shape_text(array.shape)}, but {reason} {shape_text(shape)}.", field)


def reject_unscaled_integers(array: Array, field: str, other_hint: str = "") -> None:
    """Raise `BadArgumentError` if a network's output has integers of 8 or 16 bits, which need their scale."""
    if array.dtype.kind != "f" and array.itemsize <= 2:
        raise BadArgumentError(
            f"{field} is {array.dtype}, which means nothing without its scale. "
            f"Send scale and zero_point with it (in Python, as Quantized){other_hint}.",
            field,
        )


def first_not_finite(array: Array) -> tuple[int, ...] | None:
    """Return the position of the first NaN or infinity, or None if there is none."""
    is_finite = np.isfinite(array)
    return None if is_finite.all() else position_of_largest(~is_finite)


def position_of_largest(array: Array) -> tuple[int, ...]:
    """Return the position of the largest value. A NaN is the largest, and the first of equal values wins."""
    return tuple(map(int, np.unravel_index(array.argmax(), array.shape)))


def values_along(field: str, tensor: Array, *position: int) -> list[TensorValue]:
    """Return every value along the last axis of `tensor[position]`."""
    return [TensorValue(field, tensor, (*position, index)) for index in range(tensor.shape[-1])]


def largest_value(field: str, tensor: Array) -> TensorValue:
    """Return a tensor's first NaN, or else its value that is farthest from 0."""
    return TensorValue(field, tensor, position_of_largest(np.abs(tensor)))


def not_finite_error(suspects: Iterable[TensorValue], others: Iterable[TensorValue] = ()) -> NotFiniteError:
    """Return the error for a result that is not finite. It names the first NaN input, or else the largest suspect.

    Args:
        suspects: The inputs that could spoil the result by being NaN, or by being too large.
        others: The inputs that could spoil it only by being NaN.
    """
    suspects = list(suspects)
    nans = [source for source in (*suspects, *others) if np.isnan(source.value)]
    cause = nans[0] if nans else max(suspects, key=lambda suspect: abs(suspect.value))
    if np.isfinite(cause.value):
        message = f"{cause}, and what is computed from it is too large to be finite."
    else:
        message = f"{cause}, which is not finite."
    error = NotFiniteError(message, cause.field)
    error.location = (cause.field, cause.position)
    return error
