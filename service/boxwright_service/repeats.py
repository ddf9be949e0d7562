"""Read a stream of sparse frames without checking the same things again for each.

One camera's frames have the same header, but for how many rows were sent and where they lie. So the rest is read once.
A frame that is in any way unusual is left to the usual reader, which also explains any fault.
"""

import copy
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from boxwright.core.cache import LruCache
from boxwright.core.tensor_forms import Sparse
from boxwright.postprocess.calls import Detect
from boxwright.protocol import frames
from boxwright_service.bodies import Body

_NUMBER = rb"(0|[1-9][0-9]{0,8})"
_SPAN = rb'"data":\{"start":%b,"length":%b\}' % (_NUMBER, _NUMBER)
_TENSORS = re.compile(
    rb'"indices":\{"dtype":"int32","shape":\[%b\],%b\},"values":\{"dtype":"(\w+","shape":\[)\1(,[0-9]+\]),%b'
    % (_NUMBER, _SPAN, _SPAN)
)
"""A sparse head's two tensors, as the SDK and the example client write them. The fourth and fifth groups never vary."""
_KEYS_OF_A_HEAD = [b"indices", b"data", b"start", b"values", b"data", b"start"]
_STEP = _TENSORS.groups + 1
_MAX_HEADER, _MAX_ROWS = 2**14, 2**16  # with the size of the cache, these bound the memory that it keeps
_INDEX = np.dtype("<i4")


class _Form(NamedTuple):
    """All that stays the same of one sparse head."""

    position: int
    shape: tuple[int, ...]
    gated_at: float
    dtype: np.dtype[Any]
    depth: int
    rows: int
    """In the whole batch."""
    twin: int
    """The first of the plan's heads that holds the same rows, which may be this one."""


class Repeats:
    def __init__(self) -> None:
        self._known = LruCache[tuple[bytes, ...], tuple[Detect, list[_Form]]](64)

    def read(self, frame: Body, read_in_full: Callable[[], Any]) -> Detect:
        """Return a frame's call, and do without `read_in_full` if one like it has been read before."""
        header, data = frames.split(frame)
        parts = _TENSORS.split(bytes(header).rstrip(b" ")) if len(header) <= _MAX_HEADER else []
        known = self._known.get(key := (*parts[::_STEP], *parts[4::_STEP], *parts[5::_STEP]))
        if known and (heads := _view_heads(known[1], parts, data)):
            return _with_heads(known[0], heads)
        call: Detect = read_in_full()
        if not known and len(parts) // _STEP == len(call.heads) and (forms := _describe_heads(call, bytes(header))):
            nothing = [Sparse(form.shape, np.empty(0), np.empty(0), form.gated_at) for form in forms]
            self._known.put(key, (_with_heads(call, nothing), forms))
        return call


def _with_heads(call: Detect, heads: list[Sparse]) -> Detect:
    """Return that call for another frame, whose heads have been checked and are in the plan's order."""
    other = copy.copy(call)
    other.heads = tuple(heads)
    other.job = replace(call.job, arrays=heads, heads=heads)
    return other


def _describe_heads(call: Detect, header: bytes) -> list[_Form]:
    """Return the form of each of the plan's heads, or none if the header's bytes cannot be trusted to show them all."""
    plan, levels = call.job.plan, call.job.plan.layout.level_of_head
    # The pattern's matches are the heads, in order, if there is no other span and no key is given twice. Other spans
    # would matter too: the same header could stand before other priors.
    keys = re.findall(rb'"(start|indices|values|data|heads)"', header)
    is_plain = keys == [b"heads", *_KEYS_OF_A_HEAD * len(plan.heads)] and b"\\" not in header
    if not (is_plain and all(head.is_sparse for head in plan.heads) and call.job.num_rows <= _MAX_ROWS):
        return []
    return [
        _Form(
            head.position, one.shape, one.gated_at, head.dtype, head.shape.depth, len(one) * head.count_rows(one), twin
        )
        for head, one, twin in zip(plan.heads, call.job.arrays, map(levels.index, levels), strict=True)
    ]


def _view_heads(forms: list[_Form], parts: list[bytes], data: memoryview) -> list[Sparse] | None:
    """Return the heads in the plan's order, or None if anything that varies is unsound."""
    heads, free = list[Sparse](), len(data)
    for position, shape, gated_at, dtype, depth, rows, twin in forms:
        _, count, start, length, _, _, values_start, values_length = parts[position * _STEP : (position + 1) * _STEP]
        try:
            indices = np.ndarray(sent := int(count), _INDEX, data, int(start))
            values = np.ndarray((sent, depth), dtype, data, int(values_start))
        except (TypeError, ValueError):  # it lies outside the data
            return None
        free -= indices.nbytes + values.nbytes
        if indices.nbytes != int(length) or values.nbytes != int(values_length):
            return None
        if twin < len(heads):
            if indices.tobytes() != heads[twin].indices.tobytes():
                return None
        elif sent and (indices.item(0) < 0 or indices.item(-1) >= rows or 0 in (indices[1:] > indices[:-1]).tobytes()):
            return None
        heads.append(Sparse(shape, indices if indices.flags.aligned else indices.copy(), values, gated_at))
    return heads if free >= 0 else None
