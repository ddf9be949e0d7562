"""What every route that computes shares: the back end, the detectors, the limits and the threads."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from starlette.requests import Request

from boxwright.backend import Backend
from boxwright.calls import Call, Detect, Response
from boxwright.fields import read
from boxwright_service import bodies
from boxwright_service.catalogue import Catalogue
from boxwright_service.compression import decompressed
from boxwright_service.limits import Limits

T = TypeVar("T")


class Engine:
    def __init__(self, backend: Backend, detectors: Catalogue, limits: Limits) -> None:
        self.backend, self.detectors, self.limits = backend, detectors, limits
        self._threads = ThreadPoolExecutor(max(2, os.cpu_count() or 1), "boxwright")
        self._prober = ThreadPoolExecutor(1, "boxwright-probe")  # so that a probe never queues behind requests

    async def handle(self, request: Request, answer: Callable[[bytes], T]) -> T:
        """Receive the body, and then call `answer` with it, off the event loop."""
        body, encoding = await bodies.receive(request, self.limits), request.headers.get("content-encoding", "")
        return await asyncio.get_running_loop().run_in_executor(
            self._threads, lambda: answer(decompressed(body, encoding, self.limits))
        )

    def compute(self, kind: type[Call[T]], message: dict[str, Any]) -> Response[T]:
        if issubclass(kind, Detect) and isinstance(name := message.get("detector"), str):
            message["detector"] = self.detectors.spec(name, message.pop("detector_sha256", None))
        call = read(kind, message)
        self.limits.check_call(call)
        return self.backend.run(call)

    async def check_ready(self) -> None:
        """Raise `BackendError` if the GPU no longer answers."""
        if self.backend.gpu:
            await asyncio.get_running_loop().run_in_executor(self._prober, self.backend.gpu.check)
