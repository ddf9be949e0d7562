"""The routes. They are thin: the library checks and computes, and `Engine` joins the steps."""

import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict
from typing import Any

import anyio
from fastapi import APIRouter, Request, Response

from boxwright import PRESETS, __version__
from boxwright.calls import CALLS, Call
from boxwright.families import preset
from boxwright.families.spec import Spec
from boxwright.files import named
from boxwright_service import bodies, openapi
from boxwright_service.engine import Engine


def operator_routes(engine: Engine) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["operators"])
    threads = anyio.CapacityLimiter(max(2, os.cpu_count() or 1))

    def endpoint(kind: type[Call[Any]]) -> Callable[[Request], Awaitable[Response]]:
        async def operate(request: Request) -> Response:
            form, body = bodies.format_of(request), await bodies.receive(request, engine.limits)
            answer = await anyio.to_thread.run_sync(engine.answer, kind, body, form, limiter=threads)
            return Response(answer, media_type=form.media_type)

        return operate

    for kind in CALLS:
        router.add_api_route(f"/{kind.name}", endpoint(kind), methods=["POST"], **openapi.describe(kind))
    return router


def server_routes(engine: Engine) -> APIRouter:
    router = APIRouter(tags=["server"])
    one_probe = anyio.CapacityLimiter(1)  # apart from the compute threads, so that it never queues behind them

    @router.get("/v1/detectors")
    async def detectors() -> dict[str, Any]:
        """The named detectors, and the presets that none of those hides, in brief."""
        presets = {name: preset(name) for name in PRESETS if name not in engine.detectors}
        return {"detectors": _in_brief(engine.detectors), "presets": _in_brief(presets)}

    @router.get("/v1/detectors/{name:path}")
    def detector(name: str) -> Response:
        """A named detector's or a preset's whole spec, as `detect` takes it."""
        return Response(bodies.JSON.dump(named(engine.detectors, name)), media_type=bodies.JSON.media_type)

    @router.get("/v1/info")
    async def info() -> dict[str, Any]:
        """The version, the back end and its device, and the limits on a request."""
        backend, limits = engine.backend, asdict(engine.limits)
        if backend.gpu:
            limits["max_device_bytes"] = backend.gpu.device.max_bytes
        return {"version": __version__, "backend": backend.name, "device": backend.device, "limits": limits}

    @router.get("/healthz")
    async def healthz() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @router.get("/readyz")
    async def readyz() -> dict[str, str]:
        """Requests may be sent: the detectors are loaded, the back end is proven, and its GPU still answers."""
        if engine.backend.gpu:
            await anyio.to_thread.run_sync(engine.backend.gpu.check, limiter=one_probe)
        return {"status": "ready"}

    return router


def _in_brief(specs: Mapping[str, Spec]) -> list[dict[str, Any]]:
    return [
        {"name": name, "family": spec.family, "input_size": spec.input_size, "num_classes": spec.num_classes}
        for name, spec in specs.items()
    ]
