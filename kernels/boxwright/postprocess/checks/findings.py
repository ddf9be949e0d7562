"""What a check on the values in heads can find, and what the checks share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxwright.core.images import Size
from boxwright.core.tensors import Array
from boxwright.postprocess.heads import Head, Stored
from boxwright.postprocess.score_filter import PROBABILITY_SLACK
from boxwright.specs.layout import Span

LOW = -PROBABILITY_SLACK
HIGH = 1 + PROBABILITY_SLACK
"""A probability, or a fraction of the input size, may lie between `LOW` and `HIGH`."""

MAX_OFFSET = 16
"""A box's code is under this, and most coordinates in pixels are over it."""
MAX_FRACTION = 4
"""A box in fractions of the input size may reach far outside the input, but never as far as this."""
MAX_FINISHED_ROWS = 1000
"""More rows than this have seldom been through NMS."""
MIN_ROWS = 100
"""A head with fewer rows could hold anything by chance, so only the unit of its boxes is checked."""

_MAX_SAMPLED_ROWS = 256


class Finding(NamedTuple):
    """Something in the heads' values that speaks against their spec. `verdict.py` warns of it, or refuses the call."""

    code: str
    message: str
    """What was seen, as a sentence."""
    is_proof: bool
    """Whether no working model gives such values under that spec. Otherwise they are only doubtful."""
    input_size: Size | None = None
    """The input size that the heads show, if the finding is about that and they show one."""


Check = Callable[[Sequence[Any]], Finding | None]
"""Takes the stored values of a plan's heads."""


def find_positions(head: Head, array: Array, rows: Any, within: Any) -> Array:
    """Return where rows' values lie in a dense head's first image, counted through it in C order."""
    return np.asarray(np.ravel_multi_index(head.index_of(array, rows, within), array.shape[1:]))


def spread_rows(count: int) -> Array:
    """Return the numbers of up to a few hundred rows among so many, evenly spread."""
    return np.arange(0, count, count // _MAX_SAMPLED_ROWS | 1)


def read_rows(head: Head, array: Stored, span: Span, rows: Array) -> Array:
    """Return `[rows, span]` real numbers from the first image. A sparse head's rows are those that were sent."""
    within = np.arange(span.first, span.first + span.length)
    if head.is_sparse:
        return head.dequantize(array.values[rows[:, None], within], np.float64)
    return head.dequantize(array[0][head.index_of(array, rows[:, None], within)], np.float64)
