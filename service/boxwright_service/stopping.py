"""Stop gently. uvicorn goes on serving for `drain_seconds`, closes its port, and finishes what it has accepted."""

import signal
import sys
from types import FrameType

from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

LONGEST_STOP = 60
"""Seconds, after the port has closed. Requests that are still unanswered are then given up."""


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

        signal.signal(signal.SIGTERM, handle)

    app.router.on_startup.append(wrap_uvicorns_handler)


def exit_cleanly_on_sigterm() -> None:
    """uvicorn raises the signal again when it has finished, which by default would skip all cleaning up."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
