"""Take on only as many requests, and as many bytes, as a worker should hold. All of this runs on the event loop.

Bytes count once they have arrived, so announcing a large body takes nothing from anybody. When room runs out, a request
takes it from transfers that have stalled, and then from uploads that began after its own. So the oldest upload never
fails because of the others, and no request ever waits for room.
"""

import asyncio
from dataclasses import dataclass
from typing import Self

from boxwright.core.errors import OverloadedError, TimedOutError
from boxwright_service.limits import Limits
from boxwright_service.metrics.traffic import Traffic
from boxwright_service.watchdog import Watchdog

STRIDE = 2**16
"""A transfer is idle until it has moved so many more bytes, so a trickle cannot hold a ticket."""
MAX_IDLE_UPLOAD_SECONDS = 1
"""An upload that has been idle for longer has stalled, and gives way to any request. `Retry-After` is as long."""
MAX_IDLE_DOWNLOAD_SECONDS = 5
"""The same for an answer. The kernel takes megabytes at a time, so a steady reader can seem idle for longer."""


@dataclass(eq=False, slots=True)
class Ticket:
    """One request's share, from before its body is read until its answer has gone."""

    admission: "Admission"
    size: int = 0
    upload: Watchdog | None = None
    """It is set while the body arrives."""
    download: Watchdog | None = None
    """It is set while a large answer leaves."""

    @property
    def has_stalled(self) -> bool:
        if self.upload:
            return self.upload.idle_seconds > MAX_IDLE_UPLOAD_SECONDS
        return self.download is not None and self.download.idle_seconds > MAX_IDLE_DOWNLOAD_SECONDS

    def resize(self, size: int) -> None:
        self.admission.resize(self, size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.admission.release(self)


class Admission:
    def __init__(self, limits: Limits, traffic: Traffic) -> None:
        self._limits = limits
        self._traffic = traffic
        self._tickets: dict[Ticket, None] = {}  # an ordered set, with the oldest first
        self._bytes = 0
        self._reaper: asyncio.Task[None] | None = None

    def admit(self, announced_bytes: int) -> Ticket:
        """Return an empty ticket, or refuse a request that could not fit even if its whole body were here now."""
        if self._bytes + announced_bytes > self._limits.max_bytes_in_flight:
            self._choose_evictions(None, announced_bytes)  # nobody is evicted until the bytes really come
        if len(self._tickets) >= self._limits.max_requests:
            message = f"The server is at its limit of {self._limits.max_requests:,} requests (max_requests)."
            stalled = next((ticket for ticket in self._tickets if ticket.has_stalled), None)
            if stalled is None:
                raise OverloadedError(message)
            self._evict(stalled, OverloadedError(message))
        ticket = Ticket(self)
        self._tickets[ticket] = None
        self._traffic.requests_in_flight.set(len(self._tickets))
        if self._reaper is None or self._reaper.done():
            self._reaper = asyncio.create_task(self._reap())
        return ticket

    def resize(self, ticket: Ticket, size: int) -> None:
        """Let a request hold `size` bytes, at others' expense if need be, or refuse."""
        growth = size - ticket.size
        if growth > 0 and self._bytes + growth > self._limits.max_bytes_in_flight:
            for other in self._choose_evictions(ticket, growth):
                self._evict(other, self._out_of_bytes())
        ticket.size = size
        self._bytes += growth
        self._traffic.bytes_in_flight.set(self._bytes)

    def release(self, ticket: Ticket) -> None:
        if ticket in self._tickets:  # an evicted one has been released already
            del self._tickets[ticket]
            self._bytes -= ticket.size
            self._traffic.requests_in_flight.set(len(self._tickets))
            self._traffic.bytes_in_flight.set(self._bytes)

    async def _reap(self) -> None:
        """End the transfers that are idle for `stall_seconds`. One task for them all costs less than a timer each."""
        seconds = self._limits.stall_seconds
        while True:
            await asyncio.sleep(min(seconds / 10, 1))
            if not self._tickets:
                return
            for ticket in self._tickets:
                transfer = ticket.upload or ticket.download
                if transfer and transfer.idle_seconds > seconds:
                    message = (
                        f"The body stalled after {ticket.size:,} bytes: {STRIDE:,} more, or its end, must come every "
                        f"{seconds:g} seconds (stall_seconds)."
                    )
                    transfer.interrupt(TimedOutError(message))

    def _choose_evictions(self, asking: Ticket | None, growth: int) -> list[Ticket]:
        """Return the requests that must go so that `growth` more bytes fit, or refuse. `None` asks for a new request.

        A request that is then alone may have any size, or it would never fit.
        """
        tickets = list(self._tickets)
        younger = set(tickets[tickets.index(asking) + 1 :]) if asking else set()
        others = [ticket for ticket in tickets if ticket is not asking]
        yielding = [ticket for ticket in others if ticket.has_stalled or (ticket.upload and ticket in younger)]
        yielding.sort(key=lambda ticket: (ticket.has_stalled, ticket.size), reverse=True)
        excess = self._bytes + growth - self._limits.max_bytes_in_flight
        evictions = []
        for ticket in yielding:
            if excess > 0 and ticket.size:
                evictions.append(ticket)
                excess -= ticket.size
        if excess > 0 and len(yielding) < len(others):
            raise self._out_of_bytes()
        return evictions

    def _evict(self, ticket: Ticket, error: OverloadedError) -> None:
        """Take a request's share back now. Its task frees the memory in the event loop's next turn."""
        self.release(ticket)
        transfer = ticket.upload or ticket.download
        assert transfer is not None
        transfer.interrupt(error)

    def _out_of_bytes(self) -> OverloadedError:
        limit = self._limits.max_bytes_in_flight
        return OverloadedError(f"The server is at its limit of {limit:,} bytes in flight (max_bytes_in_flight).")
