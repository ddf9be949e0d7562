"""What all families have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from boxwright.arrays import Array, Place, blame
from boxwright.errors import BadArgumentError, NotFiniteError
from boxwright.families.heads import Head, Layout, Slots
from boxwright.fields import Count
from boxwright.images import Resize, Size

LARGEST_SIZE_LOGIT = 20.0
"""The argument of a size's `exp` is capped at this, so that every box is finite."""

_TINY = 1e-30  # nearer to 0, float32 loses the precision that a gate relies on


class RowPlaces(NamedTuple):
    """Where the values that make one row lie."""

    box: list[Place]
    scores: list[Place]

    def unsound(self) -> NotFiniteError:
        """Explain a NaN among the row's inputs, or an infinite score."""
        return blame([place for place in self.scores if place.value != -math.inf], self.box)


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec(ABC):
    """A detector. It predicts *rows*: one box each, with a score for every class."""

    family: str
    input_size: Size
    """The size of the network's input."""
    num_classes: Count
    """For `ssd`, this counts the background too."""
    labels: tuple[str, ...] | None = None
    """A name for each class."""
    resize: Resize = "stretch"
    """How an image was fitted into the input."""
    layout: Layout = "auto"
    """Where the heads' channels are; `auto` tells from their shapes."""

    def __post_init__(self) -> None:
        if self.labels is not None and len(self.labels) != self.num_classes:
            raise BadArgumentError(
                f"labels has {len(self.labels)} names, but num_classes is {self.num_classes}.", "labels"
            )

    @property
    def background(self) -> int | None:
        """The class that is never a candidate."""
        return None

    def labels_of(self, class_ids: Array) -> tuple[str, ...] | None:
        return None if self.labels is None else tuple(map(self.labels.__getitem__, class_ids.tolist()))

    @property
    @abstractmethod
    def num_rows(self) -> int:
        """The number of rows for one image."""

    @property
    @abstractmethod
    def slots(self) -> Slots:
        """The tensors that the detector has, in the order in which its decoder takes them."""

    @abstractmethod
    def gate(self, threshold: float) -> float:
        """The raw value that a row's cheap upper bound needs, if any score is to reach `threshold`."""

    @abstractmethod
    def locate(self, heads: Sequence[Head], image: int, row: int) -> RowPlaces:
        """Find a row's values in the matched heads, for an error message."""


def under(threshold: float) -> float:
    """A hair under `threshold`: no score that rounds to the threshold has a true value under this."""
    return threshold * (1 - 1e-4) if threshold > _TINY else 0.0


def logit_gate(threshold: float, power: float = 1.0) -> float:
    """A logit a hair under the least `z` for which `sigmoid(z) ** power` reaches `threshold`."""
    probability = under(threshold) ** (1 / power) if power > 0 else 0.0
    return math.log(probability / (1 - probability)) if probability > _TINY else -math.inf
