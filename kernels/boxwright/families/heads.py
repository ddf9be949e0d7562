"""Match a caller's tensors to the ones that a detector has, by their shapes."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from boxwright.arrays import Array, Place, refuse_quantised, shape_text
from boxwright.errors import BadShapeError

Layout = Literal["auto", "channels_first", "channels_last"]


class Slot(NamedTuple):
    """A tensor that a detector has."""

    name: str
    channels: int
    grid: tuple[int, ...]
    """The axes that are neither batch nor channels: height and width, or priors."""

    def shape(self, channels_last: bool) -> tuple[int, ...]:
        return (*self.grid, self.channels) if channels_last else (self.channels, *self.grid)


class Head(NamedTuple):
    """A caller's tensor, and how to read it."""

    field: str
    tensor: Array
    channels_last: bool

    @property
    def grid(self) -> tuple[int, ...]:
        return self.tensor.shape[1:-1] if self.channels_last else self.tensor.shape[2:]

    @property
    def cells(self) -> int:
        return math.prod(self.grid)

    @property
    def channels(self) -> int:
        return int(self.tensor.shape[-1 if self.channels_last else 1])

    def planes(self) -> Array:
        """A `[N, channels, cells]` view, whichever way the values lie in memory."""
        if self.channels_last:
            return self.tensor.reshape(len(self.tensor), self.cells, self.channels).transpose(0, 2, 1)
        return self.tensor.reshape(len(self.tensor), self.channels, self.cells)

    def places(self, image: int, channels: Iterable[int], cell: int) -> list[Place]:
        at = tuple(map(int, np.unravel_index(cell, self.grid)))
        return [
            Place(self.field, self.tensor, (image, *at, channel) if self.channels_last else (image, channel, *at))
            for channel in channels
        ]


def match_heads(
    tensors: Sequence[Array], slots: Sequence[Slot], layout: Layout, why: str, *, usually_last: bool = False
) -> list[Head]:
    """Return a head for each slot, in the slots' order. Tensors of one shape fill their slots in turn.

    For an error message, `why` names the arguments that the slots follow from, and `usually_last` says
    which layout to show.
    """
    if len(tensors) != len(slots):
        names = ", ".join(slot.name for slot in slots)
        raise BadShapeError(f"heads has {len(tensors)} tensors, but the detector has {len(slots)}: {names}.", "heads")
    orders = (False, True) if layout == "auto" else (layout == "channels_last",)
    free = dict(enumerate(slots))
    matched = {}
    for index, tensor in enumerate(tensors):
        field = f"heads[{index}]"
        fits = [(at, last) for at, slot in free.items() for last in orders if slot.shape(last) == tensor.shape[1:]]
        if not fits:
            wanted = _describe(free.values(), layout, usually_last)
            raise BadShapeError(f"{field} has shape {shape_text(tensor.shape)}, but {why} imply {wanted}.", field)
        if len({last for _, last in fits}) > 1:
            raise BadShapeError(
                f"{field} has shape {shape_text(tensor.shape)}, which fits both layouts. "
                "Set the detector's layout to 'channels_first' or 'channels_last'.",
                field,
            )
        if len(tensor) != len(tensors[0]):
            raise BadShapeError(
                f"{field} has shape {shape_text(tensor.shape)}, but heads[0] implies "
                f"{shape_text((len(tensors[0]), *tensor.shape[1:]))}: the heads must be from one batch.",
                field,
            )
        refuse_quantised(tensor, field)
        at, last = fits[0]
        matched[at] = Head(field, tensor, last)
        del free[at]
    return [matched[at] for at in range(len(slots))]


def _describe(slots: Iterable[Slot], layout: Layout, usually_last: bool) -> str:
    last = usually_last if layout == "auto" else layout == "channels_last"
    shapes = " or ".join(f"{shape_text(('N', *slot.shape(last)))} for {slot.name}" for slot in slots)
    if layout == "auto":
        return f"{shapes} (or the same with channels {'first' if last else 'last'})"
    return f"{shapes} with layout {layout!r}"
