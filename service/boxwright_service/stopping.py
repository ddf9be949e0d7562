"""Stop gently: go on serving for `drain_seconds`, close the port, and finish what has been accepted."""

import asyncio
import signal
import socket
import sys
import threading
from collections.abc import Callable

import uvicorn

from boxwright_service.engine import Engine

LONGEST_STOP = 60
"""Seconds, after the port has closed. Requests that are still unanswered are then given up."""
_FIRST_REQUEST_SECONDS = 1


class GentleServer(uvicorn.Server):
    """uvicorn closes idle connections with its port, though one that it has just accepted has a request on the way.

    So the port is closed here first, a little before uvicorn's own last phase of serving ends.
    """

    def __init__(self, config: uvicorn.Config, engine: Engine, drain_seconds: int) -> None:
        config.timeout_lame_duck = drain_seconds + _FIRST_REQUEST_SECONDS
        config.timeout_graceful_shutdown = LONGEST_STOP
        super().__init__(config)
        self._engine, self._drain_seconds = engine, drain_seconds

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._engine.stopping = True
        for port in self.servers:
            asyncio.get_running_loop().call_later(self._drain_seconds, port.close)
        await super().shutdown(sockets)


def exit_cleanly_on_sigterm() -> None:
    """uvicorn raises the signal again when it has finished, which by default would skip all cleaning up."""
    on_signal("SIGTERM", lambda: sys.exit(0))


def on_signal(name: str, handle: Callable[[], object]) -> None:
    """A server in another thread leaves signals to the program that started it, as uvicorn does."""
    if hasattr(signal, name) and threading.current_thread() is threading.main_thread():
        signal.signal(getattr(signal, name), lambda *_: handle())
