"""Ask for the API key on every route but the health checks, before any of the body is read."""

import hashlib
import hmac

from pydantic import SecretStr
from starlette.types import ASGIApp, Receive, Scope, Send

from boxwright.core.errors import UnauthorizedError
from boxwright_service.bodies import read_header
from boxwright_service.paths import HEALTH
from boxwright_service.tracing import trace_of


class RequireKey:
    def __init__(self, app: ASGIApp, key: SecretStr) -> None:
        self._app, self._digest = app, _digest(key.get_secret_value())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (trace := trace_of(scope)).path not in HEALTH:
            scheme, _, key = read_header(trace.request_headers, b"authorization").partition(" ")
            if scheme.lower() != "bearer":
                raise UnauthorizedError("This server needs an API key, sent as 'Authorization: Bearer KEY'.")
            if not hmac.compare_digest(_digest(key.strip()), self._digest):
                raise UnauthorizedError("The API key is wrong.")
        await self._app(scope, receive, send)


def _digest(key: str) -> bytes:
    """Hash a key. Digests have one length, so comparing them does not show the key's."""
    return hashlib.sha256(key.encode()).digest()
