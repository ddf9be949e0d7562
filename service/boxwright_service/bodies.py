"""Receive a body, and turn bytes into messages and back, as JSON or as a binary frame."""

import codecs
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import orjson
from starlette.requests import ClientDisconnect, Request

from boxwright.errors import BadBodyError, shown
from boxwright.fields import as_mapping
from boxwright.wire import frames
from boxwright_service.limits import Limits

Body = bytes | memoryview


class Format(NamedTuple):
    media_type: str
    load: Callable[[Body], Any]
    dump: Callable[[object], bytes]

    def message(self, body: Body) -> dict[str, Any]:
        message = self.load(body)
        if not isinstance(message, dict):
            raise BadBodyError(f"The body must be an object of arguments, not {shown(message)}.")
        return message


def _load_json(body: Body) -> Any:
    try:
        return orjson.loads(body[3:] if body[:3] == codecs.BOM_UTF8 else body)
    except orjson.JSONDecodeError as error:
        near = error.doc[error.pos : error.pos + 12]
        if near.lstrip("-").startswith(("NaN", "Infinity")):
            hint = " JSON has only finite numbers; send such a tensor as base64."
        elif body[: len(frames.MAGIC)] == frames.MAGIC:
            hint = f" A binary frame needs the Content-Type {frames.MEDIA_TYPE}."
        else:
            hint = ""
        raise BadBodyError(f"The body is not JSON: {error}.{hint}") from None


def _dump_json(message: object) -> bytes:
    return orjson.dumps(message, _plain, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATACLASS)


def _plain(value: object) -> object:
    """What orjson leaves to us: dataclasses, and arrays that are not contiguous."""
    return value.tolist() if isinstance(value, np.ndarray) else as_mapping(value)


JSON = Format("application/json", _load_json, _dump_json)
FRAME = Format(frames.MEDIA_TYPE, frames.unpack, frames.pack)


def formats_of(request: Request) -> tuple[Format, Format]:
    """The body's and the answer's. Anything not labelled as a frame is JSON, since `curl -d` labels a form."""
    given = FRAME if _media_type(request, "content-type") == FRAME.media_type else JSON
    return given, JSON if _media_type(request, "accept") == JSON.media_type else given


def _media_type(request: Request, header: str) -> str:
    return request.headers.get(header, "").partition(";")[0].strip().lower()


async def receive(request: Request, limits: Limits) -> Body:
    """Chunks go straight to their place. Room that is only claimed takes no memory until it is written."""
    limits.check_body(claimed := int(request.headers.get("content-length", 0)))
    room, size = np.empty(claimed, np.uint8), 0
    try:
        async for chunk in request.stream():
            limits.check_body(end := size + len(chunk))
            if end > len(room):
                room = np.concatenate([room[:size], np.empty(end, np.uint8)])
            room.data[size:end], size = chunk, end
    except ClientDisconnect:
        raise BadBodyError("The connection closed before the body ended.") from None
    return room.data[:size]
