"""The access log. A line is written after its answer has gone, where uvicorn's own would keep the caller waiting."""

import logging
from urllib.parse import quote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_log = logging.getLogger("boxwright.access")


class AccessLog:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        status = 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, noting)
        finally:
            caller = "{}:{}".format(*scope["client"]) if scope.get("client") else "-"
            _log.info("%s %s %s %d", quote(caller, ":"), scope["method"], quote(scope["path"]), status)
