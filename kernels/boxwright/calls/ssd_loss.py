"""The arguments and response of `ssd_loss`."""

from dataclasses import dataclass

import numpy as np

from boxwright.arrays import Array, refuse_quantised, with_shape
from boxwright.calls.base import WholeResponse
from boxwright.calls.multibox_target import Matching
from boxwright.fields import Extensible
from boxwright.wire.tensors import Tensor


@dataclass(frozen=True, eq=False)
class SsdParts(Extensible):
    """Each is `[N]`, and is divided by the image's positives, or by 1 if it has none."""

    localization: Tensor
    classification: Tensor


@dataclass(frozen=True, eq=False)
class SsdLossResponse(WholeResponse):
    """Each image's loss."""

    loss: Tensor
    """`[N]`: the sum of the parts."""
    parts: SsdParts
    num_positive: Tensor
    """`[N]`."""


@dataclass(eq=False, kw_only=True)
class SsdLoss(Matching[SsdLossResponse]):
    """An SSD's loss, on the assignment that `multibox_target` makes."""

    name = "ssd_loss"
    response = SsdLossResponse
    tensor_fields = ("anchor", "label", "cls_pred", "loc_pred")

    loc_pred: Tensor
    """`[N, 4P]` or `[N, P, 4]` codes."""
    negative_mining_ratio: float = 3.0
    """Negatives for each positive. At 0 or under there is no mining, and all other anchors are negative."""

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.priors)
        shape = (self.batch, count, 4) if self.loc_pred.ndim > 2 else (self.batch, 4 * count)
        self.loc_pred = with_shape(self.loc_pred, "loc_pred", shape, "anchor and cls_pred imply")
        refuse_quantised(self.loc_pred, "loc_pred")

    @property
    def answer_values(self) -> int:
        return 4 * self.batch

    def respond(self, sums: Array, num_positive: Array) -> SsdLossResponse:
        """`sums` is `[2, N]`: the parts before they are divided."""
        parts = sums / np.maximum(num_positive, 1).astype(self.real)
        return SsdLossResponse(parts.sum(axis=0), SsdParts(*parts), num_positive.astype(np.int64))
