"""Run the app on uvicorn."""

import copy
import gc
import logging
import multiprocessing
import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp
from uvicorn.config import LOGGING_CONFIG

from boxwright.backend import NUMPY
from boxwright.errors import BackendError
from boxwright.files import load_detectors
from boxwright.startup import fall_back, open_backend
from boxwright_service.app import create_app
from boxwright_service.metrics import SHARED_FOLDER
from boxwright_service.settings import Settings
from boxwright_service.sockets import unix_listener

_log = logging.getLogger("boxwright")


def serve(settings: Settings) -> None:
    """Serve until a signal arrives."""
    if settings.workers == 1:
        app = _own_app(settings)
        engine = app.state.engine
        _announce(engine.backend.name, engine.backend.device, len(engine.detectors.own))
        _run(app, settings)
        return
    # Both are tried here first, so that a fault is reported once and plainly.
    detectors = load_detectors(settings.detectors) if settings.detectors else {}
    settings, device = _settle_backend(settings)
    _announce("numpy" if settings.backend == "numpy" else "cuda", device, len(detectors))
    # Each worker is a fresh process, which builds its own app from the environment.
    with TemporaryDirectory(prefix="boxwright-metrics-") as folder:
        os.environ.update(settings.as_environment() | {SHARED_FOLDER: folder})
        _run(f"{__name__}:{_own_app.__name__}", settings)


def _own_app(settings: Settings | None = None) -> FastAPI:
    """The app, for a process that does nothing else."""
    app = create_app(settings)
    # A frame as nested lists is 35,000 lists, and walking them for cycles would add half to its time.
    gc.freeze()
    gc.set_threshold(100_000)
    return app


def _run(app: ASGIApp | str, settings: Settings) -> None:
    logs = copy.deepcopy(LOGGING_CONFIG)
    logs["handlers"]["access"]["formatter"] = "default"
    logs["loggers"]["boxwright.access"] = logs["loggers"]["uvicorn.access"].copy()
    quiet: dict[str, Any] = {"log_config": logs, "access_log": False, "server_header": False}
    run = partial(uvicorn.run, app, factory=isinstance(app, str), workers=settings.workers, **quiet)
    if settings.uds is None:
        return run(host=settings.host, port=settings.port)
    with unix_listener(settings.uds) as listener:
        return run(fd=listener.fileno())


def _announce(backend: str, device: str, detectors: int) -> None:
    _log.info("Back end: %s on %s. Named detectors: %d.", backend, device, detectors)


def _settle_backend(settings: Settings) -> tuple[Settings, str]:
    """Return the workers' settings and their device's name.

    CUDA is tried in a process that then exits: this one computes nothing, and would hold GPU memory for ever.
    """
    if settings.backend != "numpy":
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as trial:
                return settings, trial.submit(_name_of_gpu, settings.max_device_bytes).result()
        except BackendError as error:
            if settings.backend == "cuda":
                raise
            fall_back(error)
    return settings.model_copy(update={"backend": "numpy"}), NUMPY.device


def _name_of_gpu(max_device_bytes: int) -> str:
    return open_backend("cuda", max_device_bytes).device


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
