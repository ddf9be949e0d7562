"""What all families have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from boxwright.arrays import Array, Place
from boxwright.errors import BadArgumentError
from boxwright.families.heads import Head, Layout
from boxwright.fields import Count
from boxwright.images import Resize, Size

LARGEST_SIZE_LOGIT = 20.0
"""The argument of a size's `exp` is capped at this, so that every box is finite."""


class RowPlaces(NamedTuple):
    """Where the values that make one row lie."""

    box: list[Place]
    scores: list[Place]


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

    @property
    @abstractmethod
    def num_rows(self) -> int:
        """The number of rows for one image."""

    @abstractmethod
    def match(self, tensors: Sequence[Array]) -> list[Head]:
        """Check the caller's tensors and put them in the family's order."""

    @abstractmethod
    def gate(self, threshold: float) -> float:
        """The raw value that a row's cheap upper bound needs, if any score is to reach `threshold`."""

    @abstractmethod
    def locate(self, heads: Sequence[Head], image: int, row: int) -> RowPlaces:
        """Find a row's values in the matched heads, for an error message."""


def logit_gate(threshold: float, power: float = 1.0) -> float:
    """A logit a hair under the least `z` for which `sigmoid(z) ** power` rounds to `threshold` or more."""
    probability = (threshold * (1 - 1e-5)) ** (1 / power) if power > 0 else 0.0
    if probability < 1e-30:  # nearer to 0, float32 loses the precision that the hair relies on
        return -math.inf
    return math.log(probability / (1 - probability))
