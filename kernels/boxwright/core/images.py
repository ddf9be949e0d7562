"""Sizes, how an image was fitted into the network's input, and the way back from there."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from boxwright.core.cache import cache_parser
from boxwright.core.errors import BadShapeError
from boxwright.core.tensors import Array
from boxwright.core.validation import Count, Index, ParseWith, Positive, parser_for

Resize = Literal["stretch", "letterbox", "letterbox_top_left"]


@dataclass(frozen=True, kw_only=True)
class Size:
    """A size in pixels."""

    height: Count
    width: Count


class Canvas(NamedTuple):
    """The network's input, and the rule by which images are fitted into it."""

    width: int
    height: int
    resize: Resize


class ImageTransform(NamedTuple):
    """An image's `x` lies at `x * scale_x + pad_left` in the input, and its `y` likewise."""

    scale_x: float
    scale_y: float
    pad_left: float
    pad_top: float
    width: int
    height: int


@dataclass(frozen=True, kw_only=True)
class Image(Size):
    """An original image's size. Each scale and pad overrides the value that `resize` implies."""

    scale_x: Positive | None = None
    scale_y: Positive | None = None
    pad_left: float | None = None
    pad_top: float | None = None
    left: float | None = None
    top: float | None = None
    """With these, the image is a crop that lies there in a larger picture."""
    frame: Index | None = None
    """Crops with the same frame are tiles of one picture, and give one result."""

    def transform(self, canvas: Canvas) -> ImageTransform:
        given = (self.scale_x, self.scale_y, self.pad_left, self.pad_top)
        scale_x, scale_y, pad_left, pad_top = (
            usual if own is None else own for own, usual in zip(given, self._imply_fit(canvas), strict=True)
        )
        return ImageTransform(scale_x, scale_y, pad_left, pad_top, self.width, self.height)

    def _imply_fit(self, canvas: Canvas) -> tuple[float, float, float, float]:
        scale_x, scale_y = canvas.width / self.width, canvas.height / self.height
        if canvas.resize == "stretch":
            return scale_x, scale_y, 0, 0
        ratio = min(scale_x, scale_y)
        if canvas.resize == "letterbox_top_left":
            return ratio, ratio, 0, 0
        width, height = max(1, round(self.width * ratio)), max(1, round(self.height * ratio))
        return width / self.width, height / self.height, (canvas.width - width) // 2, (canvas.height - height) // 2


class ImageList(tuple[Image, ...]):
    """A call's parsed images. Equal values parse to the very same list, so its identity is its key in a cache."""

    __hash__ = object.__hash__


_read_each_image = parser_for(tuple[Image, ...])
_read_sizes = cache_parser(lambda sizes, field: ImageList(_read_each_image(sizes, field)), capacity=64)
_CHANNELS = (1, 3, 4)


def list_sizes(images: Any) -> Any:
    """Put the size of each picture among `images` in its place. One picture alone stands for a list of it."""
    if (
        type(images) is list
        and images
        and type(images[0]) is dict
        and (len(images) == 1 or {*map(type, images)} == {dict})
    ):
        return images
    shape: Any = getattr(images, "shape", ())
    if _is_path_or_pillow_image(images) or (len(shape) == 3 and (shape[0] == 3 or shape[2] in _CHANNELS)):
        images = [images]
    return list(map(_measure_picture, images)) if isinstance(images, list | tuple) or len(shape) > 2 else images


def _is_path_or_pillow_image(image: object) -> bool:
    """A string does not count as a path, because a server reads requests with this and must never open their files."""
    return hasattr(image, "getpixel") or isinstance(image, PathLike)


def _measure_picture(image: Any) -> Any:
    """Return the size of a file's or Pillow's image, or of an array with channels last, first or absent.

    Anything else is left as it is.
    """
    if _is_path_or_pillow_image(image):
        from boxwright.core.image_files import measure_image  # which needs Pillow

        height, width = measure_image(image)
        return {"height": height, "width": width}
    shape = tuple(getattr(image, "shape", ()))
    if len(shape) == 3 and (shape[2] in _CHANNELS or shape[0] in _CHANNELS):
        shape = shape[:2] if shape[2] in _CHANNELS else shape[1:]
    return {"height": shape[0], "width": shape[1]} if len(shape) == 2 else image


def parse_images(images: Any, field: str) -> ImageList:
    """Parse a call's `images`, each of which is a mapping with its size, or an image from which that is taken."""
    return _read_sizes(list_sizes(images), field)


GivenImages = Any
"""In Python: for each image, a mapping with its `height` and `width`, the image itself, or its `pathlib.Path`."""
Images = Annotated[tuple[Image, ...], ParseWith(parse_images)]


def find_transforms(images: Sequence[Image], canvas: Canvas, batch: int) -> Array:
    """Return `[N, 6]` float64: each image's `ImageTransform`. There must be one image for each item of the batch."""
    if len(images) != batch:
        raise BadShapeError(f"images has {len(images)} sizes, but heads has a batch of {batch}.", "images")
    return np.array([image.transform(canvas) for image in images], np.float64).reshape(-1, 6)


def to_image(points: Array, fit: Array) -> Array:
    """Move `[..., 2k]` coordinates, which alternate x and y, from the input to the image that has that fit."""
    scales, pads = (np.tile(pair.astype(points.dtype), points.shape[-1] // 2) for pair in (fit[:2], fit[2:4]))
    moved: Array = (points - pads) / scales
    return moved


def size_text(size: Size) -> str:
    return f"{size.width} wide by {size.height} high"
