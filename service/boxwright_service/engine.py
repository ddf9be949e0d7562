"""What every route that computes shares: the back end, the detectors, the limits, the metrics and the threads."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from starlette.requests import Request

from boxwright.backend import Backend
from boxwright.calls import Call, Detect
from boxwright.calls.selecting import DetectionsResponse
from boxwright.fields import read
from boxwright_service import bodies
from boxwright_service.catalogue import Catalogue
from boxwright_service.compression import decompressed
from boxwright_service.limits import Limits
from boxwright_service.metrics import Metrics

T = TypeVar("T")

_SMALL_BODY = 2**17


class Job(NamedTuple, Generic[T]):
    call: Call[Any]
    write: Callable[[Any], T]
    """Takes the call's response."""


class Engine:
    def __init__(self, backend: Backend, detectors: Catalogue, limits: Limits) -> None:
        self.backend, self.detectors, self.limits = backend, detectors, limits
        self.metrics = Metrics({**detectors.own, **detectors.presets})
        self._threads = ThreadPoolExecutor(max(2, os.cpu_count() or 1), "boxwright")
        self._prober = ThreadPoolExecutor(1, "boxwright-probe")  # so that a probe never queues behind requests

    async def handle(self, request: Request, parse: Callable[[bodies.Body], Job[T]]) -> T:
        """Receive the body, check what it asks, compute and write.

        That happens in a thread, unless it is known to be brief: the trip would then take as long as the work.
        """
        body, encoding = await bodies.receive(request, self.limits), request.headers.get("content-encoding", "")
        in_a_thread = partial(asyncio.get_running_loop().run_in_executor, self._threads)
        if encoding or len(body) > _SMALL_BODY or self.backend.gpu:
            return await in_a_thread(lambda: self._do(parse(decompressed(body, encoding, self.limits))))
        job = parse(body)
        return self._do(job) if job.call.is_brief else await in_a_thread(self._do, job)

    def read(self, kind: type[Call[Any]], message: dict[str, Any]) -> Call[Any]:
        if issubclass(kind, Detect) and isinstance(name := message.get("detector"), str):
            message["detector"] = self.detectors.spec(name, message.pop("detector_sha256", None))
        return read(kind, message)

    def _do(self, job: Job[T]) -> T:
        self.limits.check_call(job.call)
        response = self.backend.run(job.call)
        if isinstance(job.call, Detect) and isinstance(response, DetectionsResponse):
            self.metrics.record(job.call.detector, response.results)
        return job.write(response)

    async def check_ready(self) -> None:
        """Raise `BackendError` if the GPU no longer answers."""
        if self.backend.gpu:
            await asyncio.get_running_loop().run_in_executor(self._prober, self.backend.gpu.check)
