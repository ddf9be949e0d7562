"""Read and write JSON that is too large for one call to a parser.

One call would hold Python's lock for seconds, and so hold up health checks, and would make an object of every number.
But all that is large in a sound message is its tensors. So those are cut out of the text and converted in pieces, and
the parser gets the rest.
"""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
import orjson
import pybase64

from boxwright.core.budget import Budget
from boxwright.core.tensor_forms import MAX_AXES, NumberLists
from boxwright.core.tensors import Array
from boxwright.core.validation import as_mapping
from boxwright.protocol.json_text import dump_json
from boxwright_service.limits import TENSOR_FIELDS, Limits

LONG = 2**13
"""The fewest bytes that are worth cutting out."""

_PIECE_BYTES, _PIECE_VALUES = 2**17, 2**16
_VALUES_FOR_A_CUT = 32  # cutting out even a tiny tensor takes as long as parsing so many
_SPACES = b" \t\r\n"
_LISTS_KEYS = {f'"{name}"'.encode() for name in TENSOR_FIELDS}
_MAX_KEY = max(map(len, _LISTS_KEYS))
_QUOTE, _BACKSLASH, _OPEN, _CLOSE, _COMMA, _NINE = b'"\\[],9'


class CutText:
    """JSON with a placeholder for each long tensor. Whatever is wrong with the text is left in it, for the parser."""

    def __init__(self, text: memoryview, limits: Limits, budget: Budget) -> None:
        self._text, self._limits, self._budget = text, limits, budget
        self._tensors: dict[str, NumberLists | memoryview] = {}
        self._cuts: list[tuple[int, int, str]] = []
        self._values = 0
        start, key = 0, b""
        for count, (opening, end) in enumerate(_find_strings(text)):
            if opening - start >= LONG:
                self._cut_lists(start, opening, key)
            if end - opening >= LONG and key == b'"data"' and _follows_colon(text, start, opening):
                self._cut_base64(opening, end)
            start, key = end, bytes(text[opening : min(end, opening + _MAX_KEY)])
            if not count % 1024:
                limits.check_loose_json(count, 0)
                budget.check_time()
        if len(text) - start >= LONG:
            self._cut_lists(start, len(text), key)

    def load(self, parse: Callable[[bytes], Any]) -> Any:
        """Parse what is left, and put the tensors in their places."""
        parts: list[bytes | memoryview] = []
        done = 0
        for start, end, name in self._cuts:
            parts += self._text[done:start], f'"{name}"'.encode()
            done = end
        parts.append(self._text[done:])
        self._limits.check_loose_json(0, size := sum(map(len, parts)))
        rest = b"".join(parts)
        self._limits.check_json(self._values + (values := sum(map(rest.count, (b",", b"[", b"{")))))
        self._limits.check_loose_json(values := values + rest.count(b":"), size)
        self._budget.check_memory(8 * size + 128 * values)
        root = [parse(rest)]
        pending: list[Any] = [root]
        while pending and self._tensors:
            node = pending.pop()
            for key, item in enumerate(node) if type(node) is list else node.items():
                if type(item) is list or type(item) is dict:
                    pending.append(item)
                elif type(item) is str and item in self._tensors:
                    node[key] = self._tensors.pop(item)
        return root[0]

    def locate(self, position: int) -> int:
        """Return where a byte of what was parsed lies in the whole text."""
        for start, end, name in self._cuts:
            position += end - start - len(name) - 2 if position > start else 0
        return position

    def _cut(self, start: int, end: int, tensor: NumberLists | memoryview) -> None:
        self._tensors[name := os.urandom(12).hex()] = tensor
        self._cuts.append((start, end, name))

    def _cut_base64(self, start: int, end: int) -> None:
        text = self._text[start + 1 : end - 1]
        self._budget.reserve(len(text) * 3 // 4)
        with suppress(ValueError):
            try:
                data = pybase64.b64decode(text, validate=True)
            except ValueError:  # some encoders wrap their lines, or escape `/`, `+` and `=`
                self._budget.check_memory(len(text))
                data = pybase64.b64decode(_unescape(text), validate=True)
            self._cut(start, end, memoryview(data))

    def _cut_lists(self, start: int, stop: int, key: bytes) -> None:
        """Cut the tensors out of a stretch that has no strings, and that follows the string `key`."""
        if (first := _find_list(self._text, start, stop)) is not None and _follows_colon(self._text, start, first):
            if key == b'"heads"':
                start = first + 1
            elif key not in _LISTS_KEYS:
                return
        for _ in range(self._limits.max_heads):
            self._limits.check_loose_json(len(self._cuts) * _VALUES_FOR_A_CUT, 0)
            first = _find_list(self._text, start, stop)
            if first is None or (found := self._read_lists(first, stop)) is None:
                return
            self._cut(first, start := found[0], found[1])

    def _read_lists(self, start: int, stop: int) -> tuple[int, NumberLists] | None:
        """Return the end and the values of the lists that open at `start`, if they are a tensor."""
        structure, parts = bytearray(), list[Array]()
        values, depth, axes, size, is_whole = self._values, 0, 0, LONG, True
        while depth or not parts:
            self._budget.check_time()
            piece, marks, after = _take_piece(bytes(self._text[start : min(start + size, stop)]), depth)
            axes, commas = axes or len(marks) - len(marks.lstrip(b"[")), marks.count(b",")
            self._limits.check_json(values := values + commas + marks.count(b"["))
            if not 0 < axes <= MAX_AXES or not marks or marks.translate(None, b"[],"):
                return None
            if (part := _parse_numbers(b"[" * depth + piece + b"]" * after, axes, commas + (not after))) is None:
                return None
            depth = after
            self._budget.reserve(2 * part.nbytes)
            parts.append(part)
            structure += marks
            is_whole = is_whole and not (b"." in piece or b"e" in piece or b"E" in piece)
            start, size = start + len(piece) + bool(depth), _PIECE_BYTES
        if (shape := _read_shape(structure, axes)) is None:
            return None
        self._values = values
        return start, NumberLists(np.concatenate(parts).reshape(shape), is_whole)


def _find_strings(text: memoryview) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each string, with its quotes."""
    opening, skipped = None, 0
    for start in range(0, len(text), _PIECE_BYTES):
        piece = bytes(text[start + skipped : start + _PIECE_BYTES])
        start, skipped = start + skipped, 0
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            skipped = piece[-1] == _BACKSLASH  # it escapes the next piece's first byte
        at = -1
        while (at := piece.find(_QUOTE, at + 1)) >= 0:
            if opening is None:
                opening = start + at
            else:
                yield opening, start + at + 1
                opening = None
    if opening is not None:
        yield opening, opening  # a string with no end, in which there is nothing to cut
        yield len(text), len(text)


def _follows_colon(text: memoryview, start: int, at: int) -> bool:
    return at - start < LONG and bytes(text[start:at]).strip(_SPACES) == b":"


def _find_list(text: memoryview, start: int, stop: int) -> int | None:
    """Return where a list opens, if one does soon."""
    at = bytes(text[start : min(start + LONG, stop)]).find(_OPEN)
    return None if at < 0 else start + at


def _take_piece(text: bytes, depth: int) -> tuple[bytes, bytes, int]:
    """Cut nested lists where they end, or else before their last comma. `text` starts `depth` lists deep.

    Return that piece, what it has besides numbers and spaces (with the comma), and the depth at its end.
    """
    characters = np.frombuffer(text, np.uint8)
    places = ((characters == _COMMA) | (characters > _NINE)).nonzero()[0]
    marks = characters.take(places)
    brackets = ((marks == _OPEN) | (marks == _CLOSE)).nonzero()[0]
    depths = depth + np.where(marks[brackets] == _OPEN, 1, -1).cumsum()
    if len(closed := (depths == 0).nonzero()[0]):
        last = brackets[closed[0]]
        return text[: places[last] + 1], marks[: last + 1].tobytes().translate(None, b"eE"), 0
    kept = marks.tobytes().rpartition(b",")
    depth += kept[0].count(b"[") - kept[0].count(b"]")
    return text[: text.rfind(b",")], (kept[0] + kept[1]).translate(None, b"eE"), depth


def _parse_numbers(text: bytes, axes: int, count: int) -> Array | None:
    """Return the numbers in nested lists, if they are sound JSON, and hold so many that all lie `axes` deep."""
    try:
        values = orjson.loads(text)
        for _ in range(axes - 1):
            values = reduce(iadd, values, [])
        return np.frombuffer(struct.Struct(f"{count}d").pack(*values))
    except (TypeError, ValueError, struct.error):
        return None


def _read_shape(structure: bytearray, axes: int) -> list[int] | None:
    """Return the shape of lists that have these brackets and commas, or None if they are ragged."""
    shape, item = list[int](), b""
    for axis in range(1, axes + 1):
        first = structure[axes - axis : structure.find(b"]" * axis) + axis]  # the first list with so many axes
        shape.insert(0, max((len(first) - 1) // (len(item) + 1), 1))
        if first != (item := b"[" + (item + b",") * (shape[0] - 1) + item + b"]"):
            return None
    return shape if len(item) == len(structure) else None


def _unescape(text: memoryview) -> bytearray:
    """Return what a JSON string's content stands for, less its line breaks."""
    plain, start = bytearray(), 0
    while piece := bytes(text[start : start + _PIECE_BYTES]):
        if len(piece) == _PIECE_BYTES and (escape := piece.rfind(b"\\", -6)) > 0:
            piece = piece[:escape]
        plain += orjson.loads(b'"' + piece + b'"').encode().translate(None, b"\r\n")
        start += len(piece)
    return plain


def dump_in_pieces(value: Any) -> Iterator[bytes]:
    """Yield what `dump_json` returns, a little at a time."""
    if hasattr(value, "__dataclass_fields__"):
        value = as_mapping(value)
    if isinstance(value, dict) and value:
        for at, (key, item) in enumerate(value.items()):
            yield (b"," if at else b"{") + dump_json(key) + b":"
            yield from dump_in_pieces(item)
        yield b"}"
    elif isinstance(value, np.ndarray | list | tuple) and len(value):
        first = value[0]
        if isinstance(first, np.ndarray):
            step = _PIECE_VALUES // max(first.size, 1)
        else:
            step = _PIECE_VALUES if np.isscalar(first) else 0
        for start in range(0, len(value), step or 1):
            yield b"," if start else b"["
            yield from [dump_json(value[start : start + step])[1:-1]] if step else dump_in_pieces(value[start])
        yield b"]"
    else:
        yield dump_json(value)
