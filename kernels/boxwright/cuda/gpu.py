"""Share one device between threads."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from boxwright.calls import Call, Response
from boxwright.cuda.device import Device
from boxwright.cuda.lane import Lane, Tables
from boxwright.errors import BadArgumentError, GpuMemoryError
from boxwright.gpu_tensors import gpu_of
from boxwright.quantized import Quantized

Launcher = Callable[[Lane, Any], Response[Any]]
T = TypeVar("T")


class Gpu:
    """A thread has a lane to itself while it computes. Lanes outlive threads, which a server retires when idle."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._idle: list[Lane] = []
        self._tables: Tables = WeakKeyDictionary()

    def run(self, launcher: Launcher, call: Call[Any]) -> Response[Any]:
        return self._in_a_lane(lambda lane: launcher(lane, call), on_callers_stream=call.on_gpu)

    def check(self) -> None:
        """Raise `BackendError` unless the GPU answers. One that is merely full is still there."""
        with suppress(GpuMemoryError):
            self._in_a_lane(lambda lane: lane.download(lane.zeros([1], np.uint8)), on_callers_stream=False)

    def borrow(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Turn a framework's GPU tensors, alone or in lists, into `GpuTensor`s. Other values stay as they are."""
        with self.device.current():
            return {
                name: [self._borrow(item, f"{name}[{at}]") for at, item in enumerate(value)]
                if isinstance(value, (list, tuple))
                else self._borrow(value, name)
                for name, value in arguments.items()
            }

    def _borrow(self, value: Any, field: str) -> Any:
        if isinstance(value, Quantized):
            return replace(value, array=self._borrow(value.array, field))
        if (ordinal := gpu_of(value)) is None:
            return value
        if ordinal != self.device.ordinal:
            raise BadArgumentError(
                f"{field} is on GPU {ordinal}, but this call runs on GPU {self.device.ordinal}.", field
            )
        try:
            tensor = self.device.borrow(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:  # it needs a gradient, say
            raise BadArgumentError(f"{field} cannot be shared through DLPack: {error}", field) from error
        return tensor if tensor.size else np.empty(tensor.shape, tensor.dtype)

    def _in_a_lane(self, work: Callable[[Lane], T], *, on_callers_stream: bool) -> T:
        with self.device.current():
            try:
                lane = self._idle.pop()
            except IndexError:
                lane = Lane(self.device, self._tables)
            try:
                lane.begin(on_callers_stream=on_callers_stream)
                return work(lane)
            finally:
                lane.end()  # a lane whose stream fails here is not used again
                self._idle.append(lane)
