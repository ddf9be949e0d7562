"""A maker's rule for the size to which each image is scaled, and for the size of the input that then holds it."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from boxwright.core.errors import BadArgumentError
from boxwright.core.validation import Between

Side = Annotated[int, Between(1, 2**14)]
"""A length in pixels. The bound keeps a mistyped one from asking for an input that no memory holds."""


class Sides(NamedTuple):
    """A width and a height in pixels."""

    width: int
    height: int


@dataclass(frozen=True, kw_only=True)
class Sizing:
    """How an image is scaled, with its aspect ratio kept, before it goes into the network's input."""

    short_side: Side | None = None
    """The short side is scaled to this, unless the long side would then pass `long_side`."""
    long_side: Side | None = None
    """Without this and `short_side`, the image is scaled to just fit in `input_size`."""
    rounding: Literal["nearest", "down", "detr"] = "nearest"
    """How scaled sides become whole. `detr` rounds the short side to the nearest pixel, and the long side down."""
    multiple: Side = 1
    """A letterbox is padded up to a multiple of this. With `stretch`, the sides are rounded down to one."""
    dynamic: bool = False
    """Whether the network takes any size. If not, the rule holds only for images that it brings to `input_size`."""

    def __post_init__(self) -> None:
        if (self.short_side is None) != (self.long_side is None):
            raise BadArgumentError("A sizing must have both short_side and long_side, or neither.", "long_side")
        if self.rounding == "detr" and self.short_side is None:
            raise BadArgumentError("A sizing whose rounding is 'detr' must have a short_side.", "short_side")

    def scale(self, image: Sides, usual_input: Sides) -> Sides:
        """Return the size to which an image is scaled, before any padding. Each side is at least 1."""
        if self.short_side is None or self.long_side is None:
            factor = min(usual_input.width / image.width, usual_input.height / image.height)
        elif self.rounding == "detr":
            return _scale_as_detr(image, self.short_side, self.long_side)
        else:
            factor = min(self.short_side / min(image), self.long_side / max(image))
        to_whole = int if self.rounding == "down" else round
        return Sides(*(max(1, to_whole(side * factor)) for side in image))

    def round_up(self, sides: Sides) -> Sides:
        """Return the smallest multiples of `multiple` that hold these sides."""
        return Sides(*(side + -side % self.multiple for side in sides))

    def round_down(self, sides: Sides) -> Sides:
        """Return the largest multiples of `multiple` within these sides, or one `multiple` for a shorter side."""
        return Sides(*(max(side - side % self.multiple, self.multiple) for side in sides))


def _scale_as_detr(image: Sides, short_side: int, long_side: int) -> Sides:
    """Scale as DETR does. The order of the arithmetic matters, since it decides between 1,332 and 1,333."""
    short, long = sorted(image)
    is_too_long = long / short * short_side > long_side
    exact_short = long_side * short / long if is_too_long else short_side
    new_short = max(1, round(exact_short))
    is_unchanged = round(exact_short) == short
    new_long = long if is_unchanged else max(1, int(exact_short * long / short))
    return Sides(new_short, new_long) if image.width < image.height else Sides(new_long, new_short)
