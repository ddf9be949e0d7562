"""Turn an exchange into an httpx request, without the parsing and copying that httpx would repeat each time."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx

from boxwright.wire import frames
from boxwright_client.exchanges import Exchange

_CHUNK_BYTES = 2**20  # each is copied on its way to the socket, which is cheap while it fits the cache


class _Frame(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A frame as a request's body, which reads the caller's arrays where they lie."""

    def __init__(self, pieces: frames.Pieces) -> None:
        self._pieces, self.size = pieces, sum(map(len, pieces))

    def __iter__(self) -> Iterator[bytes]:
        if self.size <= _CHUNK_BYTES:
            yield b"".join(self._pieces)
            return
        for piece in self._pieces:
            for start in range(0, len(piece), _CHUNK_BYTES):
                yield bytes(piece[start : start + _CHUNK_BYTES])

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


class _Cookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """Skip an answer that sets no cookie. httpx would take a twentieth of a `detect` to find that out."""
        if "set-cookie" in response.headers:
            super().extract_cookies(response)


class Requests:
    def __init__(self, http: httpx.Client | httpx.AsyncClient) -> None:
        http.cookies.__class__ = _Cookies  # assigning an instance would copy it into the base class
        self._http = http
        self._models: dict[str, httpx.Request] = {}

    def of(self, exchange: Exchange[Any]) -> httpx.Request:
        if exchange.frame is None:
            return self._http.build_request("GET", exchange.path)
        if (model := self._models.get(exchange.path)) is None or self._http.cookies:  # those may have changed
            model = self._http.build_request("POST", exchange.path, headers={"Content-Type": frames.MEDIA_TYPE})
            self._models[exchange.path] = model
        frame = _Frame(exchange.frame)
        request = httpx.Request("POST", model.url, headers=model.headers, stream=frame, extensions=model.extensions)
        request.headers["Content-Length"] = str(frame.size)
        return request
