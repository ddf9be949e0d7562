"""A layout says where a detector's values lie in its heads, and which rules turn them into boxes and scores.

It is all that a back end knows of a family. `csrc/common` has the twins of the enums here.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from boxwright.base.arrays import Array, Real
from boxwright.results.images import Size

MOST_HEADS = 16
LARGEST_SIZE_LOGIT = 20.0
"""The argument of a size's `exp` is capped at this, so that every box is finite."""
PADDING_CLASS = -1
"""The class id of a row that holds nothing."""

ChannelOrder = Literal["auto", "channels_first", "channels_last"]


class Coding(IntEnum):
    """How a row's four codes make its box. All but the first two measure from the row's prior."""

    CORNERS = 0
    """The codes are x1, y1, x2 and y2."""
    CENTRE_SIZE = 1
    """The codes are the centre's x and y, the width and the height."""
    OFFSET_EXP = 2
    """`centre = point + code * step`, and `size = exp(code) * prior size`."""
    OFFSET_SQUARE = 3
    """`centre = point + code * step`, and `size = (2 * code)^2 * prior size`."""
    SIGMOID_EXP = 4
    """As `OFFSET_EXP`, with the centre's codes put through a sigmoid."""
    SIGMOID_SQUARE = 5
    """As `OFFSET_SQUARE`, with all four codes put through a sigmoid."""
    DISTANCES = 6
    """The codes are the steps from the point to the left, top, right and bottom edges."""


class Activation(IntEnum):
    """What turns a class's value into a probability. A sigmoid applies to an objectness and an IoU too."""

    NONE = 0
    SIGMOID = 1
    SOFTMAX = 2


class HeadShape(NamedTuple):
    """One of the tensors that a detector has, whichever way round its axes come."""

    name: str
    """What an error message calls it."""
    depth: int
    """The values in a row."""
    grid: tuple[int, ...] | None
    """Its height and width, or its number of rows. None stands for any number of rows."""
    anchors: int | None = None
    """The rows in a cell, if it has anchors. Its rows run by anchor, then down the grid, then across."""
    has_ious: bool = False
    """Whether a row starts with a predicted IoU. Those of all the anchors then come first among the channels."""

    @property
    def channels(self) -> int:
        return self.depth * (self.anchors or 1)

    @property
    def rows(self) -> int:
        """The rows in one image, or 0 if there may be any number."""
        return (self.anchors or 1) * math.prod(self.grid or [0])

    def axes(self, channels_last: bool) -> tuple[int | str, ...]:
        """Return the tensor's shape without the batch axis, with `M` for any number of rows."""
        grid = self.grid or ("M",)
        return (*grid, self.channels) if channels_last else (self.channels, *grid)


class Span(NamedTuple):
    """Some consecutive values in each row of a head."""

    head: int
    """A position in `Layout.heads`."""
    first: int
    length: int = 1


class Level(NamedTuple):
    """A run of rows, and where the parts of each lie. The heads that it names all have the same number of rows."""

    box: Span
    """Four codes. If each has several values, they are bins, and the code is the mean bin under their softmax."""
    classes: Span
    """A value for each class; or, with `class_id`, for that class alone."""
    objectness: Span | None = None
    """It multiplies every class's score."""
    iou: Span | None = None
    """A predicted IoU, which `Layout.iou_weight` blends with the objectness."""
    class_id: Span | None = None
    """The row's one class, or `PADDING_CLASS`."""


class Grid(NamedTuple):
    """The priors of a level that predicts from each cell. Lengths are in input pixels, unless they say otherwise."""

    input_size: Size
    stride: int
    offset: float = 0.0
    """Where a prior's point lies in its cell, in cells."""
    step: float = 1.0
    """How many cells a code of 1 stands for."""
    anchors: Sequence[tuple[float, float]] | None = None
    """The width and height of each of a cell's priors. By default there is one, the size of the cell."""

    @property
    def shape(self) -> tuple[int, int]:
        """The grid's height and width, in cells."""
        return math.ceil(self.input_size.height / self.stride), math.ceil(self.input_size.width / self.stride)

    def to_priors(self) -> Array:
        (height, width), sizes = self.shape, np.array(self.anchors or [(self.stride, self.stride)])
        priors = np.empty((len(sizes), height, width, 6))
        priors[..., 0] = (np.arange(width) + self.offset) * self.stride
        priors[..., 1] = (np.arange(height)[:, None] + self.offset) * self.stride
        priors[..., 2:4] = self.step * self.stride
        priors[..., 4:] = sizes[:, None, None] / 2
        return priors.reshape(-1, 6)


@dataclass(frozen=True, kw_only=True, eq=False)
class Layout:
    """A detector's outputs as data. Its rows are those of its levels in turn, and a tie goes to the lower row."""

    heads: Sequence[HeadShape]
    levels: Sequence[Level]
    num_classes: int

    coding: Coding
    priors: Sequence[Grid | Array] = ()
    """Together these give each row, in order, a point's x and y, a step in x and y, and half a width and height."""
    code_scales: tuple[float, float, float, float] = (1, 1, 1, 1)
    """What each code is multiplied by before it is decoded."""
    y_first: bool = False
    """Whether each pair of codes is stored with y before x."""

    activation: Activation = Activation.NONE
    background: int | None = None
    """A class that is never a candidate."""
    iou_weight: float = 0.0
    """With a predicted IoU, the objectness is replaced by `objectness^(1 - weight) * iou^weight`."""
    needs_nms: bool = True

    # The rest only choose how shapes are read, and how mistakes are explained.
    channel_order: ChannelOrder = "auto"
    usually_channels_last: bool = False
    square_is_channels_last: bool = False
    """Whether to read a shape that fits both orders so, and not refuse it."""
    shaped_by: str = "the spec's fields"
    """The fields that the heads' shapes follow from."""
    activation_remedy: str = "Check family."
    """What to do if the scores are logits where probabilities belong, or the other way round."""
    normalized: bool | None = None
    """Whether the boxes are fractions of the input size, if the spec has that field."""

    def usual_axes(self, head: HeadShape) -> tuple[int | str, ...]:
        """Return a head's shape as this family's exports usually have it, without the batch axis."""
        order = self.channel_order
        return head.axes(self.usually_channels_last if order == "auto" else order == "channels_last")

    @cached_property
    def rows_of_level(self) -> list[int]:
        """Each level's rows in one image, or 0 if there may be any number."""
        return [self.heads[level.box.head].rows for level in self.levels]

    @cached_property
    def level_of_head(self) -> list[int]:
        """For each head, the position of the level whose rows it holds."""
        levels = {span.head: at for at, level in enumerate(self.levels) for span in level if span}
        return [levels[head] for head in range(len(self.heads))]

    def prior_table(self, real: Real) -> Array:
        """Return `priors` as `[rows, 6]`. It is built on first use, since a spec alone can imply any size."""
        if (table := self._prior_tables.get(real)) is None:
            parts = [part.to_priors() if isinstance(part, Grid) else part for part in self.priors]
            table = np.concatenate(parts or [np.empty((0, 6))], dtype=real)
            table = self._prior_tables.setdefault(real, np.ascontiguousarray(table))
        return table

    @cached_property
    def _prior_tables(self) -> dict[Real, Array]:
        return {}
