"""What decoding hands to selection."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boxwright.arrays import Array


class Survivors(NamedTuple):
    """The `G` rows of one image that passed the gate. What few of them will need is left as a function."""

    rows: Array
    """`[G]` row numbers, ascending."""
    scores: Array
    """`[G, C]`. A row with a NaN among its inputs, its box's included, has a NaN here."""
    best_classes: Callable[[], Array]
    """Gives `[G]`: the class with the highest raw value, never the background."""
    boxes: Callable[[Array], Array]
    """Takes `K` positions among the survivors, and gives `[4, K]`: x1, y1, x2, y2."""


def mark_nans(scores: Array, inputs: Array) -> None:
    """Put a NaN in each row of `[G, C]` scores whose row of `[G, ...]` inputs has one."""
    if inputs.size and np.isnan(inputs.max()):
        scores[np.isnan(inputs).any(axis=1)] = np.nan
