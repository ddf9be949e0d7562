"""The one place where errors become responses."""

from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Scope

from boxwright.core.errors import BoxwrightError, OverloadedError, describe_value
from boxwright.protocol.json_text import dump_json
from boxwright_service.bodies import JSON

STATUSES = {
    "bad_body": 400,
    "unauthorized": 401,
    "unknown_detector": 404,
    "timed_out": 408,
    "stale_detector": 409,
    "over_limit": 413,
    "bad_argument": 422,
    "bad_shape": 422,
    "not_finite": 422,
    "spec_mismatch": 422,
    "overloaded": 503,
    "backend_unavailable": 503,
}
ERROR_CODES = (*STATUSES, "not_found", "method_not_allowed", BoxwrightError.code)
"""Every code that an answer can have."""
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}
_MAX_MESSAGE, _MAX_FIELD = 700, 200  # in bytes; with escapes, both stay under 2 kB


@dataclass(frozen=True)
class Error:
    """Every error has this shape."""

    error: str
    """A sentence that names the cause."""
    code: str
    """A stable word for programs to test."""
    field: str | None
    """The argument at fault, such as `heads[1]`."""


class Refusal(NamedTuple):
    status: int
    error: Error
    headers: Mapping[str, str] | None

    def response(self) -> Response:
        return Response(dump_json(self.error), self.status, self.headers, JSON.media_type)


def refusal(error: Exception, scope: Scope) -> Refusal:
    if isinstance(error, HTTPException):
        phrase = HTTPStatus(error.status_code).phrase
        message = f"{phrase}: {scope['method']} {describe_value(scope['path'])}. /docs lists the routes."
        return Refusal(error.status_code, Error(message, phrase.lower().replace(" ", "_"), None), error.headers)
    if isinstance(error, MemoryError) and not isinstance(error, OverloadedError):
        error = OverloadedError("The server is out of memory.")
    if not isinstance(error, BoxwrightError):
        error = BoxwrightError("The server failed. Its log has the cause, under this answer's X-Request-ID.")
    status = STATUSES.get(error.code, 500)
    body = Error(_shorten(str(error), _MAX_MESSAGE), error.code, error.field and _shorten(error.field, _MAX_FIELD))
    return Refusal(status, body, _HEADERS.get(status))


def _shorten(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
