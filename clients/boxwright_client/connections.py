"""Connections by httpx. Each is kept to the process and the event loop that opened it."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import anyio
import httpx

from boxwright.core.errors import BadArgumentError, TimedOutError
from boxwright_client.addresses import Address
from boxwright_client.errors import Reply, from_failure
from boxwright_client.messages import Request

Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

_USUAL_LIMITS = httpx.Limits(max_connections=100, max_keepalive_connections=20)  # as httpx's own
_IDLE_HEADERS = ("Accept", "Accept-Encoding", "Connection")  # httpx's defaults. Each costs both sides time


class _Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, request: Request) -> None:
        self._request = request

    def __iter__(self) -> Iterator[bytes]:
        return map(bytes, self._request.chunks())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


class _Connections(Generic[Http]):
    """Makes httpx clients that share their settings, certificates and cookies, but no connection."""

    _http_class: type[Http]
    _transport_class: Callable[..., Any]

    def __init__(self, address: Address, headers: httpx.Headers, settings: dict[str, Any]) -> None:
        """`settings` are httpx's keywords."""
        tls = {name: settings.pop(name) for name in ("verify", "cert") if name in settings}
        self._address = address
        self._settings: dict[str, Any] = {"limits": _USUAL_LIMITS, **settings} | {
            "base_url": address.url,
            "cookies": httpx.Cookies(settings.get("cookies")).jar,
            "verify": httpx.create_ssl_context(**tls, trust_env=settings.get("trust_env", True)),  # it is slow to make
        }
        given = [settings.get("transport"), *(settings.get("mounts") or {}).values()]
        self._given_transports: list[Any] = list(filter(None, given))
        """The caller's own. They cannot be made again, so all these clients share them."""
        self._builder: Http = self._make_client()
        for name in _IDLE_HEADERS:
            del self._builder.headers[name]
        self._builder.headers.update(headers)
        self._models: dict[str, httpx.Request] = {}

    def _make_client(self) -> Http:
        if not (socket := self._address.socket):
            return self._http_class(**self._settings)
        shared = {name: self._settings[name] for name in ("limits", "verify")}
        return self._http_class(**self._settings | {"transport": self._transport_class(uds=socket, **shared)})

    def _build(self, request: Request) -> httpx.Request:
        """A POST's URL and headers are worked out once, which httpx would do for each."""
        if request.method == "GET":
            return self._builder.build_request("GET", request.path, headers=request.headers)
        if (model := self._models.get(request.path)) is None or self._builder.cookies:  # those may have changed
            model = self._models[request.path] = self._builder.build_request("POST", request.path)
        built = httpx.Request(
            "POST", model.url, headers=model.headers, stream=_Body(request), extensions=model.extensions
        )
        built.headers.update(request.headers)
        return built

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            timed_out = isinstance(error, httpx.TimeoutException) and not isinstance(error, httpx.ConnectTimeout)
            raise from_failure(error, self._address.name, timed_out=timed_out) from error


class Connections(_Connections[httpx.Client]):
    """A pool for each process. If a forked one shared its parent's sockets, either could read the other's answers."""

    _http_class, _transport_class = httpx.Client, httpx.HTTPTransport

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._pools: dict[int, httpx.Client] = {}  # a parent's is never touched: a lost thread may hold its lock

    def send(self, request: Request) -> Reply:
        with self._explaining():
            response = (self._pools.get(os.getpid()) or self._open_pool()).send(self._build(request))
        return request.check_reply(Reply(response.status_code, response.headers, response.content))

    def _open_pool(self) -> httpx.Client:
        if self._pools.keys() - {os.getpid()}:
            for transport in self._given_transports:
                transport.close()  # that ends only this process's hold on the sockets, and httpx's open new ones
        return self._pools.setdefault(os.getpid(), self._make_client())

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()


class _Pool:
    """One event loop's clients. Each takes one request at a time, so it has one connection."""

    def __init__(self, size: int | None) -> None:
        self.idle: list[httpx.AsyncClient] = []
        self.turns = anyio.Semaphore(size or 2**31, fast_acquire=True)
        self.lifetime: AsyncGenerator[None, None] | None = None
        """Closing this closes the pool. None once it has been."""


class AsyncConnections(_Connections[httpx.AsyncClient]):
    """A pool for each event loop.

    A request that is cancelled at the wrong moment costs httpx's own pool a connection for good. So each connection has
    a client to itself here, which goes with the request that it did not finish.
    """

    _http_class, _transport_class = httpx.AsyncClient, httpx.AsyncHTTPTransport

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._pools: dict[Hashable, _Pool] = {}

    async def send(self, request: Request) -> Reply:
        pool = self._pools.get(_identify_loop()) or await self._open_pool()
        await self._take_turn(pool)
        try:
            http = pool.idle.pop() if pool.idle else self._make_client()
            try:
                with self._explaining():
                    response = await http.send(self._build(request))
                reply = request.check_reply(Reply(response.status_code, response.headers, response.content))
            except BaseException:
                await self._discard(http)
                raise
            if pool.lifetime:
                pool.idle.append(http)
            else:
                await self._discard(http)
            return reply
        finally:
            pool.turns.release()

    async def _take_turn(self, pool: _Pool) -> None:
        if pool.turns.value:
            return pool.turns.acquire_nowait()
        with anyio.move_on_after(seconds := self._builder.timeout.pool):
            return await pool.turns.acquire()
        raise TimedOutError(
            f"All {self._settings['limits'].max_connections} of this client's connections to "
            f"{self._address.name} were busy for {seconds:g} seconds. Make fewer calls at once, or raise "
            "max_connections in its limits."
        )

    async def _discard(self, http: httpx.AsyncClient) -> None:
        if not self._given_transports:  # other calls are using those
            with anyio.CancelScope(shield=True):
                await http.aclose()

    async def _open_pool(self) -> _Pool:
        if self._pools and any(isinstance(one, httpx.AsyncHTTPTransport) for one in self._given_transports):
            raise BadArgumentError(
                "This client's transport has connections of another process or event loop. Make a client here, or "
                "leave transport out.",
                "transport",
            )
        pool = self._pools[_identify_loop()] = _Pool(self._settings["limits"].max_connections)
        pool.lifetime = self._close_with_loop(_identify_loop(), pool)
        await anext(pool.lifetime)
        return pool

    async def _close_with_loop(self, loop: Hashable, pool: _Pool) -> AsyncGenerator[None, None]:
        """An event loop closes its unfinished generators as it ends, which is the last chance to close its sockets."""
        try:
            yield
        finally:
            self._pools.pop(loop).lifetime = None
            with anyio.CancelScope(shield=True):
                for resource in (*pool.idle, *self._given_transports):
                    await resource.aclose()

    async def aclose(self) -> None:
        if (pool := self._pools.get(_identify_loop())) and pool.lifetime:
            await pool.lifetime.aclose()


def _identify_loop() -> Hashable:
    """A forked process can go on with a copy of its parent's loop."""
    return os.getpid(), anyio.lowlevel.current_token()
