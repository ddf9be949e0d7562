"""Match a caller's tensors to the ones that a detector has, by their shapes."""

import math
from collections.abc import Container, Iterable, Sequence
from typing import Literal, NamedTuple, NoReturn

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
    channels: int
    grid: tuple[int, ...]
    channels_last: bool

    @property
    def cells(self) -> int:
        return math.prod(self.grid)

    def planes(self, image: int) -> Array:
        """One image as a `[channels, cells]` view, whichever way its values lie in memory."""
        values: Array = self.tensor[image]
        return values.reshape(-1, self.channels).T if self.channels_last else values.reshape(self.channels, -1)

    def places(self, image: int, channels: Iterable[int], cell: int) -> list[Place]:
        at = tuple(map(int, np.unravel_index(cell, self.grid)))
        return [
            Place(self.field, self.tensor, (image, *at, channel) if self.channels_last else (image, channel, *at))
            for channel in channels
        ]


class Slots:
    """All the tensors that a detector has.

    For an error message, `why` names the arguments that they follow from, and `usually_last` says which
    layout to show.
    """

    def __init__(self, slots: Sequence[Slot], layout: Layout, why: str, *, usually_last: bool = False) -> None:
        self._slots, self._layout, self._why, self._usually_last = slots, layout, why, usually_last
        self._fits: dict[tuple[int, ...], list[tuple[int, bool]]] = {}  # a shape's slots, and its layout in each
        for last in (False, True) if layout == "auto" else (layout == "channels_last",):
            for at, slot in enumerate(slots):
                self._fits.setdefault(slot.shape(last), []).append((at, last))

    def match(self, tensors: Sequence[Array]) -> list[Head]:
        """Return a head for each slot, in the slots' order. Tensors of one shape fill their slots in turn."""
        if len(tensors) != len(self._slots):
            names = " and ".join(slot.name for slot in self._slots)
            raise BadShapeError(
                f"heads must be a list of {len(self._slots)} ({names}), not of {len(tensors)}.", "heads"
            )
        matched: dict[int, Head] = {}
        for index, tensor in enumerate(tensors):
            field = f"heads[{index}]"
            fits = self._fits.get(tensor.shape[1:], [])
            if len(fits) != 1 or fits[0][0] in matched:
                fits = self._free_fits(field, tensor, matched)
            at, last = fits[0]
            if len(tensor) != len(tensors[0]):
                implied = shape_text((len(tensors[0]), *tensor.shape[1:]))
                _refuse(field, tensor, f"but heads[0] implies {implied}: the heads must be from one batch")
            refuse_quantised(tensor, field)
            matched[at] = Head(field, tensor, self._slots[at].channels, self._slots[at].grid, last)
        return [matched[at] for at in range(len(matched))]

    def _free_fits(self, field: str, tensor: Array, taken: Container[int]) -> list[tuple[int, bool]]:
        fits = [fit for fit in self._fits.get(tensor.shape[1:], ()) if fit[0] not in taken]
        if not fits:
            _refuse(field, tensor, f"but {self._why} imply {self._describe(taken)}")
        if fits[0][1] != fits[-1][1]:
            _refuse(field, tensor, "which fits both layouts. Set layout to 'channels_first' or 'channels_last'")
        return fits

    def _describe(self, taken: Container[int]) -> str:
        last = self._usually_last if self._layout == "auto" else self._layout == "channels_last"
        free = (slot for at, slot in enumerate(self._slots) if at not in taken)
        shapes = " or ".join(f"{shape_text(('N', *slot.shape(last)))} for {slot.name}" for slot in free)
        if self._layout == "auto":
            return f"{shapes} (or the same with channels {'first' if last else 'last'})"
        return f"{shapes} with layout {self._layout!r}"


def _refuse(field: str, tensor: Array, reason: str) -> NoReturn:
    raise BadShapeError(f"{field} has shape {shape_text(tensor.shape)}, {reason}.", field)
