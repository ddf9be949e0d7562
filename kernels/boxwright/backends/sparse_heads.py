"""Put a call's heads into the sparse form for the SDK, with the gate that would decode them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from boxwright.backends import native
from boxwright.backends.numpy import decoder
from boxwright.base.arrays import Array
from boxwright.base.quantized import Quantized
from boxwright.operators.detect import Detect
from boxwright.plan import Plan, within_sparse_limits
from boxwright.specs.heads import Head, Stored
from boxwright.wire.sparse import Sparse

Gate = Callable[[Plan, list[Stored]], list[Array]]

_CPU_GATE: Gate = decoder.gate_rows if native.WHY_NO_CORE else native.gate_rows
_INDEX = np.dtype(np.int32)
_DESCRIPTION_BYTES = 128  # about what the form adds to a header


def to_sparse_heads(call: Detect, gate: Gate = _CPU_GATE) -> list[Sparse] | None:
    """Return the heads in the caller's order, or None if the sparse form would not do, or would not be smaller."""
    plan, arrays = call.plan, call.arrays
    if call.needs_every_row or plan.has_sparse_heads or not arrays[0].size or not within_sparse_limits(plan, arrays):
        return None
    levels = zip(plan.layout.levels, gate(plan, arrays), strict=True)
    numbers = {span.head: passing for level, passing in levels for span in level if span}
    size = sum(
        len(numbers[at]) * (head.shape.depth * head.dtype.itemsize + _INDEX.itemsize) + _DESCRIPTION_BYTES
        for at, head in enumerate(plan.heads)
    )
    if size >= sum(array.nbytes for array in arrays):
        return None
    sparse = {}
    for at, (head, array) in enumerate(zip(plan.heads, arrays, strict=True)):
        given, values = call.heads[head.position], _gather_rows(head, array, numbers[at])
        stored = replace(given, array=values) if isinstance(given, Quantized) else values
        sparse[head.position] = Sparse(
            array.shape, numbers[at].astype(_INDEX, copy=False), stored, plan.lowest_threshold
        )
    return [sparse[position] for position in range(len(sparse))]


def _gather_rows(head: Head, array: Array, numbers: Array) -> Array:
    """Return `[G, depth]` stored values, for `G` numbers of the form `image * rows + row`."""
    shape, anchors = head.shape, head.shape.anchors or 1
    image, anchor, *cell = np.unravel_index(numbers, (len(array), anchors, *(shape.grid or [head.count_rows(array)])))
    if array.ndim == 5:
        return np.asarray(array[(image, anchor, *cell)])
    channels = array if head.channels_last else array.transpose(0, *range(2, array.ndim), 1)
    by_anchor = channels[..., anchors * shape.has_ious :].reshape(*channels.shape[:-1], anchors, -1)
    values: Array = by_anchor[(image, *cell, anchor)]
    return np.column_stack([channels[(image, *cell, anchor)], values]) if shape.has_ious else values
