"""What all families have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from boxwright.arrays import Array, Place, blame
from boxwright.errors import BadArgumentError, InputError
from boxwright.families.heads import Head
from boxwright.families.slots import Layout, Slots
from boxwright.fields import Count
from boxwright.images import Resize, Size
from boxwright.quantized import Quantization
from boxwright.wire.sparse import HeadTensor

LARGEST_SIZE_LOGIT = 20.0
"""The argument of a size's `exp` is capped at this, so that every box is finite."""


class RowPlaces(NamedTuple):
    """Where the values that make one row lie."""

    box: list[Place]
    scores: list[Place]
    fault: InputError | None = None
    """What is wrong with the row, if its family knows."""

    def unsound(self) -> InputError:
        """Explain a NaN among the row's inputs, or a score that is not finite."""
        infinite = any(place.value == math.inf for place in self.scores)  # minus infinity is a lesser suspect
        suspects = [place for place in self.scores if not (infinite and place.value == -math.inf)]
        return self.fault or blame(suspects, self.box)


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
    quantization: tuple[Quantization, ...] | None = None
    """For integer heads that carry no scale: one for each, in the order of `strides`, or codes and then scores."""
    preset: str | None = None
    """The preset that this started from."""

    decoder: ClassVar[str]
    """The name of the modules in `cpu` and `cuda` that decode it."""
    needs_nms: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.labels is not None and len(self.labels) != self.num_classes:
            raise BadArgumentError(
                f"labels has {len(self.labels)} names, but num_classes is {self.num_classes}.", "labels"
            )
        self.check()
        if self.quantization is not None and len(self.quantization) != len(self.slots):
            raise BadArgumentError(
                f"quantization must be a list of {len(self.slots)} ({self.slots}), not of {len(self.quantization)}.",
                "quantization",
            )

    @abstractmethod
    def check(self) -> None:
        """Refuse fields of the family's own that disagree."""

    @property
    def kept_nulls(self) -> tuple[str, ...]:
        """Left out of a message, `labels` would be the preset's again."""
        return () if self.preset is None else ("labels",)

    @property
    def background(self) -> int | None:
        """The class that is never a candidate."""
        return None

    def labels_of(self, class_ids: Array) -> tuple[str, ...] | None:
        return None if self.labels is None else tuple(map(self.labels.__getitem__, class_ids.tolist()))

    def count_rows(self, heads: Sequence[Head]) -> int:
        """The number of rows for one image."""
        return heads[0].cells

    @property
    @abstractmethod
    def slots(self) -> Slots:
        """The tensors that the detector has, in the order in which its decoder takes them."""

    def match(self, tensors: Sequence[HeadTensor]) -> list[Head]:
        return self.slots.match(tensors, self.quantization)

    @abstractmethod
    def gate(self, threshold: float, heads: Sequence[Head]) -> float:
        """The raw value that a row's cheap upper bound needs, if any score is to reach `threshold`."""

    @abstractmethod
    def locate(self, heads: Sequence[Head], image: int, row: int) -> RowPlaces:
        """Find a row's values in the matched heads, for an error message."""

    @property
    @abstractmethod
    def takes_logits(self) -> bool:
        """Whether the heads' scores are logits, and not probabilities."""

    @property
    def other_activation(self) -> str:
        """What to do if they are the other kind."""
        return f"Set activated to {'true' if self.takes_logits else 'false'}."

    @abstractmethod
    def score_values(self, at: int, head: Head, image: int) -> Array:
        """A view of the values in the head at that position that make scores. It may be empty."""
