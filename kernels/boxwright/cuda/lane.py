"""What a launcher works with: a stream, pinned memory to copy through, and the GPU memory of one call."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from boxwright.arrays import Array, Real
from boxwright.cuda.device import Argument, Device, Memory
from boxwright.cuda.kernel import Kernel
from boxwright.families.spec import Spec
from boxwright.gpu_tensors import GpuTensor

PINNED_BYTES = 16 * 2**20
"""Enough for a 640 px frame. What does not fit is copied straight from where it lies, which makes the host wait."""

_ALIGNMENT = 64

Family = TypeVar("Family", bound=Spec)
Tables = WeakKeyDictionary[Spec, dict[Real, GpuTensor]]


class Lane:
    """Serves one call at a time, from `begin` to `end`. Only `download` waits for the GPU."""

    def __init__(self, device: Device, tables: Tables) -> None:
        self._device, self._tables = device, tables
        self._stream = self._own_stream = device.new_stream()
        self._pinned, self._pinned_used = device.allocate_pinned(PINNED_BYTES), 0
        self._pinned_address: int = self._pinned.ctypes.data
        self._held: list[Memory | Array] = []  # all that queued work may touch
        self._new_tables: list[tuple[Spec, Real, GpuTensor]] = []
        self._busy = False

    def begin(self, *, on_callers_stream: bool) -> None:
        self._stream = self._device.callers_stream() if on_callers_stream else self._own_stream

    def end(self) -> None:
        """Give back the call's memory. It goes at once, even if a traceback still holds its tensors."""
        try:
            if self._busy:  # the call failed part of the way
                self._wait()
        finally:
            self._held.clear()
            self._new_tables.clear()

    def scratch(self, size: int) -> int:
        """The address of bytes that may hold anything."""
        self._held.append(memory := self._device.allocate(size))
        return memory.ptr

    def allocate(self, shape: Sequence[int], dtype: DTypeLike) -> GpuTensor:
        """A buffer in C order that may hold anything."""
        dtype = np.dtype(dtype)
        return GpuTensor(self.scratch(math.prod(shape) * dtype.itemsize), tuple(shape), dtype, ())

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> GpuTensor:
        buffer = self.allocate(shape, dtype)
        if size := buffer.nbytes:
            self._busy = True
            self._device.zero(self._stream, buffer.address, size)
        return buffer

    def upload(self, array: Array | GpuTensor) -> GpuTensor:
        """Put `array` on the GPU with its dtype and its order in memory, unless it is there already."""
        if isinstance(array, GpuTensor):
            return array
        if not array.flags.c_contiguous:
            array = array.copy("K")  # closes any gaps, but transposes nothing
        tensor = self.allocate(array.shape, array.dtype)
        tensor.strides = array.strides
        if array.size:
            data = array.ravel("K").view(np.uint8)
            staged, host_address = self._take_pinned(len(data)) or self._hold(data)
            if staged is not data:
                staged[:] = data
            self._busy = True
            self._device.upload(self._stream, tensor.address, host_address, len(data))
        return tensor

    def addresses(self, **tensors: Array | GpuTensor | None) -> dict[str, int | None]:
        """Where each lies in C order, uploaded if it is on the host, for the pointers in a struct."""
        return {
            name: self.upload(np.ascontiguousarray(tensor)).address
            if isinstance(tensor, np.ndarray)
            else getattr(tensor, "address", None)
            for name, tensor in tensors.items()
        }

    def table(self, build: Callable[[Family, Real], Array], spec: Family, real: Real) -> GpuTensor:
        """A spec's one table of constants, which stays on the GPU for as long as the spec lives."""
        if (table := self._tables.get(spec, {}).get(real)) is None:
            first = len(self._held)
            table = self.upload(build(spec, real))
            table.owner = self._held[first]
            self._new_tables.append((spec, real, table))
        return table

    def launch(self, kernel: Kernel, blocks: int, *arguments: Argument) -> None:
        if blocks:
            self._busy = True
            self._device.launch(self._stream, kernel, blocks, arguments)

    def download(self, *buffers: GpuTensor) -> list[Array]:
        """Copy buffers from `allocate` to the host, with one wait for all of them and the work before."""
        self._pinned_used, self._busy = 0, True  # the stream has finished with the uploads when it gets here
        landings = []
        for buffer in buffers:
            size = buffer.nbytes
            data, host_address = self._take_pinned(size) or self._hold(np.empty(size, np.uint8))
            if size:
                self._device.download(self._stream, buffer.address, host_address, size)
            landings.append((buffer, data))
        self._wait()
        return [
            np.ndarray(buffer.shape, buffer.dtype, data if data.flags.owndata else data.copy())  # out of the pinned
            for buffer, data in landings
        ]

    def _take_pinned(self, size: int) -> tuple[Array, int] | None:
        """Bytes and their address, if there is room."""
        start = self._pinned_used
        if start + size > len(self._pinned):
            return None
        self._pinned_used += size + -size % _ALIGNMENT
        return self._pinned[start : start + size], self._pinned_address + start

    def _hold(self, data: Array) -> tuple[Array, int]:
        self._held.append(data)
        return data, data.ctypes.data

    def _wait(self) -> None:
        self._busy, self._pinned_used = False, 0
        self._stream.synchronize()
        while self._new_tables:  # only now may other streams read them
            spec, real, table = self._new_tables.pop()
            self._tables.setdefault(spec, {}).setdefault(real, table)
