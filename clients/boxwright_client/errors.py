"""The errors that only a network brings, and the way from an HTTP failure to a typed error."""

import httpx

from boxwright.errors import (
    BackendError,
    BoxwrightError,
    InputError,
    OverLimitError,
    OverloadedError,
    TimedOutError,
    UnauthorizedError,
    describe_value,
)


class ConnectionFailedError(BoxwrightError, ConnectionError):
    """The server could not be reached, or the connection broke, on every attempt."""

    code = "connection_failed"


class ServerError(BoxwrightError):
    """The answer is neither a result nor an error that this SDK knows."""

    code = "server_error"


_KNOWN: list[type[BoxwrightError]] = [
    *InputError.__subclasses__(),
    OverloadedError,
    BackendError,
    UnauthorizedError,
    TimedOutError,
]
_BY_CODE = {kind.code: kind for kind in _KNOWN}
_BY_STATUS = {401: UnauthorizedError, 413: OverLimitError, 503: OverloadedError}
"""A proxy may send these in words of its own."""


def is_a_lost_backend(response: httpx.Response) -> bool:
    """Whether a proxy is saying that the server behind it died. Boxwright's own answers have a Server-Timing."""
    return response.status_code in (500, 502) and "server-timing" not in response.headers


def from_response(response: httpx.Response) -> BoxwrightError:
    try:
        body = response.json()
        return _BY_CODE[body["code"]](body["error"], body.get("field"))
    except (ValueError, KeyError, TypeError):
        message = f"{response.url.path} answered with status {response.status_code}: {describe_value(response.text)}."
        return _BY_STATUS.get(response.status_code, ServerError)(message)


def from_transport(error: httpx.RequestError, server: str) -> BoxwrightError:
    cause = str(error) or type(error).__name__
    if isinstance(error, httpx.TimeoutException) and not isinstance(error, httpx.ConnectTimeout):
        return TimedOutError(f"{server} did not answer in time ({cause}).")
    return ConnectionFailedError(f"The connection to {server} failed ({cause}).")
