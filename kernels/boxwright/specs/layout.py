"""A layout says where a detector's values lie in its heads, and which rules turn them into boxes and scores.

It is all that a back end knows of a family. `csrc/common` has the twins of the enums here.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, NamedTuple

from boxwright.core.errors import BadArgumentError
from boxwright.core.numerics import sigmoid
from boxwright.core.tensors import Array
from boxwright.specs.priors import Priors

MAX_HEADS = 16
"""That a back end reads."""
ANY_LENGTH = -1
MAX_SIZE_LOGIT = 20.0
"""The argument of a size's `exp` is capped at this, so that every box is finite."""
PADDING_CLASS = -1
"""The class id of a row that holds nothing."""

ChannelOrder = Literal["auto", "channels_first", "channels_last"]


class Coding(IntEnum):
    """How a row's four codes make its box. All but the first three measure from the row's prior."""

    CORNERS = 0
    """The codes are x1, y1, x2 and y2."""
    CENTER_SIZE = 1
    """The codes are the centre's x and y, the width and the height."""
    CORNER_SIZE = 2
    """The codes are x1, y1, the width and the height."""
    OFFSET_EXP = 3
    """`center = point + code * step`, and `size = exp(code) * prior size`."""
    OFFSET_SQUARE = 4
    """`center = point + code * step`, and `size = (2 * code)^2 * prior size`."""
    SIGMOID_EXP = 5
    """As `OFFSET_EXP`, with the centre's codes put through a sigmoid."""
    SIGMOID_SQUARE = 6
    """As `OFFSET_SQUARE`, with all four codes put through a sigmoid."""
    DISTANCES = 7
    """The codes are the steps from the point to the left, top, right and bottom edges."""


class Activation(IntEnum):
    """What turns a class's value into a probability. A sigmoid applies to the row's other scores too."""

    NONE = 0
    SIGMOID = 1
    SOFTMAX = 2


class HeadShape(NamedTuple):
    """One of the tensors that a detector has, whichever way round its axes come."""

    depth: int
    """The values in a row."""
    grid: tuple[int, ...] | None
    """Its height and width, or its number of rows. None stands for any number of rows.

    The sides of a grid that has no rows to read may be `ANY_LENGTH`.
    """
    anchors: int | None = None
    """The rows in a cell, if it has anchors. Its rows run by anchor, then down the grid, then across."""
    has_ious: bool = False
    """Whether a row starts with a predicted IoU. Those of all the anchors then come first among the channels."""
    is_channels_last: bool = False
    """Whether only that order tells it from another export's head."""
    name: str = ""

    @property
    def channels(self) -> int:
        return self.depth * (self.anchors or 1)

    @property
    def rows(self) -> int:
        """The rows in one image, or 0 if there may be any number."""
        return (self.anchors or 1) * math.prod(self.grid or [0]) * (ANY_LENGTH not in (self.grid or ()))

    def axes(self, channels_last: bool) -> tuple[int | str, ...]:
        """Return the tensor's shape without the batch axis, with letters for lengths that may be any."""
        grid: Sequence[int | str] = ("M",) if self.grid is None else "HW" if ANY_LENGTH in self.grid else self.grid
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
    angle: Span | None = None
    """The box is turned by it. With `DISTANCES` it turns about its prior's point, and otherwise about its centre."""
    keypoints: Span | None = None
    mask_coefficients: Span | None = None

    @property
    def for_selection(self) -> tuple[Span | None, ...]:
        """The spans that a back end reads. The others matter only in the rows that it keeps."""
        return self[:6]


class Prototypes(NamedTuple):
    """The head from which masks are mixed. Its grid may have any size."""

    head: int
    usual_grid: tuple[int, ...]
    """It settles which way round the axes are, where both would do."""


class AngleRule(NamedTuple):
    """How a row's value becomes its angle in radians: `value * scale + offset`."""

    is_logit: bool = False
    scale: float = 1
    offset: float = 0

    def decode(self, values: Array) -> Array:
        angles: Array = (sigmoid(values) if self.is_logit else values) * self.scale + self.offset
        return angles


@dataclass(frozen=True, kw_only=True, eq=False)
class Layout:
    """One export's outputs as data. Its rows are those of its levels in turn, and a tie goes to the lower row."""

    heads: Sequence[HeadShape]
    """Every tensor, whether or not it is read."""
    levels: Sequence[Level]
    num_classes: int
    count: Span | None = None
    """For each image, how many of its rows are real."""
    image: Span | None = None
    """Each row's place in the batch. The heads then have no batch axis."""
    prototypes: Prototypes | None = None
    keypoint_shape: tuple[int, int] | None = None

    coding: Coding
    priors: Priors = field(default_factory=Priors)
    code_scales: tuple[float, float, float, float] = (1, 1, 1, 1)
    """What each code is multiplied by before it is decoded."""
    y_first: bool = False
    """Whether each pair of codes is stored with y before x."""

    keypoint_rule: tuple[float, float, float] = (1, 1, 0)
    """What a key point's x and y are multiplied by, and what is added to both. With priors, they then count steps."""
    angle_rule: AngleRule = field(default_factory=AngleRule)
    """Whether an angle's value goes through a sigmoid, what it is multiplied by, and what is added."""

    activation: Activation = Activation.NONE
    background: int | None = None
    """A class that is never a candidate."""
    iou_weight: float = 0.0
    """With a predicted IoU, the objectness is replaced by `objectness^(1 - weight) * iou^weight`."""
    takes_root: bool = False
    """Whether a score is the square root of the usual product."""
    needs_nms: bool = True
    """If not, the rows are finished detections, and NMS runs only if the options ask for it."""

    # The rest only choose how shapes are read, and how mistakes are explained.
    channel_order: ChannelOrder = "auto"
    usually_channels_last: bool = False
    shaped_by: str = "the spec's fields"
    """The fields that the heads' shapes follow from."""
    is_nms_free: bool = False
    """Whether this kind of model gives one box for each object, so that duplicates show a mistake."""
    rows_per_cell: tuple[int, ...] = ()
    """If decoded rows come from grids, how many a cell may have, the usual number first."""
    normalized: bool | None = None
    """Whether the boxes are fractions of the input size, if the spec has that field."""

    def usual_axes(self, head: HeadShape) -> tuple[int | str, ...]:
        """Return a head's shape as this family's exports usually have it, without the batch axis."""
        order = self.channel_order
        return head.axes(self.usually_channels_last if order == "auto" else order == "channels_last")

    @property
    def is_rotated(self) -> bool:
        """Whether each row has an angle, by which its box is turned."""
        return self.levels[0].angle is not None

    @property
    def background_column(self) -> int | None:
        """Where the background lies among a row's class values. A row that names its class has no such value."""
        return None if self.levels[0].class_id else self.background

    @cached_property
    def read_heads(self) -> list[int]:
        """The positions of the heads whose rows are read."""
        return sorted({span.head for level in self.levels for span in level if span})

    @cached_property
    def heads_with_extras(self) -> set[int]:
        """The positions of the heads that hold angles, key points or mask coefficients."""
        return {span.head for one in self.levels for span in (one.angle, one.keypoints, one.mask_coefficients) if span}

    @property
    def heads_to_scale(self) -> set[int]:
        """The positions of the heads that hold real numbers, and not only ids, counts or what is never read."""
        heads = {span.head for level in self.levels for span in level._replace(class_id=None) if span}
        return heads | {self.prototypes.head} if self.prototypes else heads

    def without_unread_heads(self) -> "Layout":
        """Return the layout that a back end gets: only the `parse_heads`, and no column that picks rows."""
        is_whole = len(self.read_heads) == len(self.heads) and not self.image
        return self if is_whole else self._trimmed

    @cached_property
    def _trimmed(self) -> "Layout":
        def move(span: Any) -> Any:
            return span and span._replace(head=self.read_heads.index(span.head))

        heads, levels = [self.heads[at] for at in self.read_heads], [Level(*map(move, one)) for one in self.levels]
        return replace(self, heads=heads, levels=levels, count=None, image=None, prototypes=None)

    @cached_property
    def rows_of_level(self) -> list[int]:
        """Each level's rows in one image, or 0 if there may be any number."""
        return [self.heads[level.box.head].rows for level in self.levels]

    @cached_property
    def level_of_head(self) -> list[int]:
        """For each head, the position of the level whose rows it holds."""
        levels = {span.head: at for at, level in enumerate(self.levels) for span in level if span}
        return [levels[head] for head in range(len(self.heads))]


Columns = Sequence[Sequence[str]]
"""For each head of a level, what its rows hold, in order."""


class Run(NamedTuple):
    """The rows of one level."""

    name: str = ""
    """What an error message calls the level, if there are several."""
    grid: tuple[int, ...] | None = None
    anchors: int | None = None
    """These two are as in a `HeadShape`."""


def place_columns(columns: Columns, widths: Mapping[str, int], runs: Sequence[Run] = (Run(),)) -> dict[str, Any]:
    """Return the fields of a `Layout` that say where values lie, for levels that each have these columns.

    A column that is not in `widths` has one value.
    """
    heads, levels, spans = list[HeadShape](), list[Level](), dict[str, Span]()
    for run in runs:
        for own in columns:
            depth = 0
            for column in own:
                spans[column] = Span(len(heads), depth, widths.get(column, 1))
                depth += spans[column].length
            name = run.name or "the output"
            if len(columns) > 1:
                name = f"the {' + '.join(own).replace('_', ' ')}{' at ' * bool(run.name)}{run.name}"
            heads.append(HeadShape(depth, (1,) if "count" in own else run.grid, run.anchors, name=name))
        classes = spans.get("class_scores") or spans["score"]
        levels.append(Level(spans["box"], classes, *map(spans.get, Level._fields[2:])))
    return {"heads": heads, "levels": levels, "count": spans.get("count"), "image": spans.get("image")}


def check_columns(columns: Columns) -> set[str]:
    """Refuse columns that no family could read. Return their names."""
    if not 1 <= len(columns) <= MAX_HEADS or not all(columns):
        raise reject_columns(f"must be 1 to {MAX_HEADS} lists, each naming what one head's rows hold")
    counts = Counter(column for own in columns for column in own)
    for column, count in counts.items():
        if count > 1 and column != "skip":
            raise reject_columns(f"has {column!r} {count} times")
    if "box" not in counts:
        raise reject_columns("has no 'box'")
    return set(counts)


def reject_columns(reason: str) -> BadArgumentError:
    return BadArgumentError(f"columns {reason}.", "columns")
