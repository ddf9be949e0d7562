"""Run the app on uvicorn."""

import gc
import logging
import multiprocessing
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from logging.config import dictConfig

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp

from boxwright.backends import fall_back_to_cpu, open_backend
from boxwright.core.errors import BackendError
from boxwright.devices.native_core import WHY_NO_CORE
from boxwright_service import stopping
from boxwright_service.app import create_app
from boxwright_service.logs import log_configuration
from boxwright_service.reloading import Loaded, Reloader, reloading
from boxwright_service.settings import KEEP_ALIVE_SECONDS, Settings
from boxwright_service.signals import shielding_from_sighup
from boxwright_service.sockets import check_certificate, tcp_listener, unix_listener, url_of
from boxwright_service.workers import Supervisor

_log = logging.getLogger("boxwright")


def serve(settings: Settings) -> None:
    """Serve until told to stop. After SIGTERM, the process exits with status 0. SIGHUP reloads the detectors."""
    dictConfig(log_configuration(settings.log_level))
    stopping.exit_cleanly_on_sigterm()
    check_certificate(settings.ssl_certfile, settings.ssl_keyfile)
    with reloading(settings.detectors) as reloader:
        if settings.workers == 1:
            _serve_alone(settings, reloader)
        else:
            _serve_with_workers(settings, reloader)


def _serve_alone(settings: Settings, reloader: Reloader) -> None:
    app = create_app(settings, detectors=reloader.loaded.detectors)
    engine = app.state.engine
    _announce(settings, engine.backend.name, engine.backend.device, len(engine.detectors.own))
    reloader.start(engine.update)
    with _listening(settings) as listener:
        _run(app, settings, listener)


def _serve_with_workers(settings: Settings, reloader: Reloader) -> None:
    settings, device = _settle_backend(settings)  # it is tried here first, so that a fault is reported once and plainly
    backend = "cuda" if settings.backend == "auto" else settings.backend
    _announce(settings, backend, device, len(reloader.loaded.detectors))
    with _listening(settings) as listener:
        supervisor = Supervisor(partial(_work, settings), listener, settings.workers, reloader.loaded)
        reloader.start(supervisor.publish)
        supervisor.run()


@contextmanager
def _listening(settings: Settings) -> Iterator[socket.socket]:
    with unix_listener(settings.uds) if settings.uds else tcp_listener(settings.host, settings.port) as listener:
        _log.info("Listening on %s.", url_of(listener, secure=bool(settings.ssl_certfile)))
        with suppress(KeyboardInterrupt):
            yield listener


def _work(settings: Settings, listener: socket.socket, updates: Iterator[Loaded], beat: Callable[[], None]) -> None:
    """Be one of several workers, in a fresh process."""

    def follow_reloads() -> None:
        for loaded in updates:
            engine.update(loaded)

    dictConfig(log_configuration(settings.log_level))
    stopping.exit_cleanly_on_sigterm()
    first = next(updates, None)
    if first is None:  # the supervisor has gone already
        return
    app = create_app(settings, detectors=first.detectors)
    engine = app.state.engine
    engine.update(first)
    threading.Thread(target=follow_reloads, daemon=True).start()
    _run(app, settings, listener, beat)


def _run(app: FastAPI, settings: Settings, listener: socket.socket, beat: Callable[[], None] = lambda: None) -> None:
    """Serve from a process that does nothing else. `beat` is called every second or two, while the event loop turns."""

    async def notify() -> None:
        beat()

    # Parsing JSON makes many lists and no cycles, and searching them for one would add half to its time.
    gc.freeze()
    gc.set_threshold(100_000)
    config = uvicorn.Config(
        app,
        workers=settings.workers,
        ws="none",
        log_config=log_configuration(settings.log_level),
        log_level=settings.log_level,
        access_log=False,
        server_header=False,
        ssl_certfile=settings.ssl_certfile,
        ssl_keyfile=settings.ssl_keyfile,
        timeout_keep_alive=settings.keep_alive_seconds,
        callback_notify=notify,
        timeout_notify=1,
    )
    stopping.GentleServer(config, app.state.engine, settings.drain_seconds).run([listener])


def _announce(settings: Settings, backend: str, device: str, detectors: int) -> None:
    _log.info("Back end: %s on %s. Named detectors: %d.", backend, device, detectors)
    if WHY_NO_CORE:
        _log.warning("%s", WHY_NO_CORE)
    if not (settings.api_key or settings.uds or settings.host in ("127.0.0.1", "::1", "localhost")):
        _log.warning("There is no API key, so anyone who can reach %s may use this server.", settings.host)


def _settle_backend(settings: Settings) -> tuple[Settings, str]:
    """Return the workers' settings and their device's name.

    CUDA is tried in a process that then exits: this one computes nothing, and would hold GPU memory for ever.
    """
    if settings.backend in ("native", "numpy"):
        return settings, open_backend(settings.backend).device
    try:
        with shielding_from_sighup(), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as trial:
            return settings, trial.submit(_name_of_gpu, settings.max_device_bytes).result()
    except BackendError as error:
        if settings.backend == "cuda":
            raise
        cpu = fall_back_to_cpu(error)
    return settings.model_copy(update={"backend": cpu.name}), cpu.device


def _name_of_gpu(max_device_bytes: int) -> str:
    return open_backend("cuda", max_device_bytes).device


@contextmanager
def running(app: ASGIApp) -> Iterator[str]:
    """Serve on a free loopback port, from a thread, for the length of a `with` block. Gives the URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", timeout_keep_alive=KEEP_ALIVE_SECONDS))
    # The socket listens already, so an early request waits for the thread and is not refused.
    with tcp_listener("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
        thread.start()
        try:
            yield url_of(listener)
        finally:
            server.should_exit = True
            thread.join()
