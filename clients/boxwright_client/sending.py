"""Turn an exchange into an httpx request, and check that an answer is that request's own."""

import os
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

import httpx

from boxwright.errors import describe_value
from boxwright.wire import frames
from boxwright.wire.headers import CALL_ID, REQUEST_ID
from boxwright_client.errors import ServerError
from boxwright_client.exchanges import Exchange

_CHUNK_BYTES = 2**20  # each is copied on its way to the socket, which is cheap while it fits the cache
_IDLE_HEADERS = ("Accept", "Accept-Encoding", "Connection")  # httpx's defaults. Each costs both sides time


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


class Requests:
    """Builds requests without the parsing and copying that httpx would repeat for each."""

    def __init__(self, template: httpx.Client | httpx.AsyncClient, headers: Mapping[str, str]) -> None:
        for name in _IDLE_HEADERS:
            del template.headers[name]
        template.headers.update(headers)
        self._template = template
        self._id_headers = (CALL_ID,) if REQUEST_ID in template.headers else (CALL_ID, REQUEST_ID)
        self._models: dict[str, httpx.Request] = {}

    def build(self, exchange: Exchange[Any]) -> tuple[httpx.Request, str]:
        """Return the request for one attempt, and its id."""
        own = dict.fromkeys(self._id_headers, call_id := os.urandom(8).hex())
        if exchange.frame is None:
            return self._template.build_request("GET", exchange.path, headers=own), call_id
        if (model := self._models.get(exchange.path)) is None or self._template.cookies:  # those may have changed
            model = self._template.build_request("POST", exchange.path, headers={"Content-Type": frames.MEDIA_TYPE})
            del model.headers["Content-Length"]
            self._models[exchange.path] = model
        frame = _Frame(exchange.frame)
        headers = [*model.headers.raw, (b"Content-Length", b"%d" % frame.size)]
        headers += [(name.encode(), call_id.encode()) for name in own]
        return httpx.Request("POST", model.url, headers=headers, stream=frame, extensions=model.extensions), call_id

    def check_answer(self, response: httpx.Response, call_id: str) -> None:
        """Refuse an answer that carries another request's id. A proxy may have put its own in `X-Request-ID`."""
        for name in self._id_headers:
            if ids := response.headers.get_list(name, split_commas=True):
                if call_id in ids:
                    return
                raise ServerError(
                    f"The answer to {response.url.path} is another request's: its {name} is {describe_value(ids[0])}, "
                    f"not {call_id!r}. Something on the way is sharing a connection, or caching answers."
                )
