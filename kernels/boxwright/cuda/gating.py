"""The two launches that every family makes: gate all of its rows, then decode those that pass.

A family's `.cu` file has two entry points, which both start with the arguments that describe its heads:

    <family>_gate(heads..., rows, gate, mask)
    <family>_decode(heads..., constants..., count, passed, boxes, scores, best_classes)

The gate sets one bit a row rather than appending through an atomic, so survivors come in row order on every
run, and there is no buffer to fill.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.cuda.device import Argument, Device
from boxwright.cuda.kernel import Kernel


class Decoded(NamedTuple):
    """One image's `G` rows that passed the gate."""

    rows: Array  # [G]
    boxes: Array  # [G, 4]
    scores: Array  # [G, C]
    best_classes: Array  # [G]


class Rows(NamedTuple):
    """The rows that one pair of launches covers: a level's, or all of an SSD's."""

    heads: Sequence[Argument]
    constants: Sequence[Argument]
    first: int
    """The number of the first, among all of an image's rows."""
    per_image: int


def gate_and_decode(
    device: Device, family: str, real: Real, rows: Rows, batch: int, num_classes: int, gate: float
) -> list[Decoded]:
    file, total = f"{family}.cu", batch * rows.per_image
    mask = device.allocate([-(-total // 32)], np.uint32)
    device.launch(Kernel(file, f"{family}_gate", real), total, *rows.heads, np.int64(total), real(gate), mask)
    passed = np.flatnonzero(np.unpackbits(device.download(mask).view(np.uint8), bitorder="little"))  # waits

    count = len(passed)
    outputs = (
        device.allocate((count, 4), real),
        device.allocate((count, num_classes), real),
        device.allocate([count], np.int64),
    )
    survivors = (np.int64(count), device.upload(passed, np.int64))
    device.launch(Kernel(file, f"{family}_decode", real), count, *rows.heads, *rows.constants, *survivors, *outputs)
    columns = (rows.first + passed % rows.per_image, *map(device.download, outputs))  # waits

    starts = passed.searchsorted(np.arange(1, batch) * rows.per_image)
    return [Decoded(*image) for image in zip(*(np.split(column, starts) for column in columns), strict=True)]
