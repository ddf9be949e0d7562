"""The routes under /v1, and the health checks. They are thin: the library checks and computes."""

from dataclasses import asdict
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.types import Send

from boxwright import __version__
from boxwright.backends.native import WHY_NO_CORE
from boxwright.calls import CALLS
from boxwright.operators.call import Call
from boxwright_service import bodies, metrics
from boxwright_service.engine import Endpoint, Engine, ParsedRequest


def operator_routes(engine: Engine) -> list[Route]:
    """These are Starlette's, since FastAPI's would add a tenth to a call. `openapi` describes them."""

    async def operate(kind: type[Call[Any]], request: Request, send: Send) -> None:
        given, wanted = bodies.formats_of(request)

        def write(found: object) -> Response:
            return Response(wanted.dump(found), media_type=wanted.media_type)

        def parse(body: bodies.Body) -> ParsedRequest:
            return ParsedRequest(engine.read(kind, given.message(body, engine.limits)), write)

        await engine.handle(request, send, parse)

    return [Route(f"/v1/{kind.name}", Endpoint(partial(operate, kind)), methods=["POST"]) for kind in CALLS]


def server_routes(engine: Engine) -> APIRouter:
    router = APIRouter(tags=["server"])

    @router.get("/v1/detectors")
    async def detectors() -> dict[str, Any]:
        """The named detectors, and the presets that none of those hides, in brief."""
        return engine.detectors.summarise()

    @router.get("/v1/detectors/{name:path}")
    def detector(name: str) -> Response:
        """A named detector's or a preset's whole spec, as `detect` takes it."""
        return Response(engine.detectors.document(name), media_type=bodies.JSON.media_type)

    @router.get("/v1/info")
    async def info() -> dict[str, Any]:
        """The version, the back end and its device, the limits on a request, and `warnings` if it has no core."""
        backend, limits = engine.backend, asdict(engine.limits) | {"max_json_depth": bodies.MAX_JSON_DEPTH}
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
