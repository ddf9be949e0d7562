"""How the server is coping."""

from collections.abc import Mapping
from typing import Any

from prometheus_client import Counter, Gauge, Histogram

from boxwright_service.errors import ERROR_CODES, STATUSES
from boxwright_service.paths import ROUTE_NAMES

CALLER_GONE = 499
"""The status that is logged and counted, as nginx does, if there was nobody left to answer."""

_STATUSES = sorted({200, 405, CALLER_GONE, 500, *STATUSES.values()})
_STAGES = ("receive", "queue", "parse", "compute", "write")
_BUCKETS = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)


class Traffic:
    def __init__(self, own: Mapping[str, Any]) -> None:
        requests = Counter("requests", "Requests, but for health checks that pass.", ["route", "status"], **own)
        seconds = Histogram("request_seconds", "From headers to answer.", ["route"], buckets=_BUCKETS, **own)
        stages = Histogram("stage_seconds", "Time in each stage.", ["stage"], buckets=_BUCKETS, **own)
        self._refusals = Counter("refusals", "Requests that were answered with an error.", ["code"], **own)
        for code in ERROR_CODES:
            self._refusals.labels(code)
        self._requests = {(name, code): requests.labels(name, code) for name in ROUTE_NAMES for code in _STATUSES}
        self._seconds = {name: seconds.labels(name) for name in ROUTE_NAMES}
        self._stages = {name: stages.labels(name) for name in _STAGES}
        summed: dict[str, Any] = {**own, "multiprocess_mode": "livesum"}
        self.requests_in_flight = Gauge("requests_in_flight", "Requests admitted, and not yet answered.", **summed)
        self.bytes_in_flight = Gauge("in_flight_bytes", "What has arrived of their bodies, or their answers.", **summed)
        self.queue_depth = Gauge("queue_depth", "Those of them that wait for a thread.", **summed)

    def record_refusal(self, code: str) -> None:
        self._refusals.labels(code).inc()

    def record(self, route: str, status: int, stages: Mapping[str, float], seconds: float) -> None:
        self._requests[route, status if status in _STATUSES else 200].inc()  # the others are redirects
        self._seconds[route].observe(seconds)
        for name, value in stages.items():
            self._stages[name].observe(value)
