"""The one place where errors become responses."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from boxwright.errors import BackendError, BoxwrightError, OverloadedError, shown
from boxwright_service.bodies import JSON

STATUSES = {
    "bad_body": 400,
    "unknown_detector": 404,
    "stale_detector": 409,
    "over_limit": 413,
    "bad_argument": 422,
    "bad_shape": 422,
    "not_finite": 422,
    "overloaded": 503,
    "backend_unavailable": 503,
}
_LONGEST_MESSAGE, _LONGEST_FIELD = 700, 200  # in bytes; with escapes, both stay under 2 kB

_log = logging.getLogger("boxwright")


@dataclass(frozen=True)
class Error:
    """Every error has this shape."""

    error: str
    """A sentence that names the cause."""
    code: str
    """A stable word for programs to test."""
    field: str | None
    """The argument at fault, such as `heads[1]`."""


def add_handlers(app: FastAPI) -> None:
    for kind in (BoxwrightError, HTTPException, MemoryError, Exception):
        app.add_exception_handler(kind, _handle)


async def _handle(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        phrase = HTTPStatus(error.status_code).phrase
        message = f"{phrase}: {request.method} {shown(request.scope['path'])}. /docs lists the routes."
        return _respond(error.status_code, Error(message, phrase.lower().replace(" ", "_"), None), error.headers)
    if isinstance(error, BackendError):
        _log.error("%s", error)
    if isinstance(error, MemoryError) and not isinstance(error, OverloadedError):
        error = OverloadedError("The server is out of memory.")
    if not isinstance(error, BoxwrightError):
        error = BoxwrightError("The server failed; its log has the cause.")  # Starlette raises it again, to be logged
    status = STATUSES.get(error.code, 500)
    body = Error(_cut(str(error), _LONGEST_MESSAGE), error.code, error.field and _cut(error.field, _LONGEST_FIELD))
    return _respond(status, body, {"Retry-After": "1"} if status == 503 else None)


def _respond(status: int, error: Error, headers: Mapping[str, str] | None) -> Response:
    return Response(JSON.dump(error), status, headers, JSON.media_type)


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
