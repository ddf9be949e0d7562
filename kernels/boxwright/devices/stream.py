"""What a launcher works with: a stream, pinned memory to copy through, and the GPU memory of one call."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from boxwright.core.errors import GpuLimitError
from boxwright.core.tensors import Array, GpuTensor
from boxwright.devices.cupy_device import Argument, Device, Memory
from boxwright.devices.kernels import Kernel

PINNED_BYTES = 16 * 2**20
"""Enough for the heads of a 640 px image. More is copied from where it lies, which makes the host wait."""

_ALIGNMENT = 256
_POOL_UNIT = 512  # CuPy rounds each size up to a multiple of this

Tables = WeakKeyDictionary[Any, dict[np.dtype[Any], GpuTensor]]


class Stream:
    """Serves one call at a time, from `begin` to `end`. Only `download` waits for the GPU."""

    def __init__(self, device: Device, tables: Tables) -> None:
        self._device = device
        self._tables = tables
        self._own_stream = device.new_stream()
        self._stream = self._own_stream
        self._pinned = device.allocate_pinned(PINNED_BYTES)
        self._pinned_used = 0
        self._pinned_address: int = self._pinned.ctypes.data
        self._held: list[Memory | Array | GpuTensor] = []  # all that queued work may touch
        self._held_bytes = 0
        self._max_bytes = min(device.max_bytes or device.total_bytes, device.total_bytes)
        self._new_tables: list[tuple[Any, GpuTensor]] = []
        self._busy = False

    def begin(self, *, on_callers_stream: bool) -> None:
        """Start a call, which queues its work either after the caller's own or on a private stream."""
        self._stream = self._device.callers_stream() if on_callers_stream else self._own_stream

    def end(self) -> None:
        """Give back the call's memory. It goes at once, even if a traceback still holds its tensors."""
        try:
            if self._busy:  # the call failed part of the way
                self._wait()
        finally:
            self._held.clear()
            self._held_bytes = 0
            self._new_tables.clear()

    def scratch(self, size: int) -> int:
        """Return the address of new bytes on the GPU, which may hold anything."""
        self._held_bytes += round_up(size, _POOL_UNIT)
        if self._held_bytes > self._max_bytes:
            limit = f"its {self._max_bytes:,}"
            if self._max_bytes == self._device.max_bytes:
                limit = f"the limit of {self._max_bytes:,} (max_device_bytes)"
            raise GpuLimitError(
                f"The call needs at least {self._held_bytes:,} bytes on the GPU, which is more than "
                f"{limit}. Send less at a time."
            )
        memory = self._device.allocate(size)
        self._held.append(memory)
        return memory.ptr

    def scratch_many(self, sizes: tuple[int, ...]) -> list[int]:
        """Return the addresses of several buffers. They share one block, since each takes the pool microseconds."""
        if self._device.keeps_buffers_apart:
            return list(map(self.scratch, sizes))
        *offsets, total = _lay_out(sizes)
        start = self.scratch(total)
        return [start + offset for offset in offsets]

    def allocate(self, shape: Sequence[int], dtype: DTypeLike) -> GpuTensor:
        """Return a new buffer on the GPU, in C order, which may hold anything."""
        dtype = np.dtype(dtype)
        return GpuTensor(self.scratch(math.prod(shape) * dtype.itemsize), tuple(shape), dtype, ())

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> GpuTensor:
        """Return a new buffer of zeros on the GPU, in C order."""
        buffer = self.allocate(shape, dtype)
        self.fill_with_zeros(buffer.address, buffer.nbytes)
        return buffer

    def fill_with_zeros(self, address: int, size: int) -> None:
        """Queue the zeroing of `size` bytes on the GPU."""
        if size:
            self._busy = True
            self._device.zero(self._stream, address, size)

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
        """Return where each tensor lies in C order, for a struct's pointers. One on the host is uploaded first."""
        addresses: dict[str, int | None] = {}
        for name, tensor in tensors.items():
            if isinstance(tensor, np.ndarray):
                addresses[name] = self.upload(np.ascontiguousarray(tensor)).address
            else:
                addresses[name] = None if tensor is None else tensor.address
        return addresses

    def upload_table(self, owner: Any, values: Array) -> GpuTensor:
        """Return a constant table, which stays on the GPU for as long as `owner` lives. It has one of each dtype."""
        table = self._tables.get(owner, {}).get(values.dtype)
        if table is None:
            first = len(self._held)
            table = self.upload(values)
            table.owner = self._held[first]
            self._new_tables.append((owner, table))
        self._held.append(table)  # another thread may drop the tables, to make room
        return table

    def launch(self, kernel: Kernel, blocks: int, *arguments: Argument) -> None:
        """Queue a kernel, unless it has no blocks."""
        if blocks:
            self._busy = True
            self._device.launch(self._stream, kernel, blocks, arguments)

    def download(self, *buffers: GpuTensor) -> list[Array]:
        """Copy buffers from `allocate` to the host, with one wait for all of them and the work before."""
        self._pinned_used = 0  # The stream will have finished with the uploads when it gets here.
        self._busy = True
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

    def download_bytes(self, address: int, size: int) -> Array:
        """Copy bytes to the host, and wait for them. They may lie in pinned memory, so read them before going on."""
        self._pinned_used = 0
        self._busy = True
        data, host_address = self._take_pinned(size) or self._hold(np.empty(size, np.uint8))
        self._device.download(self._stream, address, host_address, size)
        self._wait()
        return data

    def _take_pinned(self, size: int) -> tuple[Array, int] | None:
        """Return some pinned bytes and their address, or None if there is no room."""
        start = self._pinned_used
        if start + size > len(self._pinned):
            return None
        self._pinned_used += round_up(size, _ALIGNMENT)
        return self._pinned[start : start + size], self._pinned_address + start

    def _hold(self, data: Array) -> tuple[Array, int]:
        self._held.append(data)
        return data, data.ctypes.data

    def _wait(self) -> None:
        self._busy = False
        self._pinned_used = 0
        self._stream.synchronize()
        while self._new_tables:  # only now may other streams read them
            owner, table = self._new_tables.pop()
            self._tables.setdefault(owner, {}).setdefault(table.dtype, table)


def round_up(size: int, unit: int) -> int:
    """Return the least multiple of `unit` that is at or above `size`."""
    return size + -size % unit


@lru_cache(maxsize=64)
def _lay_out(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """Return where each buffer starts in a shared block, and then the block's size."""
    return tuple(accumulate((round_up(size, _ALIGNMENT) for size in sizes), initial=0))
