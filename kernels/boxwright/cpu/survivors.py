"""What decoding hands to selection."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boxwright.arrays import Array
from boxwright.calls.selecting import LARGEST_COORDINATE
from boxwright.cpu.maths import largest


class HugeBoxError(Exception):
    """Selection turns this into an error that names the input."""

    def __init__(self, at: int) -> None:
        self.at = at


class Candidates(NamedTuple):
    """Pairs of a row and a class, ordered by row and then by class, which is how ties are broken."""

    at: Array
    """Positions among the survivors."""
    class_ids: Array
    scores: Array


class Survivors(ABC):
    """The `G` rows of one image that passed the gate. Nothing need be computed until it is asked for."""

    rows: Array
    """`[G]` row numbers, ascending."""
    num_classes: int

    @abstractmethod
    def first_unsound(self) -> int | None:
        """The position of the first row with a NaN among its inputs, or with an infinite score."""

    @abstractmethod
    def best(self) -> Candidates:
        """Each row with the class of its highest raw value, which is never the background."""

    @abstractmethod
    def reaching(self, threshold: float) -> Candidates:
        """Every pair that scores `threshold` or more, and perhaps some that do not."""

    @abstractmethod
    def class_scores(self, at: Array) -> Array:
        """`[K, C]` for `K` positions."""

    @abstractmethod
    def boxes(self, at: Array) -> Array:
        """`[4, K]` for `K` positions: x1, y1, x2, y2. Raises `HugeBoxError` if an area could overflow."""


@dataclass
class Scored(Survivors):
    """Survivors whose scores are all known."""

    rows: Array
    scores: Array
    """`[G, C]`. A row with a NaN among its inputs, its box's included, has a NaN here."""
    best_classes: Callable[[], Array]
    decode: Callable[[Array], Array]

    def __post_init__(self) -> None:
        self.num_classes = self.scores.shape[1]

    def first_unsound(self) -> int | None:
        if largest(self.scores) < math.inf:
            return None
        return int((self.scores < np.inf).all(axis=1).argmin())

    def best(self) -> Candidates:
        at, class_ids = np.arange(len(self.rows)), self.best_classes()
        return Candidates(at, class_ids, self.scores[at, class_ids])

    def reaching(self, threshold: float) -> Candidates:
        scores = self.scores.ravel()
        pairs = (scores >= threshold).nonzero()[0]
        at = pairs // self.num_classes
        return Candidates(at, pairs - at * self.num_classes, scores[pairs])

    def class_scores(self, at: Array) -> Array:
        return np.ascontiguousarray(self.scores[at])

    def boxes(self, at: Array) -> Array:
        boxes = self.decode(at)
        limit = LARGEST_COORDINATE[boxes.itemsize]
        if not largest(np.abs(boxes)) < limit:
            raise HugeBoxError(int(at[(np.abs(boxes) < limit).all(axis=0).argmin()]))
        return boxes


def first_nan_row(values: Array) -> int | None:
    """The first row of `[G, ...]` that has a NaN."""
    if not math.isnan(largest(values)):
        return None
    return int(np.isnan(values).any(axis=1).argmax())


def mark_nan(scores: Array, box_inputs: Array) -> None:
    """Show in `[G, C]` scores that `[G, 4]` box inputs have a NaN."""
    if (row := first_nan_row(box_inputs)) is not None:
        scores[row] = np.nan
