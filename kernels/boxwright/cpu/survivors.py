"""What decoding hands to selection."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from boxwright.arrays import Array
from boxwright.calls.selecting import LARGEST_COORDINATE
from boxwright.cpu.maths import largest, not_under, scaled_sigmoid, top_classes
from boxwright.families.gates import under

_WORTH_TWO_STEPS = 512  # `//` has SIMD, and `divmod` has not

Decode = Callable[[Array], Array]
"""Gives the `[4, K]` boxes for `K` positions among the survivors."""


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
    reaches_exactly: ClassVar[bool] = False

    @abstractmethod
    def first_unsound(self) -> int | None:
        """The position of the first row with a NaN among its inputs, or with an infinite score."""

    @abstractmethod
    def best(self) -> Candidates:
        """Each row with the class of its highest raw value, which is never the background."""

    @abstractmethod
    def reaching(self, threshold: float) -> Candidates:
        """Every pair that scores `threshold` or more, and unless `reaches_exactly`, perhaps some that do not."""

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
    decode: Decode

    reaches_exactly = True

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
        if len(pairs) < _WORTH_TWO_STEPS:
            return Candidates(*np.divmod(pairs, self.scores.shape[1]), scores[pairs])
        at = pairs // self.scores.shape[1]
        return Candidates(at, pairs - at * self.scores.shape[1], scores[pairs])

    def class_scores(self, at: Array) -> Array:
        return np.ascontiguousarray(self.scores[at])

    def boxes(self, at: Array) -> Array:
        return checked(self.decode, at)


class Logits(Survivors):
    """Survivors whose class logits stay logits until a candidate needs its score."""

    def __init__(self, rows: Array, values: Array, first_class: int, confidence: Array, decode: Decode) -> None:
        """`values` is all of each row's inputs. `decode` must refuse a huge box, if it can give one."""
        self.rows, self._values, self._confidence, self._decode = rows, values, confidence, decode
        self._classes = values[:, first_class:]  # [G, C]
        self.num_classes = self._classes.shape[1]

    def first_unsound(self) -> int | None:
        return first_nan_row(self._values)

    def best(self) -> Candidates:
        return self._score(np.arange(len(self.rows)), top_classes(self._classes))

    def reaching(self, threshold: float) -> Candidates:
        # sigmoid(z) < exp(z), so a class can reach the threshold only if z > log(threshold / confidence).
        floors = np.log(under(threshold) / self._confidence)
        return self._score(*np.divmod(not_under(self._classes, floors[:, None]), self.num_classes))

    def _score(self, at: Array, class_ids: Array) -> Candidates:
        logits = self._classes[at, class_ids]
        return Candidates(at, class_ids, scaled_sigmoid(logits, self._confidence[at]))

    def class_scores(self, at: Array) -> Array:
        return scaled_sigmoid(self._classes[at], self._confidence[at, None])

    def boxes(self, at: Array) -> Array:
        return self._decode(at)


def probable(rows: Array, values: Array, first_class: int, confidence: Array | None, decode: Decode) -> Scored:
    """Survivors whose `[G, channels]` values end with their classes' probabilities."""
    classes = values[:, first_class:]
    scores = classes.copy() if confidence is None else classes * confidence[:, None]
    mark_nan(scores, values)
    return Scored(rows, scores, partial(top_classes, classes), decode)


def checked(decode: Decode, at: Array) -> Array:
    boxes = decode(at)
    limit = LARGEST_COORDINATE[boxes.itemsize]
    if not largest(np.abs(boxes)) < limit:
        raise HugeBoxError(int(at[(np.abs(boxes) < limit).all(axis=0).argmin()]))
    return boxes


def first_nan_row(values: Array) -> int | None:
    """The first row of `[G, ...]` that has a NaN."""
    if not math.isnan(largest(values)):
        return None
    return int(np.isnan(values).any(axis=1).argmax())


def mark_nan(scores: Array, inputs: Array) -> None:
    """Show in `[G, C]` scores that their rows' other inputs have a NaN."""
    if (row := first_nan_row(inputs)) is not None:
        scores[row] = np.nan
