"""Read a caller's tensor as rows, once it is known which of a layout's heads it is.

A row is one anchor's values in one cell. An image's rows count by anchor, then down the grid, then across. A dense
tensor has its channels first or last, or else five axes: `[N, anchors, height, width, depth]`. If rows have predicted
IoUs, the IoUs of all the anchors come first among the channels, and each counts as the first value of its row.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from boxwright.core.tensor_forms import Sparse
from boxwright.core.tensors import Array, Quantization, Real, TensorValue
from boxwright.specs.layout import HeadShape, Span

Stored = Any
"""A head's values as they lie, with no scale: an array, a `GpuTensor`, or a `Sparse` whose values are an array."""

_NDIM_WITH_ANCHOR_AXIS = 5
_IOU_SPAN = Span(0, 0)


class Head(NamedTuple):
    """How one tensor fills one of a layout's heads. It holds no values, so a plan can keep it."""

    shape: HeadShape
    position: int
    """The tensor's place in the caller's list."""
    field: str
    """What an error message calls the tensor."""
    dtype: np.dtype[Any]
    channels_last: bool
    quantization: Quantization | None = None
    is_sparse: bool = False
    given_shape: tuple[int, ...] | None = None
    """The tensor's own shape, if it is read in another one or the layout leaves its shape open."""
    read_shape: tuple[int, ...] | None = None
    """The shape in which the tensor is read, whenever `given_shape` is set."""

    def count_rows(self, tensor: Stored) -> int:
        """Return the number of rows in one image."""
        return self.shape.rows or int(tensor.shape[1 if self.channels_last else 2])

    def view(self, tensor: Stored, image: int, span: Span) -> Array:
        """Return one image's values in `span`, as they are stored and without a copy.

        The last axis is the span's. The others run through the rows in order, or through those that a sparse head has.
        """
        first = span.first
        if isinstance(tensor, Sparse):
            rows = self._find_sparse_rows(tensor, image)
            return tensor.values[rows, first : first + span.length]  # type: ignore[index]
        values: Array = tensor[image]
        if not self.channels_last:
            values = values.transpose(*range(1, values.ndim), 0)
        anchors = self.shape.anchors
        if anchors and tensor.ndim < _NDIM_WITH_ANCHOR_AXIS:
            if self.shape.has_ious:
                values = values[..., anchors:] if first else values[..., :anchors]
                first = max(first - 1, 0)
            values = values.reshape(*values.shape[:-1], anchors, -1)
            values = values.transpose(-2, *range(values.ndim - 2), -1)
        return values[..., first : first + span.length]

    def gather(self, tensor: Stored, image: int, positions: Array) -> Array:
        """Return `[G, depth]` stored values, for `G` positions among the rows of `view`."""
        first = int(self.shape.has_ious)
        values = self.view(tensor, image, Span(0, first, self.shape.depth - first))
        index = np.unravel_index(positions, values.shape[:-1]) if values.ndim > 2 else positions
        if not self.shape.has_ious:
            return values[index]
        ious = self.view(tensor, image, _IOU_SPAN)
        return np.hstack([ious[index], values[index]])

    def read(self, tensor: Stored, image: int, rows: Array, span: Span) -> Array:
        """Return `[K, span]` stored values, for the numbers of `K` rows of one image. A sparse head must have them."""
        if isinstance(tensor, Sparse):
            positions = tensor.indices.searchsorted(rows + image * self.count_rows(tensor))
            return tensor.values[positions, span.first : span.first + span.length]  # type: ignore[index]
        values = self.view(tensor, image, span)
        index = np.unravel_index(rows, values.shape[:-1]) if values.ndim > 2 else rows
        return values[index]

    def copy_rows(self, array: Array, numbers: Array) -> Array:
        """Return `[G, depth]` stored values of a dense head, for `G` numbers of the form `image * rows + row`."""
        num_anchors = self.shape.anchors or 1
        grid = self.shape.grid or [self.count_rows(array)]
        image, anchor, *cell = np.unravel_index(numbers, (len(array), num_anchors, *grid))
        if array.ndim == _NDIM_WITH_ANCHOR_AXIS:
            return np.asarray(array[(image, anchor, *cell)])
        channels = array if self.channels_last else array.transpose(0, *range(2, array.ndim), 1)
        num_ious = num_anchors if self.shape.has_ious else 0
        by_anchor = channels[..., num_ious:].reshape(*channels.shape[:-1], num_anchors, -1)
        values: Array = by_anchor[(image, *cell, anchor)]
        if not self.shape.has_ious:
            return values
        ious = channels[(image, *cell, anchor)]
        return np.column_stack([ious, values])

    def row_numbers(self, tensor: Stored, image: int, positions: Array) -> Array:
        """Return the numbers of the rows that lie at these positions in `view`."""
        if not isinstance(tensor, Sparse):
            return positions
        indices = tensor.indices[self._find_sparse_rows(tensor, image)]
        rows: Array = indices[positions] - image * self.count_rows(tensor)
        return rows.astype(np.int64)

    def dequantize(self, values: Array, real: Real) -> Array:
        """Return what stored values stand for, as the type `real`. They are copied only if they must be."""
        if self.quantization is None:
            return values.astype(real, copy=False)
        return self.quantization.dequantize(values, real)

    def dequantize_one(self, stored: float) -> float:
        """Return what one stored value stands for."""
        if self.quantization is None:
            return stored
        return (stored - self.quantization.zero_point) * self.quantization.scale

    def index_of(self, tensor: Stored, row: Any, column: Any) -> tuple[Any, ...]:
        """Return the index, in one image of the dense tensor, of a row's value. `row` and `column` may be arrays."""
        num_anchors = self.shape.anchors or 1
        grid = self.shape.grid or [self.count_rows(tensor)]
        anchor, *cell = np.unravel_index(row, (num_anchors, *grid))
        if tensor.ndim == _NDIM_WITH_ANCHOR_AXIS:
            return anchor, *cell, column
        channel = anchor * self.shape.depth + column
        if self.shape.has_ious:
            later_ious = num_anchors - anchor - 1  # These also lie before this anchor's other values.
            channel = np.where(column, channel + later_ious, anchor)
        return (*cell, channel) if self.channels_last else (channel, *cell)

    def locate(self, tensor: Stored, image: int, row: int, span: Span) -> list[TensorValue]:
        """Return a row's values in `span`, with their positions in the caller's dense tensor, for an error message."""
        columns = np.arange(span.first, span.first + span.length)
        index = np.broadcast_arrays(image, *self.index_of(tensor, row, columns))
        positions = _list_positions(index)
        if isinstance(tensor, Sparse):
            values = self.read(tensor, image, np.array([row]), span)[0].tolist()
            tensor = dict(zip(positions, values, strict=True))
        if self.given_shape is not None and self.read_shape is not None:
            values = [tensor[position] for position in positions]
            flat_index = np.ravel_multi_index(index, self.read_shape, mode="wrap")  # Images may share one table.
            positions = _list_positions(np.unravel_index(flat_index, self.given_shape))
            tensor = dict(zip(positions, values, strict=True))
        return [TensorValue(self.field, tensor, position) for position in positions]

    def _find_sparse_rows(self, sparse: Sparse, image: int) -> slice:
        """Return the slice of a sparse head's `indices` and `values` that belongs to one image."""
        num_rows = self.count_rows(sparse)
        start, stop = sparse.indices.searchsorted([image * num_rows, (image + 1) * num_rows]).tolist()
        return slice(start, stop)


def _list_positions(index: Sequence[Array]) -> list[tuple[int, ...]]:
    """Turn an array for each axis into a tuple for each value."""
    return list(zip(*(axis.tolist() for axis in index), strict=True))
