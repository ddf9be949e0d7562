"""Blocking connections by `http.client`, for a server that is reached directly and without TLS.

On loopback, httpx's layers take longer than all the rest of a `detect`. So it is kept for callers who need them.
"""

import os
import socket
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from http.cookiejar import CookieJar
from typing import Any
from urllib.request import Request as CookieRequest
from urllib.request import getproxies, proxy_bypass

import httpx

from boxwright_client import errors
from boxwright_client.addresses import Address
from boxwright_client.errors import Reply
from boxwright_client.messages import Request

_IDLE_SECONDS = 4  # uvicorn closes a connection after 5


def is_direct(address: Address, headers: httpx.Headers, settings: dict[str, Any]) -> bool:
    """Whether a client with these keywords for httpx would have no use for it."""
    url, is_number = address.url, not isinstance(settings["timeout"], httpx.Timeout | tuple)
    if (
        settings.keys() - {"timeout", "trust_env", "verify"}
        or not is_number
        or headers.keys() & {"accept-encoding", "host"}
    ):
        return False
    has_proxy = settings.get("trust_env", True) and getproxies().keys() & {"http", "all"} and not proxy_bypass(url.host)
    return url.scheme == "http" and not (url.userinfo or url.query) and bool(address.socket or not has_proxy)


class DirectConnections:
    """A pool for each process. If a forked one shared its parent's sockets, either could read the other's answers."""

    def __init__(self, address: Address, headers: httpx.Headers, timeout: float | None) -> None:
        self._address, self._timeout = address, timeout
        self._prefix = address.url.raw_path.decode().rstrip("/")
        self._headers = headers.raw + [(b"User-Agent", b"boxwright")] * (
            "user-agent" not in headers
        )  # gateways want one
        self._cookies, self._has_cookies = CookieJar(), False  # a load balancer may set one
        self._idle: dict[int, list[tuple[HTTPConnection, float]]] = {}

    def send(self, request: Request) -> Reply:
        idle = self._idle.setdefault(os.getpid(), [])
        with suppress(IndexError, errors.ConnectionFailedError):  # the server may have closed one that lay idle
            connection, since = idle.pop()
            if time.monotonic() < since + _IDLE_SECONDS:
                return self._exchange(connection, request, idle)
            connection.close()
            self.close()  # the rest are older still
        return self._exchange(self._connect(), request, idle)

    def _connect(self) -> HTTPConnection:
        connection = HTTPConnection(self._address.url.raw_host.decode(), self._address.url.port or 80, self._timeout)
        try:
            if self._address.socket:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(self._timeout)
                connection.sock.connect(self._address.socket)
            else:
                connection.connect()
        except OSError as error:
            connection.close()
            raise errors.from_failure(error, self._address.name, timed_out=False) from error
        return connection

    def _exchange(self, connection: HTTPConnection, request: Request, idle: list[Any]) -> Reply:
        """The connection is used again only if this ends well."""
        try:
            self._write(connection, request)
            reply = request.check_reply(self._read(connection, request))
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | HTTPException):
                raise errors.from_failure(
                    error, self._address.name, timed_out=isinstance(error, TimeoutError)
                ) from error
            raise
        if connection.sock:
            idle.append((connection, time.monotonic()))
        return reply

    def _write(self, connection: HTTPConnection, request: Request) -> None:
        connection.putrequest(request.method, self._prefix + request.path, skip_accept_encoding=True)
        headers: list[tuple[Any, Any]] = [*self._headers, *request.headers.items()]
        if self._has_cookies:
            self._cookies.add_cookie_header(asking := self._describe_for_cookies(request))
            headers += asking.header_items()
        for name, value in headers:
            connection.putheader(name, value)
        with suppress(ConnectionError):  # a server that refuses a large body may stop reading it, and say why
            connection.endheaders()
            for chunk in request.chunks():
                connection.send(chunk)

    def _read(self, connection: HTTPConnection, request: Request) -> Reply:
        with connection.getresponse() as response:
            headers: dict[str, str] = {}
            for name, value in response.headers.raw_items():
                key = name.lower()
                headers[key] = f"{headers[key]}, {value}" if key in headers else value
            if "set-cookie" in headers:
                self._cookies.extract_cookies(response, self._describe_for_cookies(request))
                self._has_cookies = True
            return Reply(response.status, headers, response.read())

    def _describe_for_cookies(self, request: Request) -> CookieRequest:
        return CookieRequest(f"http://{self._address.url.netloc.decode()}{self._prefix}{request.path}")

    def close(self) -> None:
        idle = self._idle.get(os.getpid(), [])
        with suppress(IndexError):
            while True:
                idle.pop()[0].close()
