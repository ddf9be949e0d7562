"""The routes under /v2. Each named detector, and each preset, is a model."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from boxwright import BackendError, OverloadedError, UnknownDetectorError, __version__
from boxwright.core.budget import Budget
from boxwright.core.errors import describe_value
from boxwright.postprocess.calls import Detect, DetectionsResponse
from boxwright.specs.spec import Spec
from boxwright_service.bodies import Body, Room, read_header
from boxwright_service.compression import compress
from boxwright_service.engine import Endpoint, Engine, ParsedRequest
from boxwright_service.tracing import Trace
from boxwright_service.transfer import Answer
from boxwright_service.v2.protocol import HEADER_LENGTH, TAG, VERSION
from boxwright_service.v2.requests import Inference, in_protocol_words, read_inference
from boxwright_service.v2.responses import configuration, metadata, write_inference

_HEADER_LENGTH = HEADER_LENGTH.lower().encode()
_TRITONS_OWN = ("config", "stats", "setting")
"""How Triton's other routes under a model end."""


def _find(engine: Engine, model: str) -> tuple[str, Spec]:
    name, versioned, version = model.rpartition("/versions/")
    if not versioned or model in engine.detectors.own:
        name, version = model, VERSION
    spec = engine.detectors.spec(name)
    if version != VERSION:
        raise UnknownDetectorError(
            f"{describe_value(name)} has only version {VERSION}, not {describe_value(version)}.", "version"
        )
    return name, spec


def infer_route(engine: Engine) -> Route:
    async def infer(scope: Scope, trace: Trace, receive: Receive, send: Send) -> None:
        (name, spec), headers = _find(engine, scope["path_params"]["model"]), trace.request_headers

        def parse(body: Body, budget: Budget) -> ParsedRequest:
            length = read_header(headers, _HEADER_LENGTH) if _HEADER_LENGTH in headers else None
            asked = read_inference(body, length, engine.limits, budget)
            call = engine.read(Detect, {"detector": spec, **asked.arguments}, trace)
            return ParsedRequest(call, partial(write, call, asked))

        def write(call: Any, asked: Inference, found: DetectionsResponse, room: Room) -> Answer:
            answer = write_inference(name, call, asked, found, room)
            return compress(answer, read_header(headers, b"accept-encoding"), room.budget)

        with in_protocol_words():
            await engine.handle(trace, receive, send, Detect, parse)

    return Route("/v2/models/{model:path}/infer", Endpoint(infer), methods=["POST"])


def metadata_routes(engine: Engine) -> APIRouter:
    router, find = APIRouter(prefix="/v2", tags=[TAG]), partial(_find, engine)

    async def readiness(response: Response) -> dict[str, Any]:
        try:
            await engine.check_ready()
        except (BackendError, OverloadedError) as error:
            response.status_code = 400  # the protocol says no with a 4xx
            return {"ready": False, "error": str(error), "code": error.code, "field": None}
        return {"ready": True}

    @router.get("")
    async def server_metadata() -> dict[str, Any]:
        """The server's name, version and extensions."""
        return {"name": "boxwright", "version": __version__, "extensions": ["binary_tensor_data"]}

    @router.get("/health/live")
    async def server_live() -> dict[str, bool]:
        """The process is alive, as `/healthz` also says."""
        return {"live": True}

    @router.get("/health/ready")
    async def server_ready(response: Response) -> dict[str, Any]:
        """Requests may be sent, as `/readyz` also says."""
        return await readiness(response)

    @router.get("/models/{model:path}/ready")
    async def model_ready(model: str, response: Response) -> dict[str, Any]:
        """Whether the model exists, and the server is ready. `model` is a name, and then perhaps `/versions/1`."""
        return {"name": find(model)[0], **await readiness(response)}

    @router.get("/models/{model:path}")
    async def model_metadata(model: str) -> dict[str, Any]:
        """The model's inputs and outputs. With `/config` after `model`, they are in the form that Triton gives."""
        name, _, last = model.rpartition("/")
        if last in _TRITONS_OWN and model not in engine.detectors.own:
            if name and last == "config":
                return configuration(*find(name), engine.limits.max_batch)
            raise HTTPException(404)
        return metadata(*find(model))

    return router
