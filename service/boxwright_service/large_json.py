"""Parse and write JSON that is too large for one call to a parser.

One call would hold Python's lock for seconds, and so hold up health checks, and would make an object of every number.
But all that is large in a valid message is its tensors. So those are cut out of the text and converted in pieces, and
the parser gets the rest.
"""

import os
import struct
from collections.abc import Callable, Iterator
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np
import orjson
import pybase64

from boxwright.core import MAX_AXES, Array, NumberLists, as_mapping
from boxwright.protocol import dump_json
from boxwright_service.limits import TENSOR_FIELDS, RequestBudget

_MIN_CUT_BYTES = 2**13  # A shorter tensor is not worth cutting out.
_PIECE_BYTES = 2**17
_PIECE_VALUES = 2**16
_VALUES_PER_CUT = 32  # Cutting out even a tiny tensor takes as long as parsing so many values.
_STRINGS_BETWEEN_CHECKS = 1024
_PARSER_BYTES_PER_BYTE = 8
_PARSER_BYTES_PER_VALUE = 128
_LONGEST_ESCAPE = len(r"\u0000")
_TENSOR_KEYS = {f'"{name}"'.encode() for name in TENSOR_FIELDS}
_MAX_KEY_LENGTH = max(map(len, _TENSOR_KEYS))
_SPACES = b" \t\r\n"
_QUOTE, _BACKSLASH, _OPEN, _CLOSE, _COMMA, _NINE = b'"\\[],9'


class _Cut(NamedTuple):
    """A stretch of the text that held a tensor, and the string that the parser sees in its place."""

    start: int
    end: int
    placeholder: str


class _Piece(NamedTuple):
    """A stretch of nested lists that ends with the outermost list, or else just before a comma."""

    text: bytes
    marks: bytes
    """All that it has besides numbers and spaces, and the comma after it."""
    final_depth: int


class CutText:
    """JSON with a placeholder for each long tensor. Whatever is wrong with the text is left in it, for the parser."""

    def __init__(self, text: memoryview, budget: RequestBudget) -> None:
        self._text = text
        self._budget = budget
        self._tensors: dict[str, NumberLists | memoryview] = {}
        self._cuts: list[_Cut] = []
        self._num_cut_values = 0
        self._cut_tensors()

    def load(self, parse: Callable[[bytes], Any]) -> Any:
        """Parse what is left of the text with `parse`, and put the tensors in their places."""
        root = [parse(self._join_rest())]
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
        for start, end, placeholder in self._cuts:
            if position > start:
                position += end - start - len(f'"{placeholder}"')
        return position

    def _join_rest(self) -> bytes:
        """Return the text with its placeholders, if one call can parse it within the limits."""
        parts: list[bytes | memoryview] = []
        position = 0
        for start, end, placeholder in self._cuts:
            parts.append(self._text[position:start])
            parts.append(f'"{placeholder}"'.encode())
            position = end
        parts.append(self._text[position:])
        self._budget.check_loose_json(size=sum(map(len, parts)))
        rest = b"".join(parts)
        num_values = rest.count(b",") + rest.count(b"[") + rest.count(b"{")
        self._budget.check_json(self._num_cut_values + num_values)
        num_objects = num_values + rest.count(b":")
        self._budget.check_loose_json(values=num_objects)
        self._budget.check_memory(_PARSER_BYTES_PER_BYTE * len(rest) + _PARSER_BYTES_PER_VALUE * num_objects)
        return rest

    def _cut_tensors(self) -> None:
        """Go from string to string. A tensor is a long stretch between two of them, or a long string after "data"."""
        text = self._text
        previous_end = 0
        key = b""
        for count, (start, end) in enumerate(_find_strings(text)):
            if start - previous_end >= _MIN_CUT_BYTES:
                self._cut_lists(previous_end, start, key)
            is_long = end - start >= _MIN_CUT_BYTES
            if is_long and key == b'"data"' and _is_colon(text, previous_end, start):
                self._cut_base64(start, end)
            previous_end = end
            key = bytes(text[start : min(end, start + _MAX_KEY_LENGTH)])
            if count % _STRINGS_BETWEEN_CHECKS == 0:
                self._budget.check_loose_json(values=count)
                self._budget.check_time()
        if len(text) - previous_end >= _MIN_CUT_BYTES:
            self._cut_lists(previous_end, len(text), key)

    def _cut(self, start: int, end: int, tensor: NumberLists | memoryview) -> None:
        placeholder = os.urandom(12).hex()  # No caller can guess it, and so put it in a string of its own.
        self._tensors[placeholder] = tensor
        self._cuts.append(_Cut(start, end, placeholder))

    def _cut_base64(self, start: int, end: int) -> None:
        text = self._text[start + 1 : end - 1]
        self._budget.reserve(len(text) * 3 // 4)
        try:
            data = pybase64.b64decode(text, validate=True)
        except ValueError:  # Some encoders wrap their lines, or escape `/`, `+` and `=`.
            try:
                self._budget.check_memory(len(text))
                data = pybase64.b64decode(_unescape(text), validate=True)
            except ValueError:
                return
        self._cut(start, end, memoryview(data))

    def _cut_lists(self, start: int, stop: int, key: bytes) -> None:
        """Cut the tensors out of a stretch that has no strings, and that follows the string `key`."""
        opening = _find_list(self._text, start, stop)
        if opening is not None and _is_colon(self._text, start, opening):
            if key == b'"heads"':
                start = opening + 1
            elif key not in _TENSOR_KEYS:
                return
        for _ in range(self._budget.limits.max_heads):
            self._budget.check_loose_json(values=len(self._cuts) * _VALUES_PER_CUT)
            opening = _find_list(self._text, start, stop)
            if opening is None:
                return
            parsed = self._parse_lists(opening, stop)
            if parsed is None:
                return
            end, tensor = parsed
            self._cut(opening, end, tensor)
            start = end

    def _parse_lists(self, start: int, stop: int) -> tuple[int, NumberLists] | None:
        """Return the end and the values of the lists that open at `start`, or None if they are not a tensor."""
        structure = bytearray()
        parts: list[Array] = []
        num_values = self._num_cut_values
        depth = 0
        num_axes = 0
        piece_bytes = _MIN_CUT_BYTES  # The first piece is short, in case the tensor is.
        is_whole = True
        while depth or not parts:
            self._budget.check_time()
            text, marks, final_depth = _take_piece(bytes(self._text[start : min(start + piece_bytes, stop)]), depth)
            if not parts:
                num_axes = len(marks) - len(marks.lstrip(b"["))
            num_commas = marks.count(b",")
            num_values += num_commas + marks.count(b"[")
            self._budget.check_json(num_values)
            has_other_marks = bool(marks.translate(None, b"[],"))
            if not marks or has_other_marks or not 0 < num_axes <= MAX_AXES:
                return None
            num_numbers = num_commas if final_depth else num_commas + 1
            balanced = b"[" * depth + text + b"]" * final_depth
            part = _parse_numbers(balanced, num_axes, num_numbers)
            if part is None:
                return None
            self._budget.reserve(2 * part.nbytes)
            parts.append(part)
            structure += marks
            if is_whole and (b"." in text or b"e" in text or b"E" in text):
                is_whole = False
            start += len(text) + len(b",") if final_depth else len(text)
            depth = final_depth
            piece_bytes = _PIECE_BYTES
        shape = _find_shape(structure, num_axes)
        if shape is None:
            return None
        self._num_cut_values = num_values
        return start, NumberLists(np.concatenate(parts).reshape(shape), is_whole)


def dump_in_pieces(value: Any) -> Iterator[bytes]:
    """Yield what `dump_json` returns, a little at a time."""
    if hasattr(value, "__dataclass_fields__"):
        value = as_mapping(value)
    if isinstance(value, dict) and value:
        for index, (key, item) in enumerate(value.items()):
            yield (b"," if index else b"{") + dump_json(key) + b":"
            yield from dump_in_pieces(item)
        yield b"}"
    elif isinstance(value, np.ndarray | list | tuple) and len(value):
        step = _count_items_per_piece(value[0])
        for start in range(0, len(value), step or 1):
            yield b"," if start else b"["
            if step:
                yield dump_json(value[start : start + step])[1:-1]
            else:
                yield from dump_in_pieces(value[start])
        yield b"]"
    else:
        yield dump_json(value)


def _count_items_per_piece(item: object) -> int:
    """Return how many such items of a list to write at once, or 0 if each must itself be written in pieces."""
    if isinstance(item, np.ndarray):
        return _PIECE_VALUES // max(item.size, 1)
    return _PIECE_VALUES if np.isscalar(item) else 0


def _find_strings(text: memoryview) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each string, with its quotes."""
    opening = None
    starts_escaped = False
    for boundary in range(0, len(text), _PIECE_BYTES):
        start = boundary + 1 if starts_escaped else boundary
        piece = bytes(text[start : boundary + _PIECE_BYTES])
        starts_escaped = False
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            starts_escaped = piece[-1] == _BACKSLASH
        quote = piece.find(_QUOTE)
        while quote >= 0:
            if opening is None:
                opening = start + quote
            else:
                yield opening, start + quote + 1
                opening = None
            quote = piece.find(_QUOTE, quote + 1)
    if opening is not None:  # The last string has no end, so there is nothing to cut in it.
        yield opening, opening
        yield len(text), len(text)


def _is_colon(text: memoryview, start: int, end: int) -> bool:
    """Return whether a stretch of the text is only the colon between a key and its value."""
    return end - start < _MIN_CUT_BYTES and bytes(text[start:end]).strip(_SPACES) == b":"


def _find_list(text: memoryview, start: int, stop: int) -> int | None:
    """Return where a list opens, if one does soon after `start`."""
    offset = bytes(text[start : min(start + _MIN_CUT_BYTES, stop)]).find(_OPEN)
    return None if offset < 0 else start + offset


def _take_piece(text: bytes, depth: int) -> _Piece:
    """Cut nested lists where they end, or else before their last comma. `text` starts `depth` lists deep."""
    characters = np.frombuffer(text, np.uint8)
    mark_positions = ((characters == _COMMA) | (characters > _NINE)).nonzero()[0]
    marks = characters.take(mark_positions)
    brackets = ((marks == _OPEN) | (marks == _CLOSE)).nonzero()[0]
    depths = depth + np.where(marks[brackets] == _OPEN, 1, -1).cumsum()
    closings = (depths == 0).nonzero()[0]
    if len(closings):
        last = brackets[closings[0]]
        return _Piece(text[: mark_positions[last] + 1], marks[: last + 1].tobytes().translate(None, b"eE"), 0)
    kept_marks, comma, _ = marks.tobytes().rpartition(b",")
    final_depth = depth + kept_marks.count(b"[") - kept_marks.count(b"]")
    return _Piece(text[: text.rfind(b",")], (kept_marks + comma).translate(None, b"eE"), final_depth)


def _parse_numbers(text: bytes, num_axes: int, count: int) -> Array | None:
    """Return the numbers in nested lists, or None unless they are valid JSON with `count` numbers, all equally deep."""
    try:
        values = orjson.loads(text)
        for _ in range(num_axes - 1):
            values = reduce(iadd, values, [])
        return np.frombuffer(struct.Struct(f"{count}d").pack(*values))
    except (TypeError, ValueError, struct.error):
        return None


def _find_shape(structure: bytearray, num_axes: int) -> list[int] | None:
    """Return the shape of lists that have these brackets and commas, or None if they are ragged."""
    shape: list[int] = []
    item = b""
    for rank in range(1, num_axes + 1):
        first_list = structure[num_axes - rank : structure.find(b"]" * rank) + rank]
        length = max((len(first_list) - 1) // (len(item) + 1), 1)
        item = b"[" + (item + b",") * (length - 1) + item + b"]"
        if first_list != item:
            return None
        shape.insert(0, length)
    return shape if len(item) == len(structure) else None


def _unescape(text: memoryview) -> bytearray:
    """Return what a JSON string's content stands for, less its line breaks."""
    plain = bytearray()
    start = 0
    while start < len(text):
        piece = bytes(text[start : start + _PIECE_BYTES])
        last_escape = piece.rfind(b"\\", -_LONGEST_ESCAPE)
        if len(piece) == _PIECE_BYTES and last_escape > 0:  # It may go on in the next piece.
            piece = piece[:last_escape]
        plain += orjson.loads(b'"' + piece + b'"').encode().translate(None, b"\r\n")
        start += len(piece)
    return plain
