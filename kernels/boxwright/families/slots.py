"""Match a caller's tensors to the ones that a detector has, by their shapes."""

import math
from collections.abc import Container, Sequence
from typing import Literal, NamedTuple, NoReturn

import numpy as np

from boxwright.arrays import Array, refuse_quantised, shape_text
from boxwright.errors import BadShapeError
from boxwright.families.heads import Head
from boxwright.families.sparse_heads import SparseHead
from boxwright.quantized import Quantization, Quantized, plain
from boxwright.wire.sparse import HeadTensor, Sparse

Layout = Literal["auto", "channels_first", "channels_last"]
_Fit = tuple[int, bool]  # a slot's position, and whether a shape fits it with channels last


class Slot(NamedTuple):
    """A tensor that a detector has."""

    name: str
    channels: int
    grid: tuple[int, ...] | None
    """Height and width, or rows. None stands for any number of rows."""
    anchors: int = 0
    """If it has anchors and no `ious`, the tensor may also be `[N, anchors, H, W, channels / anchors]`."""
    ious: bool = False

    def shape(self, channels_last: bool) -> tuple[int | str, ...]:
        grid = self.grid or ("M",)
        return (*grid, self.channels) if channels_last else (self.channels, *grid)


class _Place(NamedTuple):
    """Which of the caller's tensors fills a slot, and how."""

    position: int
    field: str
    description: tuple[int, tuple[int, ...], bool, int, bool]
    """A `Head`'s fields from `channels` to `ious`."""


class Slots:
    """All the tensors that a detector has.

    For an error message, `why` says what they follow from, and `usually_last` which layout to show.
    """

    def __init__(self, slots: Sequence[Slot], layout: Layout, why: str, *, usually_last: bool = False) -> None:
        self._slots, self._layout, self._why, self._usually_last = slots, layout, why, usually_last
        self._latest: tuple[list[tuple[int, ...]] | None, list[_Place]] = None, []  # a stream repeats its shapes
        self._fits: dict[tuple[int | str, ...], list[_Fit]] = {}
        for last in (False, True) if layout == "auto" else (layout == "channels_last",):
            for at, slot in enumerate(slots):
                self._fits.setdefault(slot.shape(last), []).append((at, last))
                if last and slot.anchors and slot.grid and not slot.ious:
                    split = (slot.anchors, *slot.grid, slot.channels // slot.anchors)
                    self._fits.setdefault(split, []).append((at, last))

    def __len__(self) -> int:
        return len(self._slots)

    def __str__(self) -> str:
        return " and ".join(slot.name for slot in self._slots)

    @property
    def fixed_rows(self) -> int:
        """The rows in the tensors whose shapes the spec fixes."""
        return sum(math.prod(slot.grid) * (slot.anchors or 1) for slot in self._slots if slot.grid)

    def match(self, tensors: Sequence[HeadTensor], scales: Sequence[Quantization] | None) -> list[Head]:
        """Return a head for each slot, in the slots' order. Tensors of one shape fill their slots in turn.

        `scales` has one for each slot, for an integer tensor that carries none.
        """
        arrays = list(map(plain, tensors))
        shapes, (known, places) = [array.shape for array in arrays], self._latest
        if shapes != known:
            if shapes and shapes[0][1:] == (0,) and self._slots[0].grid is None:  # empty lists show no channels
                shape = [0 if isinstance(size, str) else size for size in self.usual_shape(0)]
                arrays[0] = np.empty((shapes[0][0], *shape), arrays[0].dtype)
            places = self._place(arrays)
            self._latest = [array.shape for array in arrays], places
        heads = []
        for at, (index, field, description) in enumerate(places):
            array, quantization = arrays[index], None
            kind, given = (SparseHead, array.values) if type(array) is Sparse else (Head, tensors[index])
            if isinstance(given, Quantized):
                quantization = given.quantization
            elif array.dtype.kind != "f":
                if scales is None:
                    refuse_quantised(array, field, ", or give the spec a quantization")
                else:
                    quantization = scales[at]
            heads.append(kind(field, array, *description, quantization))
        return heads

    def _place(self, tensors: Sequence[Array]) -> list[_Place]:
        if len(tensors) != len(self._slots):
            raise BadShapeError(f"heads must be a list of {len(self)} ({self}), not of {len(tensors)}.", "heads")
        places: dict[int, _Place] = {}
        for index, tensor in enumerate(tensors):
            field = f"heads[{index}]"
            at, last = self._free_fits(field, tensor, places)[0]
            if len(tensor) != len(tensors[0]):
                implied = shape_text((len(tensors[0]), *tensor.shape[1:]))
                _refuse(field, tensor, f"but heads[0] implies {implied}: the heads must be from one batch")
            slot = self._slots[at]
            grid = slot.grid or (tensor.shape[2 - last],)
            places[at] = _Place(index, field, (slot.channels, grid, last, slot.anchors or 1, slot.ious))
        return [places[at] for at in range(len(places))]

    def _free_fits(self, field: str, tensor: Array, taken: Container[int]) -> list[_Fit]:
        shape = tensor.shape[1:]
        keys = (shape, (shape[0], "M"), ("M", shape[1])) if len(shape) == 2 else (shape,)
        fits = [fit for key in keys for fit in self._fits.get(key, ()) if fit[0] not in taken]
        if not fits:
            _refuse(field, tensor, f"but {self._why} imply {self._describe(taken)}")
        if fits[0][1] != fits[-1][1]:
            _refuse(field, tensor, "which fits both layouts. Set layout to 'channels_first' or 'channels_last'")
        return fits

    @property
    def _shown_last(self) -> bool:
        return self._usually_last if self._layout == "auto" else self._layout == "channels_last"

    def usual_shape(self, at: int) -> tuple[int | str, ...]:
        """Without the batch axis."""
        return self._slots[at].shape(self._shown_last)

    def _describe(self, taken: Container[int]) -> str:
        free = (at for at in range(len(self)) if at not in taken)
        shapes = " or ".join(f"{shape_text(('N', *self.usual_shape(at)))} for {self._slots[at].name}" for at in free)
        if self._layout == "auto":
            return f"{shapes} (or the same with channels {'first' if self._shown_last else 'last'})"
        return f"{shapes} with layout {self._layout!r}"


def _refuse(field: str, tensor: Array, reason: str) -> NoReturn:
    raise BadShapeError(f"{field} has shape {shape_text(tensor.shape)}, {reason}.", field)
