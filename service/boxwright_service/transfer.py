"""Receive a body and send an answer, within a ticket, and never wait long for a caller that has stalled."""

import asyncio
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Send

from boxwright.core.errors import OverloadedError, TimedOutError
from boxwright.protocol.frames import Pieces
from boxwright_service.admission import STRIDE, Ticket
from boxwright_service.limits import Limits
from boxwright_service.watchdog import Watchdog

_SMALL_ANSWER = 2**20
_MAX_HEADROOM = 16
"""A buffer is at most this many times as long as what has arrived. Its unwritten part takes no memory."""


class Answer(NamedTuple):
    """The body of a success, and the headers that describe it."""

    pieces: Pieces
    headers: Mapping[str, str]


class _Buffer:
    """A body that arrives in chunks. NumPy's large arrays get huge pages, and fill twice as fast as a `bytearray`."""

    def __init__(self, expected_bytes: int) -> None:
        self._expected_bytes = expected_bytes
        self._room = memoryview(bytearray())
        self.size = 0

    def append(self, chunk: bytes) -> None:
        end = self.size + len(chunk)
        if end > len(self._room):
            is_in_reach = end <= self._expected_bytes <= _MAX_HEADROOM * end
            larger = np.empty(self._expected_bytes if is_in_reach else 2 * end, np.uint8).data
            larger[: self.size] = self.view()
            self._room = larger
        self._room[self.size : end] = chunk
        self.size = end

    def view(self) -> memoryview:
        return self._room[: self.size]


async def receive_body(receive: Receive, announced_bytes: int, ticket: Ticket, limits: Limits) -> bytes | memoryview:
    """Return the whole body. It takes memory, and room on the ticket, only as it arrives."""
    body = _Buffer(announced_bytes or limits.max_body_bytes)
    with Watchdog() as ticket.upload:
        while True:
            message = await receive()
            if message["type"] != "http.request":
                raise ClientDisconnect
            chunk: bytes = message.get("body", b"")
            size = body.size + len(chunk)
            limits.check_body(size)
            ticket.resize(size)
            if not message.get("more_body"):
                break
            if size // STRIDE > body.size // STRIDE:
                ticket.upload.note_progress()
            body.append(chunk)
    ticket.upload = None
    if not body.size:
        return chunk
    body.append(chunk)
    return body.view()


async def deliver(answer: Answer, send: Send, ticket: Ticket) -> None:
    """Send an answer. A large one goes at the caller's pace, and is in flight for as long as it takes memory."""
    size = sum(map(len, answer.pieces))
    if size > _SMALL_ANSWER:
        ticket.resize(size)
    headers = [(name.lower().encode(), value.encode()) for name, value in answer.headers.items()]
    await send({"type": "http.response.start", "status": 200, "headers": [*headers, (b"content-length", b"%d" % size)]})
    if size <= _SMALL_ANSWER:
        return await send({"type": "http.response.body", "body": b"".join(answer.pieces)})
    try:
        with Watchdog() as ticket.download:
            for chunk in in_chunks(answer.pieces):
                size -= len(chunk)
                await send({"type": "http.response.body", "body": chunk, "more_body": size > 0})
                ticket.download.note_progress()
                await asyncio.sleep(0)  # a caller that reads quickly never makes `send` wait
    except (OverloadedError, TimedOutError):  # it is too late to tell the caller
        raise ClientDisconnect from None


def in_chunks(pieces: Pieces) -> Iterator[bytes]:
    """Yield the pieces' bytes, about `STRIDE` at a time."""
    chunk = b""
    for piece in pieces:
        for start in range(0, len(piece), STRIDE):
            if len(chunk := chunk + piece[start : start + STRIDE]) >= STRIDE:
                yield chunk
                chunk = b""
    if chunk:
        yield chunk
