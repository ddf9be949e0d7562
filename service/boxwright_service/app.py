"""The app factory."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from boxwright import __version__
from boxwright.backends import open_backend
from boxwright.models.spec_files import load_detectors
from boxwright.postprocess.backend import Backend
from boxwright.specs.spec import Spec
from boxwright_service import openapi, routes
from boxwright_service.catalogue import Catalogue
from boxwright_service.engine import Engine
from boxwright_service.keys import RequireKey
from boxwright_service.limits import Limits
from boxwright_service.settings import Settings
from boxwright_service.tracing import Tracing
from boxwright_service.v2.routes import infer_route, metadata_routes


def create_app(
    settings: Settings | None = None, backend: Backend | None = None, *, detectors: Mapping[str, Spec] | None = None
) -> FastAPI:
    """Load the detectors and prove the back end, or raise a `BoxwrightError` that says what is wrong.

    Settings come from the environment by default. `backend` and `detectors` replace those that they name.
    """
    settings = settings or Settings.from_flags()
    if detectors is None:
        detectors = load_detectors(settings.detectors) if settings.detectors else {}
    engine = Engine(
        detectors=Catalogue(detectors),
        backend=open_backend(backend or settings.backend, settings.max_device_bytes),
        limits=Limits.of(settings),
    )
    app = FastAPIOffline(  # it serves the scripts of /docs itself
        title="Boxwright", version=__version__, summary="Raw detector tensors in, boxes and scores out."
    )
    app.state.engine = engine
    app.router.routes[:0] = [*(operators := routes.operator_routes(engine)), infer_route(engine)]
    app.include_router(routes.server_routes(engine))
    app.include_router(metadata_routes(engine))
    app.add_middleware(routes.Shortcut, routes=operators)
    if settings.api_key:
        app.add_middleware(RequireKey, key=settings.api_key)
    app.add_middleware(Tracing, metrics=engine.metrics)  # the last is the outermost
    app.add_exception_handler(HTTPException, _pass_on)
    openapi.add_schemas(app, needs_key=bool(settings.api_key))
    return app


async def _pass_on(_: Request, error: Exception) -> Response:
    """In place of FastAPI's own handler, so that `Tracing` answers every error in one shape."""
    raise error
