"""Priors: for each row, the point, the step and the size from which its codes measure."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from boxwright.core.images import Size
from boxwright.core.tensors import Array, Real

BoxUnit = Literal["stride", "anchor", "pixel"]


class Grid(NamedTuple):
    """The priors of a level that predicts from each cell. Lengths are in input pixels, unless they say otherwise."""

    input_size: Size
    stride: int
    offset: float = 0.0
    """Where a prior's point lies in its cell, in cells."""
    step: float = 1.0
    """How many of `unit` a code of 1 stands for."""
    anchors: Sequence[tuple[float, float]] | None = None
    """The width and height of each of a cell's priors. By default there is one, the size of the cell."""
    unit: BoxUnit = "stride"
    by_cell: bool = False
    """Whether a cell's rows lie together. Otherwise an anchor's do."""
    is_squeezed: bool = False
    """Whether the cells lie `input size // grid size` apart, and not a stride."""

    @property
    def shape(self) -> tuple[int, int]:
        """The grid's height and width, in cells."""
        return -(-self.input_size.height // self.stride), -(-self.input_size.width // self.stride)

    @property
    def rows_per_cell(self) -> int:
        return len(self.anchors) if self.anchors else 1

    @property
    def rows(self) -> int:
        height, width = self.shape
        return height * width * self.rows_per_cell

    def to_priors(self) -> Array:
        (height, width), size = self.shape, self.input_size
        sizes = np.array(self.anchors or [(self.stride, self.stride)])[:, None, None]
        across, down = (size.width // width, size.height // height) if self.is_squeezed else (self.stride,) * 2
        priors = np.empty((len(sizes), height, width, 6))
        priors[..., 0] = (np.arange(width) + self.offset) * across
        priors[..., 1] = (np.arange(height)[:, None] + self.offset) * down
        priors[..., 2:4] = self.step * (sizes if self.unit == "anchor" else self.stride if self.unit == "stride" else 1)
        priors[..., 4:] = sizes / 2
        return (priors.transpose(1, 2, 0, 3) if self.by_cell else priors).reshape(-1, 6)


class Priors(tuple[Grid | Array, ...]):
    """Grids or arrays that together give each row a point's x and y, a step in x and y, and half a width and height."""

    def table(self, real: Real) -> Array:
        """Return them as `[rows, 6]`. It is built on first use, since a spec alone can imply any size."""
        if (table := self._tables.get(real)) is None:
            parts = [part.to_priors() if isinstance(part, Grid) else part for part in self]
            table = np.concatenate(parts or [np.empty((0, 6))], dtype=real)
            table = self._tables.setdefault(real, np.ascontiguousarray(table))
        return table

    @cached_property
    def _tables(self) -> dict[Real, Array]:
        return {}
