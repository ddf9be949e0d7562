"""Tensors in a GPU's memory."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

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
