"""Receive a body and send an answer, within a ticket, and never wait long for a caller that has stalled."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

import numpy as np
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Send

from boxwright.errors import TimedOutError
from boxwright.wire.frames import Pieces
from boxwright_service.admission import Ticket
from boxwright_service.limits import Limits

_STRIDE = 2**16
"""A transfer has stalled if it takes `stall_seconds` to move so many bytes. A trickle cannot hold a ticket."""
_SMALL_ANSWER = 2**20


class Answer(NamedTuple):
    """The body of a success, and the headers that describe it."""

    pieces: Pieces
    headers: Mapping[str, str]


class _Watchdog:
    """Cancels its task if `deadline` passes. That is only a number, so putting it off costs nothing."""

    def __init__(self, seconds: float) -> None:
        self._loop, self._task = asyncio.get_running_loop(), cast("asyncio.Task[None]", asyncio.current_task())
        self.deadline, self._has_fired = time.monotonic() + seconds, False
        self._timer = self._loop.call_later(seconds, self._check)

    def _check(self) -> None:
        if (left := self.deadline - time.monotonic()) > 0:
            self._timer = self._loop.call_later(left, self._check)
        else:
            self._has_fired = self._task.cancel()

    def stop(self) -> bool:
        """Return whether the task's only reason to be cancelled is that the deadline passed."""
        self._timer.cancel()
        return self._has_fired and not self._task.uncancel()


async def receive_body(receive: Receive, claimed: int, ticket: Ticket, limits: Limits) -> bytes | memoryview:
    """Chunks go straight to their place. Room that is only claimed takes no memory until it is written."""
    room, size, watchdog = None, 0, _Watchdog(limits.stall_seconds)
    try:
        while (message := await receive())["type"] == "http.request":
            chunk: bytes = message.get("body", b"")
            limits.check_body(end := size + len(chunk))
            if not size and end == claimed and not message.get("more_body"):
                return chunk
            room = np.empty(claimed, np.uint8) if room is None else room
            if end > len(room):  # it has no Content-Length
                ticket.resize(wanted := min(2 * end, limits.max_body_bytes))
                room.resize(wanted, refcheck=False)
            room.data[size:end] = chunk
            if not message.get("more_body"):
                return room.data[:end]
            if end // _STRIDE > size // _STRIDE:
                watchdog.deadline = time.monotonic() + limits.stall_seconds
            size = end
    finally:
        if watchdog.stop():
            raise TimedOutError(
                f"The body stalled after {size:,} bytes: {_STRIDE:,} more, or its end, must come every "
                f"{limits.stall_seconds:g} seconds (stall_seconds)."
            ) from None
    raise ClientDisconnect


async def deliver(answer: Answer, send: Send, ticket: Ticket, limits: Limits) -> None:
    """A large answer goes at the caller's pace, so that it counts as in flight for as long as it takes memory."""
    if (size := sum(map(len, answer.pieces))) > _SMALL_ANSWER:
        ticket.resize(size)
    headers = [(name.lower().encode(), value.encode()) for name, value in answer.headers.items()]
    await send({"type": "http.response.start", "status": 200, "headers": [*headers, (b"content-length", b"%d" % size)]})
    if size <= _SMALL_ANSWER:
        return await send({"type": "http.response.body", "body": b"".join(answer.pieces)})
    try:
        for chunk in in_chunks(answer.pieces):
            async with asyncio.timeout(limits.stall_seconds):
                await send({"type": "http.response.body", "body": chunk, "more_body": (size := size - len(chunk)) > 0})
            await asyncio.sleep(0)  # a caller that reads quickly never makes `send` wait
    except TimeoutError:
        raise ClientDisconnect from None


def in_chunks(pieces: Pieces) -> Iterator[bytes]:
    """Yield the pieces' bytes, about `_STRIDE` at a time."""
    chunk = b""
    for piece in pieces:
        for start in range(0, len(piece), _STRIDE):
            if len(chunk := chunk + piece[start : start + _STRIDE]) >= _STRIDE:
                yield chunk
                chunk = b""
    if chunk:
        yield chunk
