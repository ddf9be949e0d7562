"""A warning, and what the checks that give one share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.fields import Extensible
from boxwright.specs.gates import PROBABILITY_SLACK
from boxwright.specs.heads import Head, Stored
from boxwright.specs.layout import Span

LOW, HIGH = -PROBABILITY_SLACK, 1 + PROBABILITY_SLACK
"""A probability, or a fraction of the input size, may lie between these."""

_MOST_SAMPLED_ROWS = 256


@dataclass(frozen=True)
class Notice(Extensible):
    """A warning in a response: input that is legal, but almost surely a mistake."""

    code: str
    message: str


Check = Callable[[Sequence[Any]], Notice | None]
"""Takes the stored values of a plan's heads."""


def find_positions(head: Head, array: Array, rows: Any, within: Any) -> Array:
    """Return where rows' values lie in a dense head's first image, counted through it in C order."""
    return np.asarray(np.ravel_multi_index(head.index_of(array, rows, within), array.shape[1:]))


def spread_rows(count: int) -> Array:
    """Return the numbers of up to a few hundred rows among so many, evenly spread."""
    return np.arange(0, count, count // _MOST_SAMPLED_ROWS | 1)


def read_rows(head: Head, array: Stored, span: Span, rows: Array) -> Array:
    """Return `[rows, span]` real numbers from the first image. A sparse head's rows are those that were sent."""
    within = np.arange(span.first, span.first + span.length)
    index = (rows[:, None], within) if head.is_sparse else head.index_of(array, rows[:, None], within)
    return head.widen((array.values if head.is_sparse else array[0])[index], np.float64)
