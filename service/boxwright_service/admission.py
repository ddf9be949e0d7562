"""Take on only as many requests, and as many bytes, as a worker should hold. All of this runs on the event loop."""

from boxwright.errors import OverloadedError
from boxwright_service.limits import Limits
from boxwright_service.metrics.traffic import Traffic


class Admission:
    def __init__(self, limits: Limits, traffic: Traffic) -> None:
        self._limits, self._traffic = limits, traffic
        self._requests = self._bytes = 0

    def change(self, requests: int, size: int) -> None:
        """Change what is in flight, or refuse. A request that is alone may have any size, or it would never fit."""
        limits, now_requests, now_bytes = self._limits, self._requests + requests, self._bytes + size
        if now_requests > limits.max_requests:
            raise OverloadedError(f"The server is at its limit of {limits.max_requests:,} requests (max_requests).")
        if size > 0 and now_requests > 1 and now_bytes > limits.max_bytes_in_flight:
            raise OverloadedError(
                f"The server is at its limit of {limits.max_bytes_in_flight:,} bytes in flight (max_bytes_in_flight)."
            )
        self._requests, self._bytes = now_requests, now_bytes
        self._traffic.requests_in_flight.set(now_requests)
        self._traffic.bytes_in_flight.set(now_bytes)


class Ticket:
    """One request's share, from before its body is read until its answer has gone."""

    def __init__(self, admission: Admission, size: int) -> None:
        admission.change(1, size)
        self._admission, self._size = admission, size

    def resize(self, size: int) -> None:
        self._admission.change(0, size - self._size)
        self._size = size

    def __enter__(self) -> "Ticket":
        return self

    def __exit__(self, *_: object) -> None:
        self._admission.change(-1, -self._size)
