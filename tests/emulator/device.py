"""The `Device` interface without a GPU. It takes every liberty that CUDA may.

Queued work waits until its own stream is synchronized. New memory holds garbage. Work that touches memory
which has been freed, or was never the device's, fails.
"""

import copy
import ctypes
import threading
import weakref
from collections import Counter
from contextlib import nullcontext

import numpy as np

from boxwright import BackendError
from boxwright.core.tensors import GpuTensor
from boxwright.devices.cupy_device import out_of_memory
from boxwright.devices.kernels import compile_options, source
from tests.emulator.modules import LaunchError, Module


def byte_bounds(array):
    """The address of an array's lowest byte, and of the one after its highest."""
    reaches = [step * (length - 1) for step, length in zip(array.strides, array.shape, strict=True)]
    low, high = (array.ctypes.data + sum(side(reach, 0) for reach in reaches) for side in (min, max))
    return low, high + array.itemsize


class Memory:
    def __init__(self, size):
        self.bytes = np.full(size, 0xCD, np.uint8)
        self.ptr = self.bytes.ctypes.data


class RawStream:
    def __init__(self, device):
        self._device = device
        self._queue = []

    def queue(self, work, *addresses):
        """`work` will touch the blocks at those addresses."""
        self._device.refuse_if_lost()
        self._queue.append((work, [weakref.ref(self._device.block_at(address)) for address in addresses if address]))

    def synchronize(self):
        queue = self._queue
        self._queue = []
        self._device.refuse_if_lost()
        self._device.traffic["waits"] += 1
        for work, blocks in queue:
            if any(block() is None for block in blocks):
                raise LaunchError("memory was freed while work on it was queued")
            work()


class Tensor:
    """A framework's tensor: a copy of `array`, with its strides, that is filled by work on the caller's stream."""

    def __init__(self, device, array):
        array = np.asarray(array)
        low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        self._device = device
        self._memory = device.allocate(high - low)
        data = ctypes.string_at(low, high - low)
        self.array = np.ndarray(array.shape, array.dtype, self._memory.bytes, array.ctypes.data - low, array.strides)
        device.callers_stream().queue(lambda memory=self._memory: ctypes.memmove(memory.ptr, data, len(data)))

    def __dlpack_device__(self):
        return 2, self._device.ordinal

    def __getitem__(self, position):
        self._device.callers_stream().synchronize()
        return self.array[position]

    def reshape(self, shape):
        view = copy.copy(self)
        view.array = self.array.reshape(shape)
        return view

    def get(self, order):
        return self[...].copy(order)


class EmulatedDevice:
    name = "emulator"
    total_bytes = 2**33

    def __init__(self, ordinal=None, max_bytes=None, *, reverse=False, sanitize=False, sources=source):
        """`reverse` runs blocks and threads last first. `sanitize` needs AddressSanitizer to be preloaded."""
        self.ordinal = ordinal or 0
        self.max_bytes = max_bytes
        self._reverse = reverse
        self._sanitize = sanitize
        self._sources = sources
        self._blocks = weakref.WeakSet()
        self._lock = threading.RLock()
        self._callers = threading.local()
        self.keeps_buffers_apart = sanitize
        self.lost = False
        self.traffic = Counter()

    def put(self, array):
        return Tensor(self, array)

    @property
    def used_bytes(self):
        with self._lock:
            return sum(len(block.bytes) for block in self._blocks)

    def block_at(self, address):
        with self._lock:
            for block in self._blocks:
                if block.ptr <= address < block.ptr + max(len(block.bytes), 1):
                    return block
        raise LaunchError(f"{address:#x} is not in the device's memory")

    def refuse_if_lost(self):
        if self.lost:
            raise BackendError("CUDA failed on the emulator (it is lost).")

    def current(self):
        return nullcontext()

    def new_stream(self):
        self.traffic["streams"] += 1
        return RawStream(self)

    def callers_stream(self):
        return vars(self._callers).setdefault("stream", RawStream(self))

    def borrow(self, tensor):
        return GpuTensor(tensor.array.ctypes.data, tensor.array.shape, tensor.array.dtype, tensor.array.strides, tensor)

    def allocate(self, size):
        with self._lock:
            if self.max_bytes and self.used_bytes + size > self.max_bytes:
                raise out_of_memory(f"{size:,} more bytes would pass the limit of {self.max_bytes:,}")
            block = Memory(size)
            self._blocks.add(block)
        self.traffic["allocated"] += size
        return block

    def empty_pool(self):
        self.traffic["emptied pools"] += 1

    def allocate_pinned(self, size):
        self.traffic["pinned"] += size
        return np.empty(size, np.uint8)

    def zero(self, stream, address, size):
        self.traffic["fills"] += 1
        stream.queue(lambda: ctypes.memset(address, 0, size), address, address + size - 1)

    def upload(self, stream, address, host_address, size):
        self.traffic["uploaded"] += size
        stream.queue(lambda: ctypes.memmove(address, host_address, size), address, address + size - 1)

    def download(self, stream, address, host_address, size):
        self.traffic["downloaded"] += size
        stream.queue(lambda: ctypes.memmove(host_address, address, size), address, address + size - 1)

    def launch(self, stream, kernel, blocks, arguments):
        self.traffic["launches"] += 1
        module = Module(self._sources(kernel.file), compile_options(kernel.real), self._sanitize)
        taken = module.take(kernel.name, arguments)
        stream.queue(
            lambda: module.run(kernel.name, blocks, kernel.threads, self._reverse, taken), *_addresses(arguments)
        )


def _addresses(values):
    for value in values:
        if isinstance(value, GpuTensor):
            yield value.address
        elif isinstance(value, ctypes.Array):
            yield from _addresses(value)
        elif isinstance(value, ctypes.Structure):
            yield from (getattr(value, name) for name, kind in value._fields_ if kind is ctypes.c_void_p)
            yield from _addresses(getattr(value, name) for name, _ in value._fields_)
