"""A request and its reply as HTTP has them, whichever library carries them."""

import os
from collections.abc import Container, Iterator

from boxwright.core.errors import describe_value
from boxwright.protocol import frames
from boxwright.protocol.headers import CALL_ID, REQUEST_ID
from boxwright_client.errors import Reply, ServerError

_JOINED_BYTES = 2**17  # up to this, a copy is cheaper than a write for each piece
_CHUNK_BYTES = 2**20  # the time-out applies to each


class Request:
    """One attempt, with an id of its own. It is a POST if it has a frame, whose arrays are read where they lie."""

    def __init__(self, path: str, frame: frames.Pieces | None, shared_headers: Container[str]) -> None:
        self.path, self._frame, self._id = path, frame or [], os.urandom(8).hex()
        self.method = "GET" if frame is None else "POST"
        self._id_headers = (CALL_ID,) if REQUEST_ID.lower() in shared_headers else (CALL_ID, REQUEST_ID)
        self.headers = dict.fromkeys(self._id_headers, self._id)
        self._size = sum(map(len, self._frame))
        if frame is not None:
            self.headers |= {"Content-Type": frames.MEDIA_TYPE, "Content-Length": str(self._size)}

    def chunks(self) -> Iterator[bytes | memoryview]:
        if 0 < self._size <= _JOINED_BYTES:
            yield b"".join(self._frame)
            return
        for piece in self._frame:
            for start in range(0, len(piece), _CHUNK_BYTES):
                yield piece[start : start + _CHUNK_BYTES]

    def check_reply(self, reply: Reply) -> Reply:
        """Refuse a reply that carries another request's id. A proxy may have put its own in `X-Request-ID`."""
        for name in self._id_headers:
            if (ids := reply.headers.get(name.lower())) is not None:
                if self._id in ids:
                    break
                raise ServerError(
                    f"The answer to {self.path} is another request's: its {name} is {describe_value(ids)}, not "
                    f"{self._id!r}. Something on the way is sharing a connection, or caching answers."
                )
        return reply
