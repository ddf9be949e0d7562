"""SSD, and the other detectors that predict offsets from a list of prior boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np

from boxwright.arrays import Array, Place, blame, with_shape
from boxwright.errors import BadArgumentError
from boxwright.families.gates import logit_gate
from boxwright.families.heads import Head
from boxwright.families.slots import Slot, Slots
from boxwright.families.sparse_heads import SparseHead
from boxwright.families.spec import RowPlaces, Spec
from boxwright.fields import LARGEST, Index, Positive, ReadWith
from boxwright.wire.sparse import HeadTensor
from boxwright.wire.tensors import read_tensor

Variances = tuple[Positive, Positive, Positive, Positive]


def _own_copy(value: object, field: str) -> Array:
    """A spec outlives the request, or the caller's array, that its priors came in."""
    return read_tensor(value, field).copy()


@dataclass(frozen=True, kw_only=True, eq=False)
class Ssd(Spec):
    """Two heads, codes `[N, P, 4]` and class scores `[N, P, C]`, or the same with channels first."""

    family: Literal["ssd"] = "ssd"
    priors: Annotated[Array, ReadWith(_own_copy)]
    """`[P, 4]`, in fractions of the input size."""
    prior_format: Literal["xyxy", "cxcywh", "cycxhw"] = "xyxy"
    box_order: Literal["xywh", "yxhw"] = "xywh"
    """The order of the four codes."""
    variances: Variances = (0.1, 0.1, 0.2, 0.2)
    """For x, y, w and h, whatever the `box_order`."""
    score_activation: Literal["softmax", "sigmoid", "none"] = "softmax"
    """What turns the class head's values into scores."""
    background_class: Index | None = 0
    """The column that is never a detection, or null."""

    decoder = "ssd"

    def check(self) -> None:
        with_shape(self.priors, "priors", ("P", 4), "it must be")
        if not len(self.priors):
            raise BadArgumentError("priors must have at least one box.", "priors")
        if not (sound := np.abs(self.priors, dtype=np.float64) <= LARGEST).all():
            raise blame([Place("priors", self.priors, divmod(int(sound.argmin()), 4))])
        if self.background_class is not None and not max(self.background_class, 1) < self.num_classes:
            raise BadArgumentError(
                f"background_class is {self.background_class}, but num_classes is {self.num_classes}, and must "
                "count the background and at least one other class. If there is no background, set it to null.",
                "background_class",
            )
        if (inverted := (self.prior_table[2:] < 0).any(axis=0)).any():
            row = inverted.argmax()
            raise BadArgumentError(
                f"priors[{row}] has a negative size when read as {self.prior_format!r}. Check prior_format.", "priors"
            )

    @cached_property
    def prior_table(self) -> Array:
        """`[4, P]` float64 in input pixels: centre x, centre y, width, height."""
        table = np.array(self.priors.T, np.float64, order="C")
        if self.prior_format == "xyxy":
            table = np.concatenate([(table[:2] + table[2:]) / 2, table[2:] - table[:2]])
        elif self.prior_format == "cycxhw":
            table = table[[1, 0, 3, 2]]
        table *= [[self.input_size.width], [self.input_size.height]] * 2
        return table

    @property
    def prior_corners(self) -> Array:
        """`[P, 4]`: x1, y1, x2, y2, in fractions of the input size."""
        if self.prior_format == "xyxy":
            return self.priors
        centres, sizes = np.hsplit(self.priors.astype(np.float64), 2)
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
        return corners if self.prior_format == "cxcywh" else corners[:, [1, 0, 3, 2]]

    @property
    def background(self) -> int | None:
        return self.background_class

    @cached_property
    def slots(self) -> Slots:
        grid = (len(self.priors),)
        slots = [Slot("the codes", 4, grid), Slot("the class scores", self.num_classes, grid)]
        return Slots(slots, self.layout, "priors and num_classes", usually_last=True)

    def match(self, tensors: Sequence[HeadTensor]) -> list[Head]:
        codes, scores = heads = super().match(tensors)
        sent = [head.indices for head in heads if isinstance(head, SparseHead)]
        if sent and (len(sent) == 1 or not np.array_equal(sent[0], sent[1])):
            raise BadArgumentError(
                f"{codes.field} and {scores.field} must both be dense, or be sparse with the same indices.", "heads"
            )
        return heads

    def gate(self, threshold: float, heads: Sequence[Head]) -> float:
        """The bound is the top foreground value, less the background's under a softmax."""
        if self.score_activation == "none":
            return threshold
        if self.score_activation == "softmax" and self.background_class is None:
            return -np.inf
        return logit_gate(threshold)

    def locate(self, heads: Sequence[Head], image: int, row: int) -> RowPlaces:
        codes, scores = (head.places(image, row) for head in heads)
        return RowPlaces(codes, scores)

    @property
    def takes_logits(self) -> bool:
        return self.score_activation != "none"

    @property
    def other_activation(self) -> str:
        return "Set score_activation to " + ("'none'." if self.takes_logits else "'softmax' or 'sigmoid'.")

    def score_values(self, at: int, head: Head, image: int) -> Array:
        return head.planes(image)[: None if at else 0]
