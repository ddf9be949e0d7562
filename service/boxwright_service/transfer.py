"""Receive a body and send an answer, within a ticket, and never wait long for a caller that has stalled."""

import asyncio

import numpy as np
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Send

from boxwright.errors import TimedOutError
from boxwright_service.admission import Ticket
from boxwright_service.limits import Limits

_STRIDE = 2**16
"""A transfer has stalled if it takes `stall_seconds` to move so many bytes. A trickle cannot hold a ticket."""
_SMALL_ANSWER = 2**20


async def receive(request: Request, claimed: int, ticket: Ticket, limits: Limits) -> memoryview:
    """Chunks go straight to their place. Room that is only claimed takes no memory until it is written."""
    room, size, clock = np.empty(claimed, np.uint8), 0, asyncio.get_running_loop().time
    try:
        async with asyncio.timeout(limits.stall_seconds) as deadline:
            async for chunk in request.stream():
                limits.check_body(end := size + len(chunk))
                if end > len(room):  # it has no Content-Length
                    ticket.resize(wanted := min(2 * end, limits.max_body_bytes))
                    room.resize(wanted, refcheck=False)
                if end // _STRIDE > size // _STRIDE:
                    deadline.reschedule(clock() + limits.stall_seconds)
                room.data[size:end], size = chunk, end
    except TimeoutError:
        raise TimedOutError(
            f"The body stalled after {size:,} bytes: {_STRIDE:,} more, or its end, must come every "
            f"{limits.stall_seconds:g} seconds (stall_seconds)."
        ) from None
    return room.data[:size]


async def deliver(response: Response, send: Send, ticket: Ticket, limits: Limits) -> None:
    """A large answer goes at the caller's pace, so that it counts as in flight for as long as it takes memory."""
    body, start = response.body, {"status": response.status_code, "headers": response.raw_headers}
    if len(body) <= _SMALL_ANSWER:
        await send({"type": "http.response.start", **start})
        await send({"type": "http.response.body", "body": body})
        return
    ticket.resize(len(body))
    await send({"type": "http.response.start", **start})
    try:
        for at in range(0, len(body), _STRIDE):
            piece = {"body": body[at : at + _STRIDE], "more_body": at + _STRIDE < len(body)}
            async with asyncio.timeout(limits.stall_seconds):
                await send({"type": "http.response.body", **piece})
    except TimeoutError:
        raise ClientDisconnect from None
