"""The app factory."""

from fastapi import FastAPI

from boxwright import __version__
from boxwright.backend import Backend
from boxwright.files import load_detectors
from boxwright.startup import open_backend
from boxwright_service import errors, openapi, routes
from boxwright_service.access import AccessLog
from boxwright_service.catalogue import Catalogue
from boxwright_service.engine import Engine
from boxwright_service.limits import Limits
from boxwright_service.settings import Settings
from boxwright_service.v2.routes import inference_routes


def create_app(settings: Settings | None = None, backend: Backend | None = None) -> FastAPI:
    """Load the detectors and prove the back end, or raise a `BoxwrightError` that says what is wrong.

    Settings come from the environment by default. A `backend` takes the place of the one that they name.
    """
    settings = settings or Settings()
    engine = Engine(
        detectors=Catalogue(load_detectors(settings.detectors) if settings.detectors else {}),
        backend=open_backend(backend or settings.backend, settings.max_device_bytes),
        limits=Limits(settings.max_body_bytes, settings.max_answer_values, settings.max_batch, settings.max_box_pairs),
    )
    app = FastAPI(title="Boxwright", version=__version__, summary="Raw detector tensors in, boxes and scores out.")
    app.state.engine = engine
    app.router.routes[:0] = routes.operator_routes(engine)
    app.include_router(routes.server_routes(engine))
    app.include_router(inference_routes(engine))
    app.add_middleware(AccessLog)
    errors.add_handlers(app)
    openapi.add_schemas(app)
    return app
