"""The routes under /v1, and the health checks. They are thin: the library checks and computes."""

from collections.abc import Awaitable
from dataclasses import asdict
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Response
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from boxwright import __version__
from boxwright.core.budget import Budget
from boxwright.core.validation import parser_for
from boxwright.devices.native_core import WHY_NO_CORE
from boxwright.operations import OPERATIONS
from boxwright.postprocess.calls import Call, Detect
from boxwright_service import bodies, metrics
from boxwright_service.engine import Endpoint, Engine, ParsedRequest
from boxwright_service.limits import MAX_JSON_DEPTH, MAX_LOOSE_BYTES, MAX_LOOSE_VALUES
from boxwright_service.tracing import Trace, trace_of
from boxwright_service.transfer import Answer

_read_flag = parser_for(Literal["true", "false"])


def operator_routes(engine: Engine) -> list[Route]:
    """These are Starlette's, since FastAPI's would add a tenth to a call. `openapi` describes them."""

    def operate(kind: type[Call[Any]], _: Scope, trace: Trace, receive: Receive, send: Send) -> Awaitable[None]:
        given, wanted = bodies.formats_of(trace.request_headers)

        def write(found: object, room: bodies.Room) -> Answer:
            return Answer(wanted.dump(found, room), {"Content-Type": wanted.media_type})

        def parse(body: bodies.Body, budget: Budget) -> ParsedRequest:
            def read() -> Call[Any]:
                return engine.read(kind, given.message(body, engine.limits, budget), trace)

            may_repeat = kind is Detect and given is bodies.FRAME
            call = engine.detectors.repeats.read(body, read) if may_repeat else read()
            return ParsedRequest(call, write)

        return engine.handle(trace, receive, send, kind, parse)

    return [Route(f"/v1/{kind.name}", Endpoint(partial(operate, kind)), methods=["POST"]) for kind in OPERATIONS]


class Shortcut:
    """Takes a POST straight to its operator. The layers that it skips have nothing to do for one, but take time."""

    def __init__(self, app: ASGIApp, routes: list[Route]) -> None:
        self._app, self._operators = app, {route.path: route.app for route in routes}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        operator = self._operators.get(trace_of(scope).path) if scope.get("method") == "POST" else None
        await (operator or self._app)(scope, receive, send)


def server_routes(engine: Engine) -> APIRouter:
    router = APIRouter(tags=["server"])

    @router.get("/v1/detectors")
    async def detectors() -> dict[str, Any]:
        """The named detectors, and the presets that none of those hides, in brief."""
        return engine.detectors.summarize()

    @router.get("/v1/detectors/{name:path}")
    def detector(name: str, assumed: str = "false") -> Response:
        """A named detector's or a preset's whole spec, as `detect` takes it.

        With `assumed=true`, it also lists the fields that nobody stated, so that a copy refuses the same heads.
        """
        with_assumed = _read_flag(assumed, "assumed") == "true"
        return Response(engine.detectors.document(name, with_assumed=with_assumed), media_type=bodies.JSON.media_type)

    @router.get("/v1/info")
    async def info() -> dict[str, Any]:
        """The version, the back end and its device, the limits on a request, and `warnings` if it has no core."""
        backend, limits = engine.backend, asdict(engine.limits)
        limits.update(max_json_depth=MAX_JSON_DEPTH, max_loose_values=MAX_LOOSE_VALUES, max_loose_bytes=MAX_LOOSE_BYTES)
        if backend.gpu:
            limits["max_device_bytes"] = backend.gpu.device.max_bytes
        facts = {"version": __version__, "backend": backend.name, "device": backend.device, "limits": limits}
        return facts | ({"warnings": [{"code": "no_native_core", "message": WHY_NO_CORE}]} if WHY_NO_CORE else {})

    @router.get("/metrics", response_class=PlainTextResponse)
    def prometheus_metrics() -> Response:
        """How the server and each named detector are doing, in Prometheus's format."""
        return Response(engine.metrics.exposition(), media_type=metrics.MEDIA_TYPE)

    @router.get("/healthz")
    async def healthz() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @router.get("/readyz")
    async def readyz() -> dict[str, str]:
        """Requests may be sent: the back end is proven, its GPU still answers, and the server is not stopping."""
        await engine.check_ready()
        return {"status": "ready"}

    return router
