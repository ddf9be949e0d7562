"""Sizes, and how an image was fitted into the network's input."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from boxwright.fields import Count, Positive

Resize = Literal["stretch", "letterbox", "letterbox_top_left"]


@dataclass(frozen=True, kw_only=True)
class Size:
    """A size in pixels."""

    height: Count
    width: Count


class Fit(NamedTuple):
    """An image's `x` lies at `x * scale_x + pad_left` in the input, and its `y` likewise."""

    scale_x: float
    scale_y: float
    pad_left: float
    pad_top: float


@dataclass(frozen=True, kw_only=True)
class Image(Size):
    """An original image's size. Each of the other fields overrides the value that `resize` implies."""

    scale_x: Positive | None = None
    scale_y: Positive | None = None
    pad_left: float | None = None
    pad_top: float | None = None

    def fit(self, input_size: Size, resize: Resize) -> Fit:
        given = (self.scale_x, self.scale_y, self.pad_left, self.pad_top)
        implied = self._implied_fit(input_size, resize)
        return Fit(*(usual if own is None else own for own, usual in zip(given, implied, strict=True)))

    def _implied_fit(self, input_size: Size, resize: Resize) -> Fit:
        scale_x, scale_y = input_size.width / self.width, input_size.height / self.height
        if resize == "stretch":
            return Fit(scale_x, scale_y, 0, 0)
        ratio = min(scale_x, scale_y)
        if resize == "letterbox_top_left":
            return Fit(ratio, ratio, 0, 0)
        width, height = max(1, round(self.width * ratio)), max(1, round(self.height * ratio))
        pad_left, pad_top = (input_size.width - width) // 2, (input_size.height - height) // 2
        return Fit(width / self.width, height / self.height, pad_left, pad_top)
