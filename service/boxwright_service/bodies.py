"""Turn bytes into messages and back, as JSON or as a binary frame."""

import codecs
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import orjson

from boxwright.core.budget import Budget
from boxwright.core.errors import BadBodyError, OverLimitError, describe_value
from boxwright.protocol import frames
from boxwright.protocol.json_text import dump_json
from boxwright_service.large_json import CutText, dump_in_pieces
from boxwright_service.limits import MAX_JSON_DEPTH, Limits

Body = bytes | memoryview
Headers = dict[bytes, bytes]
"""A request's, by their names in lower case."""

_SMALL_TEXT, _SMALL_ANSWER_VALUES = 2**17, 2**16


class Room(NamedTuple):
    """What bounds the writing of one answer."""

    values: int
    """The most that it can hold."""
    text_bytes: float
    limits: Limits
    budget: Budget


class Format(NamedTuple):
    media_type: str
    load: Callable[[Body, Limits, Budget], Any]
    dump: Callable[[object, Room], frames.Pieces]

    def message(self, body: Body, limits: Limits, budget: Budget) -> dict[str, Any]:
        message = self.load(body, limits, budget)
        if not isinstance(message, dict):
            raise BadBodyError(f"The body must be an object of arguments, not {describe_value(message)}.")
        if len(body) > min(limits.max_list_items, _SMALL_TEXT):
            limits.check_contents(message, budget)
        return message


def _load_json(body: Body, limits: Limits, budget: Budget) -> Any:
    text, cut = body[3:] if body[:3] == codecs.BOM_UTF8 else body, None
    try:
        if len(text) <= min(limits.max_json_values, _SMALL_TEXT):
            return orjson.loads(text)
        return (cut := CutText(memoryview(text), limits, budget)).load(orjson.loads)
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
        cause = f"{error.msg}, at byte {cut.locate(len(error.doc[: error.pos].encode())):,}" if cut else error
        raise BadBodyError(f"The body is not JSON: {cause}.{hint}") from None


def _dump_json(message: object, room: Room) -> frames.Pieces:
    pieces: frames.Pieces = []
    size = 0
    for piece in [dump_json(message)] if room.values <= _SMALL_ANSWER_VALUES else dump_in_pieces(message):
        if (size := size + len(piece)) > room.text_bytes:
            raise OverLimitError(
                f"The answer's JSON is longer than the request by over the limit of {room.limits.max_answer_bytes:,} "
                "bytes (max_answer_bytes). Ask for its tensors as bytes, or send less at a time."
            )
        if len(piece) > _SMALL_TEXT:
            room.budget.check_time()
        pieces.append(piece)
    return pieces


def _load_frame(body: Body, limits: Limits, budget: Budget) -> Any:
    header, data = frames.split(body)
    if len(header) <= min(limits.max_json_values, _SMALL_TEXT):
        return frames.read_header(bytes(header), data)
    return CutText(header, limits, budget).load(partial(frames.read_header, data=data))


def _dump_header(message: object, describe: Callable[[Any], Any]) -> bytes:
    return orjson.dumps(message, describe, orjson.OPT_PASSTHROUGH_DATACLASS)


JSON = Format("application/json", _load_json, _dump_json)
FRAME = Format(frames.MEDIA_TYPE, _load_frame, lambda message, _: frames.pieces(message, _dump_header))


def formats_of(headers: Headers) -> tuple[Format, Format]:
    """The body's and the answer's. Anything not labelled as a frame is JSON, since `curl -d` labels a form."""
    given = FRAME if _media_type(headers, b"content-type") == FRAME.media_type else JSON
    return given, JSON if b"accept" in headers and _media_type(headers, b"accept") == JSON.media_type else given


def read_header(headers: Headers, name: bytes) -> str:
    return headers.get(name, b"").decode("latin-1")


def _media_type(headers: Headers, name: bytes) -> str:
    return read_header(headers, name).partition(";")[0].strip().lower()
