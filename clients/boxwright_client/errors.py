"""The errors that only a network brings, and the way from an HTTP failure to a typed error."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from boxwright.core.errors import (
    BackendError,
    BoxwrightError,
    InputError,
    OverLimitError,
    OverloadedError,
    TimedOutError,
    UnauthorizedError,
    describe_value,
)


class Reply(NamedTuple):
    """What a server, or something on the way to it, answered."""

    status: int
    headers: Mapping[str, str]
    """By their names in lower case. Repeated ones are joined with commas."""
    body: bytes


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


def is_a_lost_backend(reply: Reply) -> bool:
    """Whether a proxy is saying that the server behind it died. Boxwright's own answers have a Server-Timing."""
    return reply.status in (500, 502) and "server-timing" not in reply.headers


def from_reply(reply: Reply, path: str) -> BoxwrightError:
    try:
        body = json.loads(reply.body)
        return _BY_CODE[body["code"]](body["error"], body.get("field"))
    except (ValueError, KeyError, TypeError):
        text = describe_value(reply.body.decode(errors="replace"))
        return _BY_STATUS.get(reply.status, ServerError)(f"{path} answered with status {reply.status}: {text}.")


def from_failure(error: Exception, server: str, *, timed_out: bool) -> BoxwrightError:
    """`timed_out` says that the server was reached, and then was silent."""
    cause = str(error) or type(error).__name__
    if timed_out:
        return TimedOutError(f"{server} did not answer in time ({cause}).")
    return ConnectionFailedError(f"The connection to {server} failed ({cause}).")
