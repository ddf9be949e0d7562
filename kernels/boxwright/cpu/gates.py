"""Find the rows that pass a gate, and fetch their values. `planes` is a `[channels, cells]` view in either layout."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from boxwright.arrays import Array
from boxwright.cpu.maths import chunks, not_under

_SHORT_AXIS = 32
_MANY_VALUES = 2**16
_HALF_MINUS_INFINITY = 0xFC00


def gather(planes: Array, cells: Array) -> Array:
    """`[G, channels]`."""
    rows: Array = planes.T[cells]
    return rows


class Reaching(NamedTuple):
    cells: Array
    """`[G]`, ascending."""
    classes: Array | None = None
    """If known, the few classes, ascending, that reach the bound anywhere. Their planes are then in C order."""


def any_reaching(planes: Array, first: int, bound: np.floating | int) -> Reaching:
    """The cells in which a class reaches `bound` or is a NaN. The classes are the channels from `first` on."""
    values = planes[first:]
    count, cells = values.shape
    if count > _SHORT_AXIS and count * cells >= _MANY_VALUES and values.dtype.char != "e":  # not float16
        if values.flags.c_contiguous:
            # A photo holds few classes, and the top of each plane is quicker to find than the top of each cell.
            classes = not_under(np.maximum.reduceat(values.ravel(), np.arange(0, count * cells, cells)), bound)
            if not len(classes):
                return Reaching(classes)
            if len(classes) <= count // 3:
                top = reduce(np.maximum, map(values.__getitem__, classes.tolist()))
                return Reaching(not_under(top, bound), classes)
        elif planes.strides[0] < planes.strides[1]:
            return Reaching(_rows_reaching(planes.T, first, bound))
    return Reaching(not_under(column_max(values), bound))


def column_max(*parts: Array) -> Array:
    """The largest value in each column of `[C, P]`, which may be given in parts. NaN wins."""
    # NumPy reduces along the axis that is contiguous, and is slow when that is short.
    rows: list[Array] = []
    for part in parts:
        if len(part) <= _SHORT_AXIS:
            rows += [part[at] for at in range(len(part))]
        else:
            rows.append(_half_max(part) if part.dtype == np.float16 else part.max(axis=0))
    top: Array = reduce(np.maximum, rows)
    return top


def _half_max(halves: Array) -> Array:
    """NumPy has no SIMD for float16. As integers its positive values keep their order, and the others reverse it."""
    bits = halves.view(np.int16)
    highest = bits.max(axis=0)
    if highest.min(initial=0) < 0:
        highest = np.where(highest < 0, bits.min(axis=0), highest)
    top: Array = highest.view(np.float16)
    top[halves.view(np.uint16).max(axis=0) > _HALF_MINUS_INFINITY] = np.nan  # one whose sign bit is set
    return top


def _rows_reaching(rows: Array, first: int, bound: np.floating | int) -> Array:
    """With channels last, comparing whole rows, boxes and all, is several times quicker than finding each one's top."""
    count, channels = rows.shape
    reached = np.zeros(count, bool)
    for chunk in chunks(count, channels // 4):  # a mask has a byte for each value
        under = rows[chunk] < bound
        under[:, :first] = True
        reached[chunk][np.logical_not(under, under).ravel().nonzero()[0] // channels] = True
    return reached.nonzero()[0]
