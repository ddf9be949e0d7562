"""Stop gently: go on serving for `drain_seconds`, close the port, and finish what has been accepted."""

import asyncio
import socket
import sys
from contextlib import suppress

import uvicorn

from boxwright_service.engine import Engine
from boxwright_service.signals import on_signal

MAX_STOP = 60
"""Seconds, after the port has closed. Requests that are still unanswered are then given up."""
_FIRST_REQUEST_SECONDS = 1


class GentleServer(uvicorn.Server):
    """uvicorn closes idle connections with its port, though one that it has just accepted has a request on the way.

    So the port is closed here first, a little before uvicorn's own last phase of serving ends.
    """

    def __init__(self, config: uvicorn.Config, engine: Engine, drain_seconds: int) -> None:
        config.timeout_lame_duck = drain_seconds + _FIRST_REQUEST_SECONDS
        config.timeout_graceful_shutdown = MAX_STOP
        super().__init__(config)
        self._engine, self._drain_seconds = engine, drain_seconds

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._engine.stopping = True
        for port in self.servers:
            asyncio.get_running_loop().call_later(self._drain_seconds, port.close)
        hanging_up = asyncio.create_task(self._hang_up())
        try:
            await super().shutdown(sockets)
        finally:
            hanging_up.cancel()

    async def _hang_up(self) -> None:
        """Stop reading the TLS connections that uvicorn has closed. What they have yet to send still goes.

        Each would otherwise wait 30 seconds for its caller to say goodbye, which an idle caller never does.
        """
        while self.config.is_ssl:
            await asyncio.sleep(0.1)
            for connection in self.server_state.connections:
                if connection.transport.is_closing():
                    plain = connection.transport.get_extra_info("socket")
                    if plain is not None:
                        with suppress(OSError), plain.dup() as duplicate:  # uvloop's own has no `shutdown`
                            duplicate.shutdown(socket.SHUT_RD)


def exit_cleanly_on_sigterm() -> None:
    """uvicorn raises the signal again when it has finished, which by default would skip all cleaning up."""
    on_signal("SIGTERM", lambda: sys.exit(0))
