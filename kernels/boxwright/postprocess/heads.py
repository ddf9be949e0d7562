"""Read a caller's tensor as rows, once it is known which of a layout's heads it is."""

from typing import Any, NamedTuple

import numpy as np

from boxwright.core.tensor_forms import Sparse
from boxwright.core.tensors import Array, Quantization, Real, TensorValue
from boxwright.specs.layout import HeadShape, Span

Stored = Any
"""A head's values as they lie, with no scale: an array, a `GpuTensor`, or a `Sparse` whose values are an array."""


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
    read_shape: tuple[int, ...] | None = None
    """The tensor's shape, and the one that it is viewed in, if those differ or the layout leaves them open."""

    def count_rows(self, tensor: Stored) -> int:
        """Return the rows in one image."""
        return self.shape.rows or int(tensor.shape[1 if self.channels_last else 2])

    def view(self, tensor: Stored, image: int, span: Span) -> Array:
        """Return one image's values in `span`, as they are stored and without a copy.

        The last axis is the span's. The others run through the rows in order, or those that a sparse head has.
        """
        values: Array
        if isinstance(tensor, Sparse):
            values = tensor.values[self._sent_rows(tensor, image)]  # type: ignore[index]
        else:
            values = tensor[image] if self.channels_last else tensor[image].transpose(*range(1, tensor.ndim - 1), 0)
            if (anchors := self.shape.anchors) and tensor.ndim < 5:
                if self.shape.has_ious:
                    values = values[..., anchors:] if span.first else values[..., :anchors]
                    span = span._replace(first=max(span.first - 1, 0))
                values = values.reshape(*values.shape[:-1], anchors, -1)
                values = values.transpose(-2, *range(values.ndim - 2), -1)
        return values[..., span.first : span.first + span.length]

    def gather(self, tensor: Stored, image: int, positions: Array) -> Array:
        """Return `[G, depth]` stored values, for `G` positions among the rows of `view`."""
        first = int(self.shape.has_ious)
        values = self.view(tensor, image, Span(0, first, self.shape.depth - first))
        index = np.unravel_index(positions, values.shape[:-1]) if values.ndim > 2 else positions
        return np.hstack([self.view(tensor, image, Span(0, 0))[index], values[index]]) if first else values[index]

    def read(self, tensor: Stored, image: int, rows: Array, span: Span) -> Array:
        """Return `[K, span]` stored values, for the numbers of `K` rows of one image. A sparse head must have them."""
        if isinstance(tensor, Sparse):
            sent = tensor.indices.searchsorted(rows + image * self.count_rows(tensor))
            return tensor.values[sent, span.first : span.first + span.length]  # type: ignore[index]
        values = self.view(tensor, image, span)
        return values[np.unravel_index(rows, values.shape[:-1]) if values.ndim > 2 else rows]

    def copy_rows(self, array: Array, numbers: Array) -> Array:
        """Return `[G, depth]` stored values of a dense head, for `G` numbers of the form `image * rows + row`."""
        shape, anchors = self.shape, self.shape.anchors or 1
        image, anchor, *cell = np.unravel_index(
            numbers, (len(array), anchors, *(shape.grid or [self.count_rows(array)]))
        )
        if array.ndim == 5:
            return np.asarray(array[(image, anchor, *cell)])
        channels = array if self.channels_last else array.transpose(0, *range(2, array.ndim), 1)
        by_anchor = channels[..., anchors * shape.has_ious :].reshape(*channels.shape[:-1], anchors, -1)
        values: Array = by_anchor[(image, *cell, anchor)]
        return np.column_stack([channels[(image, *cell, anchor)], values]) if shape.has_ious else values

    def row_numbers(self, tensor: Stored, image: int, positions: Array) -> Array:
        """Return the numbers of the rows that lie at these positions in `view`."""
        if not isinstance(tensor, Sparse):
            return positions
        rows: Array = tensor.indices[self._sent_rows(tensor, image)][positions] - image * self.count_rows(tensor)
        return rows.astype(np.int64)

    def dequantize(self, values: Array, real: Real) -> Array:
        """Return what stored values stand for. They are copied only if they must be."""
        return (
            values.astype(real, copy=False) if self.quantization is None else self.quantization.dequantize(values, real)
        )

    def dequantize_one(self, stored: float) -> float:
        """Return what one stored value stands for."""
        if self.quantization is None:
            return stored
        return (stored - self.quantization.zero_point) * self.quantization.scale

    def index_of(self, tensor: Stored, row: Any, within: Any) -> tuple[Any, ...]:
        """Return where a row's value lies in one image of the dense tensor. Both numbers may be arrays."""
        shape = self.shape
        anchor, *cell = np.unravel_index(row, (shape.anchors or 1, *(shape.grid or [self.count_rows(tensor)])))
        if tensor.ndim == 5:
            return anchor, *cell, within
        channel = anchor * shape.depth + within
        if shape.has_ious:
            channel = np.where(within, channel + (shape.anchors or 1) - anchor - 1, anchor)
        return (*cell, channel) if self.channels_last else (channel, *cell)

    def locate(self, tensor: Stored, image: int, row: int, span: Span) -> list[TensorValue]:
        """Return a row's values in `span`, with their places in the dense tensor, for an error message."""
        within = np.arange(span.first, span.first + span.length)
        axes = np.broadcast_arrays(image, *self.index_of(tensor, row, within))
        positions = list(zip(*(axis.tolist() for axis in axes), strict=True))
        if isinstance(tensor, Sparse):
            sent = tensor.indices.searchsorted(image * self.count_rows(tensor) + row)
            tensor = dict(zip(positions, tensor.values[sent, within].tolist(), strict=True))  # type: ignore[index]
        if self.given_shape is not None and self.read_shape is not None:
            flat = np.ravel_multi_index(axes, self.read_shape, mode="wrap")  # images may share one table
            given = list(zip(*(axis.tolist() for axis in np.unravel_index(flat, self.given_shape)), strict=True))
            tensor, positions = dict(zip(given, map(tensor.__getitem__, positions), strict=True)), given
        return [TensorValue(self.field, tensor, position) for position in positions]

    def _sent_rows(self, sparse: Sparse, image: int) -> slice:
        rows = self.count_rows(sparse)
        return slice(*sparse.indices.searchsorted([image * rows, (image + 1) * rows]).tolist())
