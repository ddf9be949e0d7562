"""What every route that computes shares: the back end, the detectors, the limits, the metrics and the threads."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from boxwright.backends.backend import Backend
from boxwright.base.fields import read
from boxwright.errors import OverloadedError
from boxwright.operators.call import Call
from boxwright.operators.detect import Detect
from boxwright.operators.selecting import DetectionsResponse
from boxwright_service import transfer
from boxwright_service.admission import Admission, Ticket
from boxwright_service.bodies import Body
from boxwright_service.catalogue import Catalogue
from boxwright_service.compression import decompress
from boxwright_service.limits import Limits
from boxwright_service.metrics import Metrics
from boxwright_service.threads import Threads
from boxwright_service.tracing import Trace, trace_of

_SMALL_BODY = 2**17


class ParsedRequest(NamedTuple):
    """A request that has been parsed: what to compute, and how to write the answer."""

    call: Call[Any]
    write: Callable[[Any], Response]
    """Takes the call's response."""


Parse = Callable[[Body], ParsedRequest]


class Engine:
    def __init__(self, backend: Backend, detectors: Catalogue, limits: Limits) -> None:
        self.backend, self.detectors, self.limits = backend, detectors, limits
        self.metrics = Metrics({**detectors.own, **detectors.presets})
        self.stopping = False
        self._admission = Admission(limits, self.metrics.traffic)
        self._threads = Threads(self.metrics.traffic.queue_depth)
        self._prober = ThreadPoolExecutor(1, "boxwright-probe")  # so that a probe never queues behind requests

    async def handle(self, request: Request, send: Send, parse: Parse) -> None:
        """Admit the request, receive its body, check what it asks, compute and answer."""
        self.limits.check_body(claimed := int(request.headers.get("content-length", 0)))
        with Ticket(self._admission, claimed) as ticket:
            await transfer.deliver(await self._answer(request, claimed, ticket, parse), send, ticket, self.limits)

    async def _answer(self, request: Request, claimed: int, ticket: Ticket, parse: Parse) -> Response:
        """The work is done in a thread, unless it is known to be quick: the trip would then take as long."""
        body, trace = await transfer.receive(request, claimed, ticket, self.limits), trace_of(request.scope)
        trace.end("receive")
        encoding, parsed = request.headers.get("content-encoding", ""), None
        if not (encoding or len(body) > _SMALL_BODY or self.backend.gpu):
            parsed = parse(body)
            if parsed.call.is_quick:
                return self._compute_and_write(parsed, trace)
            trace.end("parse")
        async with self._threads.turn(request.receive) as pool:
            trace.end("queue")
            return await asyncio.get_running_loop().run_in_executor(
                pool,
                copy_context().run,
                lambda: self._compute_and_write(parsed or parse(decompress(body, encoding, self.limits)), trace),
            )

    def read(self, kind: type[Call[Any]], message: dict[str, Any]) -> Call[Any]:
        self.limits.check_message(message)
        if issubclass(kind, Detect) and isinstance(name := message.get("detector"), str):
            message["detector"] = self.detectors.spec(name, message.pop("detector_sha256", None))
        return read(kind, message)

    def _compute_and_write(self, parsed: ParsedRequest, trace: Trace) -> Response:
        self.limits.check_call(parsed.call, budget := self.limits.make_budget())
        trace.end("parse")
        found = self.backend.run(parsed.call, budget)
        if isinstance(parsed.call, Detect) and isinstance(found, DetectionsResponse):
            self.metrics.quality.record(parsed.call.detector, found.results)
        trace.end("compute")
        response = parsed.write(found)
        trace.end("write")
        return response

    async def check_ready(self) -> None:
        """Raise if the server is stopping, or its GPU no longer answers. One that is only busy is still ready."""
        if self.stopping:
            raise OverloadedError("The server is stopping.")
        if self.backend.gpu:
            await asyncio.get_running_loop().run_in_executor(self._prober, self.backend.gpu.check)


@dataclass(frozen=True)
class Endpoint:
    """A route that computes, as an ASGI app."""

    handle: Callable[[Request, Send], Awaitable[None]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.handle(Request(scope, receive), send)
