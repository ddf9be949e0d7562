"""A head that came in the sparse form. To a decoder it has one anchor, and a cell for each row that was sent."""

from collections.abc import Sequence
from typing import Any

from boxwright.arrays import Array, Place, with_shape
from boxwright.errors import BadArgumentError, OverLimitError
from boxwright.families.heads import Head
from boxwright.quantized import plain
from boxwright.wire.sparse import MOST_SPARSE_DEPTH, MOST_SPARSE_ROWS, Sparse


class SparseHead(Head):
    """Its `tensor` is the `Sparse`, which has the dense tensor's shape and dtype."""

    __slots__ = ("gated_at", "indices", "rows", "values")

    def __init__(self, field: str, tensor: Any, *description: Any) -> None:
        super().__init__(field, tensor, *description)
        sparse: Sparse = tensor
        self.rows, self.gated_at = self.anchors * self.cells, sparse.gated_at
        self.indices: Array = sparse.indices.astype(int)
        wanted = (len(self.indices), self.depth)
        self.values = with_shape(plain(sparse.values), f"{field}.values", wanted, "indices and the detector imply")
        total = len(sparse) * self.rows
        if len(self.indices) and not 0 <= self.indices.item(0) <= self.indices.item(-1) < total:
            at = 0 if self.indices.item(0) < 0 else len(self.indices) - 1
            raise BadArgumentError(
                f"{field}.indices[{at}] is {self.indices[at]}, which is out of range: the head has {total} rows.",
                f"{field}.indices",
            )

    def _span(self, image: int) -> slice:
        if len(self.tensor) == 1:
            return slice(None)
        return slice(*self.indices.searchsorted((image * self.rows, (image + 1) * self.rows)).tolist())

    def planes(self, image: int) -> Array:
        return self.values[self._span(image)].T

    def by_anchor(self, image: int) -> Array:
        return self.planes(image)[None, int(self.ious) :]

    def row_numbers(self, image: int, found: Array) -> Array:
        rows: Array = self.indices[self._span(image)][found]
        return rows - image * self.rows if image else rows

    def places(self, image: int, row: int) -> list[Place]:
        values = self.values[self.indices.searchsorted(image * self.rows + row)].tolist()
        positions = self._positions(image, row)
        return [Place(self.field, {at: value}, at) for at, value in zip(positions, values, strict=True)]


def within_sparse_limits(heads: Sequence[Head], num_rows: int) -> bool:
    return num_rows <= MOST_SPARSE_ROWS and all(head.depth <= MOST_SPARSE_DEPTH for head in heads)


def check_sparse(heads: Sequence[Head], num_rows: int, threshold: float) -> None:
    """Refuse sparse heads that lack rows which `threshold` needs."""
    if not within_sparse_limits(heads, num_rows):
        raise OverLimitError(
            f"Sparse heads are limited to {MOST_SPARSE_ROWS:,} rows an image, of {MOST_SPARSE_DEPTH:,} values each.",
            "heads",
        )
    for head in heads:
        if isinstance(head, SparseHead) and threshold < head.gated_at:
            raise BadArgumentError(
                f"{head.field} was gated at {head.gated_at}, so it lacks rows that the threshold {threshold} needs. "
                "Gate it at the lowest threshold in options.",
                f"{head.field}.gated_at",
            )
