"""The narrow interface through which launchers reach a GPU, and CuPy's implementation of it."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from boxwright.arrays import Array, Real
from boxwright.cuda.kernel import THREADS, Kernel, blocks_for, compile_options, source
from boxwright.errors import BackendError


class Buffer(Protocol):
    """A C-ordered array in the device's memory."""

    @property
    def nbytes(self) -> int: ...


Argument = Buffer | np.generic
"""A scalar must carry its type: CuPy passes a Python `int` or `float` as 64 bits, whatever the kernel takes."""


class Device(Protocol):
    name: str

    def allocate(self, shape: Sequence[int], dtype: DTypeLike) -> Buffer:
        """Return a buffer of zeros."""

    def upload(self, array: Array, dtype: DTypeLike) -> Buffer:
        """Copy `array` to the device as `dtype`, in C order."""

    def download(self, buffer: Buffer) -> Array:
        """Wait for the launches so far, and copy `buffer` to the host."""

    def launch(self, kernel: Kernel, threads: int, *arguments: Argument) -> None:
        """Start at least `threads` threads, in blocks of `THREADS`. With none, do nothing."""


class CupyDevice:
    """The current CUDA device. Raises `BackendError` if there is none to use."""

    def __init__(self) -> None:
        try:
            import cupy
        except ImportError as error:
            cause = " ".join(str(error).split())
            raise BackendError(
                f"CUDA needs CuPy, which cannot be imported ({cause}). Install the cuda12 or cuda13 extra."
            ) from error
        try:
            properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
        except RuntimeError as error:
            raise BackendError(f"CUDA found no usable GPU ({error}).") from error
        self.name: str = properties["name"].decode()
        self._cupy = cupy
        self._modules: dict[tuple[str, Real], Any] = {}

    def allocate(self, shape: Sequence[int], dtype: DTypeLike) -> Any:
        return self._cupy.zeros(tuple(shape), dtype)

    def upload(self, array: Array, dtype: DTypeLike) -> Any:
        return self._cupy.asarray(np.ascontiguousarray(array, dtype))

    def download(self, buffer: Buffer) -> Array:
        array: Array = self._cupy.asnumpy(buffer)  # synchronises with the current stream
        return array

    def launch(self, kernel: Kernel, threads: int, *arguments: Argument) -> None:
        if not threads:
            return
        key = (kernel.file, kernel.real)
        if key not in self._modules:
            self._modules[key] = self._cupy.RawModule(code=source(kernel.file), options=compile_options(kernel.real))
        self._modules[key].get_function(kernel.name)((blocks_for(threads),), (THREADS,), arguments)
