"""Put a call's heads into the sparse form, with the gate that would decode them."""

from dataclasses import replace

import numpy as np

from boxwright.arrays import Array
from boxwright.calls import Detect
from boxwright.cpu.decoders import DECODERS
from boxwright.cpu.gates import gather
from boxwright.families.heads import Head
from boxwright.families.sparse_heads import within_sparse_limits
from boxwright.quantized import Quantized
from boxwright.wire.sparse import Sparse

_INDEX = np.dtype(np.int32)
_DESCRIPTION_BYTES = 128  # about what the form adds to a header


@np.errstate(all="ignore")
def thinned(call: Detect) -> list[Sparse] | None:
    """The heads in the caller's order, or None if the sparse form would not do, or would not be smaller."""
    spec, heads, gate, real = call.spec, call.matched, call.gate, call.real
    if call.needs_every_row or call.has_sparse_heads or not call.batch:
        return None
    if not within_sparse_limits(heads, call.num_rows):
        return None
    by_image = [DECODERS[spec.decoder].passing(spec, heads, image, gate, real) for image in range(call.batch)]
    by_head = list(zip(heads, zip(*by_image, strict=True), strict=True))
    size = sum(sum(map(len, rows)) * (head.depth * head.tensor.itemsize + _INDEX.itemsize) for head, rows in by_head)
    if size + _DESCRIPTION_BYTES * len(heads) >= sum(head.tensor.nbytes for head in heads):
        return None
    by_field = {head.field: (head, rows) for head, rows in by_head}
    return [_thin(given, *by_field[f"heads[{at}]"], call.lowest_threshold) for at, given in enumerate(call.heads)]


def _thin(given: object, head: Head, by_image: tuple[Array, ...], threshold: float) -> Sparse:
    indices, values = by_image[0], _values(head, 0, by_image[0])
    if len(by_image) > 1:
        indices = np.concatenate([rows + image * head.anchors * head.cells for image, rows in enumerate(by_image)])
        values = np.concatenate([values, *(_values(head, at, by_image[at]) for at in range(1, len(by_image)))])
    stored = replace(given, array=values) if isinstance(given, Quantized) else values
    return Sparse(head.tensor.shape, indices.astype(_INDEX), stored, threshold)


def _values(head: Head, image: int, rows: Array) -> Array:
    """`[G, depth]`, as they are stored."""
    if len(head.grid) == 1:
        return gather(head.planes(image), rows)
    anchor, cell = np.divmod(rows, head.cells)
    values: Array = head.by_anchor(image)[anchor, :, cell]
    return np.column_stack([head.planes(image)[anchor, cell], values]) if head.ious else values
