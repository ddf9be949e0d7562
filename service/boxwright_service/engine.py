"""What every route that computes shares: the back end, the detectors, the limits, the metrics and the threads."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, NamedTuple

from starlette.types import Receive, Scope, Send

from boxwright.core.budget import Budget
from boxwright.core.errors import OverloadedError
from boxwright.operations import compute, parse_call
from boxwright.postprocess.backend import Backend
from boxwright.postprocess.calls import Call, Detect, DetectionsResponse
from boxwright.specs.spec import Spec
from boxwright_service import transfer
from boxwright_service.admission import Admission
from boxwright_service.bodies import Body, Room, read_header
from boxwright_service.catalogue import Catalogue
from boxwright_service.compression import decompress
from boxwright_service.costs import is_quick
from boxwright_service.limits import Limits
from boxwright_service.metrics import Metrics
from boxwright_service.reloading import Loaded
from boxwright_service.threads import Threads
from boxwright_service.tracing import Trace, trace_of
from boxwright_service.transfer import Answer

_SMALL_BODY = 2**17


class ParsedRequest(NamedTuple):
    """A request that has been parsed: what to compute, and how to write the answer."""

    call: Call[Any]
    write: Callable[[Any, Room], Answer]
    """Takes the call's response."""


Parse = Callable[[Body, Budget], ParsedRequest]


class _Outcome(NamedTuple):
    answer: Answer
    found: DetectionsResponse | None
    """The response, if the call has a detector."""


class Engine:
    def __init__(self, backend: Backend, detectors: Catalogue, limits: Limits) -> None:
        self.backend, self.detectors, self.limits = backend, detectors, limits
        self.metrics = Metrics({**detectors.own, **detectors.presets})
        self.stopping = False
        self._admission = Admission(limits, self.metrics.traffic)
        self._threads = Threads(self.metrics.traffic.queue_depth)
        self._prober = ThreadPoolExecutor(1, "boxwright-probe")  # so that a probe never queues behind requests

    def update(self, loaded: Loaded) -> None:
        """Serve these detectors from now on. Any thread may call this, and calls in flight keep the spec they have."""
        if loaded.detectors is not self.detectors.own:
            catalogue = Catalogue(loaded.detectors)
            self.metrics.quality.add_detectors({**catalogue.own, **catalogue.presets})
            self.detectors = catalogue
        self.metrics.reloads = loaded.reloads

    async def handle(self, trace: Trace, receive: Receive, send: Send, kind: type[Call[Any]], parse: Parse) -> None:
        """Admit a request for that kind of call, receive its body, check what it asks, compute and answer."""
        announced_bytes = int(trace.request_headers.get(b"content-length", 0))
        self.limits.check_body(announced_bytes)
        with self._admission.admit(announced_bytes) as ticket:
            body = await transfer.receive_body(receive, announced_bytes, ticket, self.limits)
            trace.end("receive")
            answer, found = await self._answer(trace, receive, body, kind, parse)
            del body  # the ticket is about to count the answer in its place
            await transfer.deliver(answer, send, ticket)
            trace.found = found  # only now, since a caller that is refused sends the same images again

    async def _answer(
        self, trace: Trace, receive: Receive, body: Body, kind: type[Call[Any]], parse: Parse
    ) -> _Outcome:
        """The work is done in a thread, unless it is known to be quick: the trip would then take as long."""
        encoding, parsed = read_header(trace.request_headers, b"content-encoding"), None
        budget = self.limits.make_budget(len(body))
        if kind is Detect and not (encoding or len(body) > _SMALL_BODY or self.backend.gpu):
            parsed = parse(body, budget)
            if is_quick(parsed.call):
                return self._compute_and_write(parsed, len(body), budget, trace)
            trace.end("parse")

        def work() -> _Outcome:
            budget.start_clock()
            request = parsed or parse(decompress(body, encoding, self.limits, budget), budget)
            return self._compute_and_write(request, len(body), budget, trace)

        async with self._threads.turn(receive) as pool:
            trace.end("queue")
            return await asyncio.get_running_loop().run_in_executor(pool, copy_context().run, work)

    def read(self, kind: type[Call[Any]], message: dict[str, Any], trace: Trace) -> Call[Any]:
        self.limits.check_message(message)
        if issubclass(kind, Detect):
            detector = message.get("detector")
            if isinstance(detector, str):
                detector = self.detectors.spec(detector, message.pop("detector_sha256", None))
                message["detector"] = detector
            if isinstance(detector, Spec):
                trace.detector = detector  # reading may refuse the call, and that counts against its detector
        return parse_call(kind, message)

    def _compute_and_write(self, parsed: ParsedRequest, body_bytes: int, budget: Budget, trace: Trace) -> _Outcome:
        call, limits = parsed.call, self.limits
        if isinstance(call, Detect):
            trace.detector = call.spec
        room = Room(limits.check_call(call, budget), body_bytes + limits.max_answer_bytes, limits, budget)
        trace.end("parse")
        found: Any = compute(call, self.backend, budget)
        trace.end("compute")
        answer = parsed.write(found, room)
        trace.end("write")
        return _Outcome(answer, found if isinstance(call, Detect) else None)

    async def check_ready(self) -> None:
        """Raise if the server is stopping, or its GPU no longer answers. One that is only busy is still ready."""
        if self.stopping:
            raise OverloadedError("The server is stopping.")
        if self.backend.gpu:
            await asyncio.get_running_loop().run_in_executor(self._prober, self.backend.gpu.check)


@dataclass(frozen=True)
class Endpoint:
    """A route that computes, as an ASGI app."""

    handle: Callable[[Scope, Trace, Receive, Send], Awaitable[None]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.handle(scope, trace_of(scope), receive, send)
