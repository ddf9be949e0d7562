"""Give each request an id, time its stages, answer its errors, and then count and log it."""

import asyncio
import logging
import os
import re
import time
import traceback
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from boxwright.core.errors import BackendError
from boxwright.postprocess.calls import DetectionsResponse
from boxwright.protocol.headers import CALL_ID, REQUEST_ID
from boxwright.specs.spec import Spec
from boxwright_service import errors
from boxwright_service.bodies import Headers
from boxwright_service.metrics import Metrics
from boxwright_service.metrics.traffic import CALLER_GONE
from boxwright_service.paths import HEALTH, own_path, route_name

_SOUND_ID = re.compile(rb"[\w.:/+=-]{1,128}")
_REQUEST_ID, _CALL_ID = REQUEST_ID.lower().encode(), CALL_ID.lower().encode()
_MAX_PATH = 200

_log, _access = logging.getLogger("boxwright"), logging.getLogger("boxwright.access")


class Trace:
    """What is known of one request, from its headers on."""

    def __init__(self, scope: Scope) -> None:
        self.path, self._method, self._client = own_path(scope), scope["method"], scope.get("client")
        self.request_headers: Headers = dict(reversed(list(scope["headers"])))  # the first of repeated ones counts
        given = self.request_headers.get(_REQUEST_ID, b"")
        self.id = given.decode() if _SOUND_ID.fullmatch(given) else os.urandom(8).hex()
        self.status: int | None = None
        self.code: str | None = None
        self.stages: dict[str, float] = {}
        self.total = 0.0
        self.detector: Spec | None = None
        self.found: DetectionsResponse | None = None
        """What that detector found, once the caller has it."""
        self._start = self._mark = time.perf_counter()

    def end(self, stage: str) -> None:
        """End a stage, and give it the time since the last one ended."""
        now = time.perf_counter()
        self.stages[stage], self._mark = self.stages.get(stage, 0) + now - self._mark, now

    def finish(self) -> None:
        self.total = time.perf_counter() - self._start

    def write_headers(self) -> list[tuple[bytes, bytes]]:
        """Return the headers that every answer has."""
        timing = "".join([f"{name};dur={1000 * seconds:.2f}, " for name, seconds in self.stages.items()])
        timing += f"total;dur={1000 * (time.perf_counter() - self._start):.2f}"
        headers = [(_REQUEST_ID, self.id.encode()), (b"server-timing", timing.encode())]
        if (call_id := self.request_headers.get(_CALL_ID)) and _SOUND_ID.fullmatch(call_id):
            headers.append((_CALL_ID, call_id))
        return headers

    def describe(self) -> dict[str, Any]:
        """Return the fields of a finished request's line in the log."""
        return {
            "request_id": self.id,
            "client": self._client[0] if self._client else None,
            "method": self._method,
            "path": self.path[:_MAX_PATH],
            "status": self.status or CALLER_GONE,
            "code": self.code,
            "ms": {name: round(1000 * value, 2) for name, value in (*self.stages.items(), ("total", self.total))},
        }


def trace_of(scope: Scope) -> Trace:
    trace: Trace = scope["boxwright.trace"]
    return trace


def _clear_frames(error: BaseException | None) -> None:
    """An error's frames, and those of the errors behind it, hold the body in cycles that would await the collector."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


class Tracing:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        self._finished: list[Trace] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        trace = scope["boxwright.trace"] = Trace(scope)

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                trace.status, message["headers"] = message["status"], [*message["headers"], *trace.write_headers()]
            await send(message)

        try:
            await self._app(scope, receive, noting)
        except ClientDisconnect:
            trace.status = CALLER_GONE
        except Exception as error:
            refusal = errors.refusal(error, scope)
            if refusal.status == 500 or isinstance(error, BackendError):
                _log.error("%s", error, exc_info=refusal.status == 500, extra={"fields": {"request_id": trace.id}})
            _clear_frames(error)
            if trace.status is None:
                trace.code = refusal.error.code
                await refusal.response()(scope, receive, noting)
        finally:
            if trace.status != 200 or trace.path not in HEALTH:
                trace.finish()
                if not self._finished:
                    asyncio.get_running_loop().call_soon(self._record)
                self._finished.append(trace)

    def _record(self) -> None:
        """Count and log the requests that ended in this turn of the event loop.

        Their callers have their answers already. Doing one job for several requests at a time is also much quicker
        than doing every job for each, since the code stays in the processor's cache.
        """
        traces, self._finished = self._finished, []
        for trace in traces:
            self._metrics.traffic.record(route_name(trace.path), trace.status or CALLER_GONE, trace.stages, trace.total)
        for trace in traces:
            if trace.code:
                self._metrics.traffic.record_refusal(trace.code)
            if trace.detector and trace.found:
                self._metrics.quality.record(trace.detector, trace.found)
            elif trace.detector and trace.code == "spec_mismatch":
                self._metrics.quality.record_mismatch(trace.detector)
            trace.detector = None
            trace.found = None
        for trace in traces if _access.isEnabledFor(logging.INFO) else ():
            # `info` would first search the stack for a file and a line, which no reader needs.
            fields = {"fields": trace.describe()}
            _access.handle(_access.makeRecord(_access.name, logging.INFO, "", 0, "request", (), None, extra=fields))
