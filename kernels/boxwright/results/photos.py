"""Read photos. This module and `drawing.py` need Pillow, so they are imported when they are first used."""

from os import PathLike
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from boxwright.base.arrays import Array, shape_text
from boxwright.errors import BadArgumentError, BadShapeError, describe_value, naming_source


def open_photo(path: str | PathLike[str]) -> Image.Image:
    """Open a photo as RGB, and turn it upright, as viewers and OpenCV show it."""
    with naming_source(str(path), Image.DecompressionBombError, SyntaxError), Image.open(path) as photo:
        return _to_rgb(ImageOps.exif_transpose(photo))


def measure_photo(path: str | PathLike[str]) -> tuple[int, int]:
    """Return the height and the width that `open_photo` would give, without reading the pixels."""
    with naming_source(str(path), Image.DecompressionBombError, SyntaxError), Image.open(path) as photo:
        exif = Image.Image.getexif(photo)  # a PNG's own `getexif` would decode every pixel
        is_turned = exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return photo.size if is_turned and photo.format != "TIFF" else photo.size[::-1]


def _to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # 16-bit grey, which Pillow would clip and not scale
        picture = Image.fromarray((np.asarray(picture) >> 8).clip(0, 255).astype(np.uint8))
    return (picture.convert("RGBA") if "transparency" in picture.info else picture).convert("RGB")


def to_picture(image: object, field: str = "image") -> Image.Image:
    """Return an RGB copy of a file's photo, of a Pillow image, or of a grey, RGB or RGBA array of uint8."""
    if isinstance(image, str | PathLike):
        return open_photo(image)
    if isinstance(image, Image.Image):
        return _to_rgb(image)
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8:
        given = f"one of {image.dtype}" if isinstance(image, np.ndarray) else describe_value(image)
        raise BadArgumentError(f"{field} must be a path, a Pillow image or an array of uint8, not {given}.", field)
    if image.shape[2:] not in ((), (1,), (3,), (4,)) or image.ndim < 2 or not image.size:
        raise BadShapeError(f"{field} has shape {shape_text(image.shape)}, but it must be [H, W, 3] or [H, W].", field)
    return Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image).convert("RGB")


def list_pixels(photos: Any) -> list[Array]:
    """Return `[H, W, 3]` RGB for each of some photos, or for one."""
    if not isinstance(photos, list | tuple) and getattr(photos, "ndim", 0) < 4:
        photos = [photos]
    return [
        photo if _is_rgb(photo) else np.asarray(to_picture(photo, f"photos[{at}]")) for at, photo in enumerate(photos)
    ]


def _is_rgb(photo: object) -> bool:
    return isinstance(photo, np.ndarray) and photo.shape[2:] == (3,) and photo.dtype == np.uint8 and photo.size > 0
