"""Stop gently. uvicorn goes on serving for `drain_seconds`, closes its port, and finishes what it has accepted."""

import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType

from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors import Multiprocess

LONGEST_STOP = 60
"""Seconds, after the port has closed. Requests that are still unanswered are then given up."""
_FIRST_REQUEST_SECONDS = 2


class Connection(HttpToolsProtocol):
    def shutdown(self) -> None:
        """One that has only just been accepted has its first request on the way, which closing now would lose."""
        if self.cycle is None:
            self.loop.call_later(_FIRST_REQUEST_SECONDS, super().shutdown)
        else:
            super().shutdown()


class Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        """While this process holds the port open, late callers would wait on it for nothing, and not be refused."""
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


def turn_unready_on_sigterm(app: FastAPI) -> None:
    async def wrap_uvicorns_handler() -> None:
        stop = signal.getsignal(signal.SIGTERM)

        def handle(number: int, frame: FrameType | None) -> None:
            app.state.engine.stopping = True
            if callable(stop):
                stop(number, frame)

        _on_sigterm(handle)

    app.router.on_startup.append(wrap_uvicorns_handler)


def exit_cleanly_on_sigterm() -> None:
    """uvicorn raises the signal again when it has finished, which by default would skip all cleaning up."""
    _on_sigterm(lambda *_: sys.exit(0))


def _on_sigterm(handler: Callable[[int, FrameType | None], None]) -> None:
    """A server in another thread leaves signals to the program that started it, as uvicorn does."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
