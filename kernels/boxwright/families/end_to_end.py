"""Detectors that need no NMS, such as YOLOv10 and 26: each row is a finished detection."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np

from boxwright.arrays import Array
from boxwright.errors import BadArgumentError
from boxwright.families.flat import SCORES, Decoded
from boxwright.families.heads import Head
from boxwright.families.slots import Slot, Slots
from boxwright.families.spec import RowPlaces
from boxwright.fields import Between
from boxwright.quantized import plain
from boxwright.wire.sparse import HeadTensor

CLASS, CHANNELS = 5, 6
PADDING = -1
"""The class of a row that holds nothing."""


@dataclass(frozen=True, kw_only=True, eq=False)
class EndToEnd(Decoded):
    """`[N, K, 6]`: x1, y1, x2, y2, score and class."""

    family: Literal["end_to_end"] = "end_to_end"
    num_classes: Annotated[int, Between(1, 2**16)]
    """It has a limit because no tensor's size bounds it."""

    decoder = "end_to_end"
    has_objectness = False
    needs_nms = False

    @cached_property
    def slots(self) -> Slots:
        return Slots([Slot("the output", CHANNELS, None)], self.layout, "family and layout", usually_last=True)

    def match(self, tensors: Sequence[HeadTensor]) -> list[Head]:
        """`K` may vary from frame to frame, so a frame with six detections must not be refused as ambiguous."""
        if self.layout == "auto" and [plain(tensor).shape[1:] for tensor in tensors] == [(CHANNELS, CHANNELS)]:
            return Slots([Slot("", CHANNELS, None)], "channels_last", "").match(tensors, self.quantization)
        return super().match(tensors)

    def class_ids(self, head: Head, values: Array) -> Array:
        """The widened class channel, with a NaN for whatever is neither a class nor padding.

        A quantised one cannot hold whole numbers exactly, and is rounded.
        """
        nearest = np.rint(values)
        sound = (nearest >= PADDING) & (nearest < self.num_classes)
        return np.where(sound if head.quantization else sound & (nearest == values), nearest, np.nan)

    def locate(self, heads: Sequence[Head], image: int, row: int) -> RowPlaces:
        (head,), places = heads, super().locate(heads, image, row)
        place = places.scores[-1]
        value = np.array(head.real_value(place.value))
        if math.isfinite(place.value) and np.isnan(self.class_ids(head, value)).all():
            meaning = f", which stands for {value.item():g}" if head.quantization else ""
            wanted = f"a class is a whole number from 0 to {self.num_classes - 1}. Check family and num_classes"
            return places._replace(fault=BadArgumentError(f"{place}{meaning}, but {wanted}.", place.field))
        return places

    def score_values(self, at: int, head: Head, image: int) -> Array:
        return head.planes(image)[SCORES:CLASS]
