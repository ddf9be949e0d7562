"""Share one device between threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from boxwright.calls import Call, Response
from boxwright.cuda.device import Device
from boxwright.cuda.lane import Lane, Tables
from boxwright.errors import BadArgumentError, GpuMemoryError
from boxwright.gpu_tensors import gpu_of

Launcher = Callable[[Lane, Any], Response[Any]]


class Gpu:
    """A thread has a lane to itself while it computes. Lanes outlive threads, which a server retires when idle."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._idle: list[Lane] = []
        self._tables: Tables = WeakKeyDictionary()

    def run(self, launcher: Launcher, call: Call[Any]) -> Response[Any]:
        with self._lane(on_callers_stream=call.on_gpu) as lane:
            return launcher(lane, call)

    def check(self) -> None:
        """Raise `BackendError` unless the GPU answers. One that is merely full is still there."""
        with suppress(GpuMemoryError), self._lane(on_callers_stream=False) as lane:
            lane.download(lane.zeros([1], np.uint8))

    def borrow(self, value: Any, field: str) -> Any:
        """Turn a framework's GPU tensor into a `GpuTensor`, and leave any other value as it is."""
        if (ordinal := gpu_of(value)) is None:
            return value
        if ordinal != self.device.ordinal:
            raise BadArgumentError(
                f"{field} is on GPU {ordinal}, but this call runs on GPU {self.device.ordinal}.", field
            )
        try:
            with self.device.current():
                tensor = self.device.borrow(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:  # it needs a gradient, say
            raise BadArgumentError(f"{field} cannot be shared through DLPack: {error}", field) from error
        return tensor if tensor.size else np.empty(tensor.shape, tensor.dtype)

    @contextmanager
    def _lane(self, *, on_callers_stream: bool) -> Iterator[Lane]:
        with self.device.current():
            try:
                lane = self._idle.pop()
            except IndexError:
                lane = Lane(self.device, self._tables)
            try:
                lane.begin(on_callers_stream=on_callers_stream)
                yield lane
            finally:
                lane.end()  # a lane whose stream fails here is not used again
                self._idle.append(lane)
