"""Run the app on uvicorn."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from boxwright_service.app import create_app
from boxwright_service.settings import Settings

_log = logging.getLogger("boxwright")


def serve(settings: Settings) -> None:
    """Serve until a signal arrives."""
    app = create_app(settings)  # even with workers, so that a bad setting is reported once and plainly
    engine = app.state.engine
    _log.info(
        "Back end: %s on %s. Named detectors: %d.", engine.backend.name, engine.backend.device, len(engine.detectors)
    )
    if settings.workers == 1:
        uvicorn.run(app, host=settings.host, port=settings.port)
        return
    # Each worker is a fresh process, which builds its own app from the environment.
    os.environ.update(settings.model_copy(update={"backend": engine.backend.name}).as_environment())
    factory = f"{create_app.__module__}:{create_app.__name__}"
    uvicorn.run(factory, factory=True, host=settings.host, port=settings.port, workers=settings.workers)


@contextmanager
def running(app: ASGIApp) -> Iterator[str]:
    """Serve on a free loopback port, from a thread, for the length of a `with` block. Gives the URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    # The socket listens already, so an early request waits for the thread and is not refused.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
