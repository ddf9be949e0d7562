"""A caller's tensor, once it is known which of a detector's it is."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from boxwright.arrays import Array, Place, Real
from boxwright.quantized import Quantization


@dataclass(slots=True, eq=False)
class Head:
    """A tensor, and how to read it. Its views hold values as they are stored, which may be as integers."""

    field: str
    tensor: Array
    channels: int
    grid: tuple[int, ...]
    """The axes that are neither batch, anchors nor channels: height and width, or rows."""
    channels_last: bool
    anchors: int = 1
    """The rows in a cell. A head's rows run by anchor, then down the grid, then across."""
    ious: bool = False
    """Whether the channels start with an IoU for each anchor."""
    quantization: Quantization | None = None

    @property
    def cells(self) -> int:
        return math.prod(self.grid)

    @property
    def depth(self) -> int:
        """The values in a row, its IoU included."""
        return self.channels // self.anchors

    @property
    def has_anchor_axis(self) -> bool:
        """Whether it is `[N, A, H, W, channels / A]`."""
        return self.tensor.ndim == 5

    def planes(self, image: int) -> Array:
        """One image as a `[channels, cells]` view, whichever way its values lie in memory."""
        values: Array = self.tensor[image]
        if values.ndim == 2:
            return values.T if self.channels_last else values
        return values.reshape(-1, self.channels).T if self.channels_last else values.reshape(self.channels, -1)

    def by_anchor(self, image: int) -> Array:
        """One image as an `[A, 5+C, cells]` view, without the IoU channels that may come first."""
        values: Array = self.tensor[image]
        anchors = self.anchors
        if values.ndim == 4:
            return values.reshape(anchors, -1, values.shape[3]).transpose(0, 2, 1)
        if not self.ious and not self.channels_last:
            return values.reshape(anchors, self.channels // anchors, -1)
        planes = self.planes(image)
        return (planes[anchors:] if self.ious else planes).reshape(anchors, -1, planes.shape[1])

    def row_numbers(self, image: int, found: Array) -> Array:
        """The head's rows that lie at these places in its views."""
        return found

    def stored(self, bound: float, real: Real) -> np.floating | int:
        """A bound, moved to where the stored values are, so that comparing them widens nothing."""
        return real(bound) if self.quantization is None else self.quantization.least_reaching(bound)

    def widen(self, values: Array, real: Real) -> Array:
        """What stored values stand for. They are copied only if they must be."""
        return values.astype(real, copy=False) if self.quantization is None else self.quantization.widen(values, real)

    def real_value(self, stored: float) -> float:
        """The same, for one."""
        if self.quantization is None:
            return stored
        return (stored - self.quantization.zero_point) * self.quantization.scale

    def places(self, image: int, row: int) -> list[Place]:
        """Where a row's values lie, its IoU first."""
        return [Place(self.field, self.tensor, position) for position in self._positions(image, row)]

    def _positions(self, image: int, row: int) -> Iterable[tuple[int, ...]]:
        anchor, cell = divmod(row, self.cells)
        at, own = tuple(map(int, np.unravel_index(cell, self.grid))), self.depth - self.ious
        if self.has_anchor_axis:
            return [(image, anchor, *at, within) for within in range(own)]
        first = self.anchors * self.ious + anchor * own
        channels = [*[anchor] * self.ious, *range(first, first + own)]
        return [(image, *at, channel) if self.channels_last else (image, channel, *at) for channel in channels]
