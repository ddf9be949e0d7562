"""The sparse form of a head: only the rows that could matter. See docs/wire.md for the format."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, cast

import numpy as np

from boxwright.base.arrays import Array, shape_text
from boxwright.base.fields import Fraction, Index, ReadWith, read
from boxwright.base.quantized import Quantized, stored_values
from boxwright.errors import BadArgumentError, BadShapeError
from boxwright.wire.tensors import IntegerTensor, StoredTensor, check_shape, read_as_stored

MOST_SPARSE_ROWS, MOST_SPARSE_DEPTH = 2**21, 2**16
"""For one image. A sparse head's bytes do not bound its shape, for which the decoders build tables."""

_OWN_FIELDS = frozenset({"indices", "values"})


@dataclass(eq=False)
class Sparse:
    """A head's rows that could reach a score of `gated_at`. A row is one anchor's values in one cell."""

    shape: tuple[Index, ...]
    """The dense tensor's."""
    indices: IntegerTensor
    """`[G]`, ascending: `(image * anchors + anchor) * cells + cell`, where cells run down the grid, then across."""
    values: StoredTensor
    """`[G, channels / anchors]`. With `iou_aware`, a row starts with its IoU."""
    gated_at: Fraction
    """No threshold in the request may be under this."""

    def check(self, field: str) -> None:
        """Check all that can be checked without knowing the detector."""
        check_shape(self.shape, field)
        indices, name = self.indices, f"{field}.indices"
        if indices.ndim != 1:
            raise BadShapeError(f"{name} has shape {shape_text(indices.shape)}, but it must be [G].", name)
        if indices.dtype.kind == "f":
            raise BadArgumentError(f"{name} is {indices.dtype}, but must be integers.", name)
        if len(disordered := (indices[1:] <= indices[:-1]).nonzero()[0]):
            at = disordered.item(0) + 1
            fault = "repeats" if indices[at] == indices[at - 1] else f"follows {indices[at - 1]} with"
            raise BadArgumentError(f"{name}[{at}] {fault} {indices[at]}, but indices must ascend.", name)

    # With these, it is matched to a detector's slots as its dense tensor would be.

    @property
    def dtype(self) -> np.dtype[Any]:
        return cast(Array, stored_values(self.values)).dtype

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, shape: Any) -> "Sparse":
        return Sparse(shape, self.indices, self.values, self.gated_at)


def _read_head(value: object, field: str) -> Array | Quantized | Sparse:
    if isinstance(value, np.ndarray) or not isinstance(value, (dict, Mapping)) or _OWN_FIELDS.isdisjoint(value):
        return read_as_stored(value, field)
    sparse = read(Sparse, value, field)
    sparse.check(field)
    return sparse


HeadTensor = Annotated[Array | Quantized | Sparse, ReadWith(_read_head)]
"""One of `detect`'s heads."""
