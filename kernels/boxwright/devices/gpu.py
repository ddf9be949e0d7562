"""Share one device between threads."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from boxwright.core.errors import BadArgumentError, GpuLimitError, GpuMemoryError
from boxwright.core.tensors import Quantized, gpu_of, is_bfloat16, widen_bfloat16
from boxwright.devices.cupy_device import Device
from boxwright.devices.stream import Stream, Tables

T = TypeVar("T")


class Gpu:
    """A device that threads share. Each has a stream to itself while it computes.

    Streams outlive threads, which a server retires when they are idle.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self._idle: list[Stream] = []
        self._tables: Tables = WeakKeyDictionary()

    def check(self) -> None:
        """Raise `BackendError` unless the GPU answers. One that is merely full is still there."""
        with suppress(GpuMemoryError):
            self.run(lambda stream: stream.download(stream.zeros([1], np.uint8)), on_callers_stream=False)

    def borrow(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Turn a framework's GPU tensors, alone or in lists, into `GpuTensor`s. Other values stay as they are."""
        borrowed = {}
        with self.device.current():
            for name, value in arguments.items():
                if isinstance(value, (list, tuple)):
                    borrowed[name] = [self._borrow(item, name, index) for index, item in enumerate(value)]
                else:
                    borrowed[name] = self._borrow(value, name, None)
        return borrowed

    def _borrow(self, value: Any, name: str, index: int | None) -> Any:
        if isinstance(value, Quantized):
            return Quantized(self._borrow(value.array, name, index), value.scale, value.zero_point)
        ordinal = gpu_of(value)
        if ordinal is None:
            return value
        if ordinal != self.device.ordinal:
            raise _bad_tensor_error(
                name, index, f"is on GPU {ordinal}, but this call runs on GPU {self.device.ordinal}."
            )
        try:
            tensor = self.device.borrow(widen_bfloat16(value) if is_bfloat16(value) else value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:  # It may need a gradient, for example.
            raise _bad_tensor_error(name, index, f"cannot be shared through DLPack: {error}") from error
        return np.empty(tensor.shape, tensor.dtype) if 0 in tensor.shape else tensor

    def run(self, work: Callable[..., T], *arguments: Any, on_callers_stream: bool) -> T:
        """Call `work(stream, *arguments)`.

        If memory runs out, give back all that is only kept for reuse, and try once more.

        The pool cuts a small buffer out of a large free block, and cannot then free that block to make a larger one.
        So a call that fits could otherwise fail for ever, only because of the calls before it.
        """
        try:
            return self._try_with_stream(work, arguments, on_callers_stream)
        except GpuLimitError:
            raise
        except GpuMemoryError:
            self._tables.clear()
        with self.device.current():  # By now the error has gone too, and with it the tensors in its traceback.
            self.device.empty_pool()
        return self._try_with_stream(work, arguments, on_callers_stream)

    def _try_with_stream(self, work: Callable[..., T], arguments: tuple[Any, ...], on_callers_stream: bool) -> T:
        with self.device.current():
            try:
                stream = self._idle.pop()
            except IndexError:
                stream = Stream(self.device, self._tables)
            try:
                stream.begin(on_callers_stream=on_callers_stream)
                return work(stream, *arguments)
            finally:
                stream.end()  # If this fails, the stream is not used again.
                self._idle.append(stream)


def _bad_tensor_error(name: str, index: int | None, reason: str) -> BadArgumentError:
    field = name if index is None else f"{name}[{index}]"
    return BadArgumentError(f"{field} {reason}", field)
