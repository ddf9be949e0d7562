"""Turn bytes into messages and back, as JSON or as a binary frame."""

import codecs
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import orjson
from starlette.requests import Request

from boxwright.errors import BadBodyError, OverLimitError, describe_value
from boxwright.wire import frames
from boxwright.wire.json_text import dump_json
from boxwright_service.limits import Limits

Body = bytes | memoryview

MAX_JSON_DEPTH = 1024
"""orjson's own. No request needs more than a dozen."""
_COUNTED_AT_ONCE = 2**18


class Format(NamedTuple):
    media_type: str
    load: Callable[[Body], Any]
    dump: Callable[[object], bytes]
    json_in: Callable[[Body], Body]

    def message(self, body: Body, limits: Limits) -> dict[str, Any]:
        _count_values(self.json_in(body), limits)
        message = self.load(body)
        if not isinstance(message, dict):
            raise BadBodyError(f"The body must be an object of arguments, not {describe_value(message)}.")
        return message


def _count_values(text: Body, limits: Limits) -> None:
    """Once parsed, a value of two bytes can take eighty. Each follows a comma or an opening bracket."""
    if len(text) <= limits.max_json_values:
        return
    characters, count = np.frombuffer(text, np.uint8), 0
    for start in range(0, len(text), _COUNTED_AT_ONCE):
        some = characters[start : start + _COUNTED_AT_ONCE]
        count += sum(int(np.count_nonzero(some == mark)) for mark in b",[{")
        limits.check_json(count)


def _load_json(body: Body) -> Any:
    try:
        return orjson.loads(body[3:] if body[:3] == codecs.BOM_UTF8 else body)
    except orjson.JSONDecodeError as error:
        if "depth limit" in error.msg:
            raise OverLimitError(f"The JSON is nested over {MAX_JSON_DEPTH:,} deep (max_json_depth).") from None
        if "memory" in error.msg:
            raise MemoryError from None
        near = error.doc[error.pos : error.pos + 12]
        if near.lstrip("-").startswith(("NaN", "Infinity")):
            hint = " JSON has only finite numbers; send such a tensor as base64."
        elif body[: len(frames.MAGIC)] == frames.MAGIC:
            hint = f" A binary frame needs the Content-Type {frames.MEDIA_TYPE}."
        else:
            hint = ""
        raise BadBodyError(f"The body is not JSON: {error}.{hint}") from None


JSON = Format("application/json", _load_json, dump_json, lambda body: body)
FRAME = Format(frames.MEDIA_TYPE, frames.unpack, frames.pack, lambda body: frames.split(body)[0])


def formats_of(request: Request) -> tuple[Format, Format]:
    """The body's and the answer's. Anything not labelled as a frame is JSON, since `curl -d` labels a form."""
    given = FRAME if _media_type(request, "content-type") == FRAME.media_type else JSON
    return given, JSON if _media_type(request, "accept") == JSON.media_type else given


def _media_type(request: Request, header: str) -> str:
    return request.headers.get(header, "").partition(";")[0].strip().lower()
