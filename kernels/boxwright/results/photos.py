"""Read images as upright 8-bit RGB. This needs Pillow, so it is imported when it is first used."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from boxwright.base.arrays import Array, shape_text
from boxwright.errors import BadArgumentError, BadShapeError, InputError, describe_value, naming_source, warn
from boxwright.results.bit_depth import describe_samples, to_rgb
from boxwright.results.orientation import compare_with_file, decode_upright, measure_upright, upright_if_untouched
from boxwright.results.pages import seek_pages

_MODES_WITH_RGB_PROFILES = ("RGB", "RGBA", "P")


class Page(NamedTuple):
    """One of a file's images."""

    image: Image.Image
    number: int | None
    """Its place from 1, or None if the file has no other."""


def open_photo(path: str | PathLike[str]) -> Image.Image:
    """Read a file's image as RGB, turned upright as viewers show it. Of several pages it reads the first, and warns.

    Any bad file raises an `InputError` that names it.
    """
    with closing(open_pages(path)) as pages:
        first = next(pages)
    if first.number is not None:
        warn(f"{path} has several pages or frames, and only the first was read.", "later_pages")
    return first.image


def open_pages(path: str | PathLike[str]) -> Generator[Page, None, None]:
    """Yield each page or frame of a file, as `open_photo` reads the first. A bad one ends them with an `InputError`."""
    with _reading(str(path)), Image.open(path) as file:
        pages = seek_pages(file)
        has_page = next(pages)
        number = 1
        while has_page:
            with _reading(f"from page {number} on") if number > 1 else nullcontext():
                image = _decode(file)
            try:
                with _reading(f"from page {number + 1} on"):
                    has_page = next(pages, False)
            except InputError:
                yield Page(image, number)
                raise
            yield Page(image, number if has_page or number > 1 else None)
            number += 1


def measure_photo(photo: str | PathLike[str] | Image.Image) -> tuple[int, int]:
    """Return the height and the width that `to_picture` would give, as a rule without decoding the pixels."""
    if isinstance(photo, Image.Image):
        with _reading(_name_image(photo, "image")):
            return measure_upright(photo)
    with _reading(str(photo)), Image.open(photo) as file:
        next(seek_pages(file))
        return measure_upright(file)


def to_picture(image: object, field: str = "image") -> Image.Image:
    """Return an RGB copy of a file's image, of a Pillow image, or of a gray, RGB or RGBA array of uint8.

    A path and a fresh `Image.open` of it are turned upright. An image that the caller has worked on never is.
    """
    if isinstance(image, str | PathLike):
        return open_photo(image).copy()  # which leaves behind the tags that Pillow would save with a TIFF
    if isinstance(image, Image.Image):
        with _reading(_name_image(image, field)):
            samples = describe_samples(image)
            rgb = to_rgb(upright_if_untouched(image), samples)
            return _drop_metadata(rgb.copy() if rgb is image else rgb, image)
    expected = f"{field} must be a path, a Pillow image or an array of uint8"
    if not isinstance(image, np.ndarray):
        raise BadArgumentError(f"{expected}, not {describe_value(image)}.", field)
    if image.dtype != np.uint8:
        raise BadArgumentError(f"{expected}, not one of {image.dtype}. Scale it from 0 to 255, and cast it.", field)
    if image.shape[2:] not in ((), (1,), (3,), (4,)) or image.ndim < 2 or not image.size:
        raise BadShapeError(f"{field} has shape {shape_text(image.shape)}, but it must be [H, W, 3] or [H, W].", field)
    return Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image).convert("RGB")


def list_pixels(photos: Any) -> list[Array]:
    """Return `[H, W, 3]` RGB for each of some photos, or for one."""
    if not isinstance(photos, list | tuple) and getattr(photos, "ndim", 0) < 4:
        photos = [photos]
    return [_to_pixels(photo, f"photos[{index}]") for index, photo in enumerate(photos)]


def _to_pixels(photo: object, field: str) -> Array:
    if isinstance(photo, np.ndarray) and photo.shape[2:] == (3,) and photo.dtype == np.uint8 and photo.size > 0:
        return photo
    if isinstance(photo, str | PathLike):
        return np.asarray(open_photo(photo))
    if isinstance(photo, Image.Image):
        with _reading(_name_image(photo, field)):
            compare_with_file(photo)
    return np.asarray(to_picture(photo, field))


def _decode(file: Image.Image) -> Image.Image:
    """Return the page that an open file is at. It is a copy only where the next page would take its memory."""
    samples = describe_samples(file)
    rgb = to_rgb(decode_upright(file), samples)
    is_shared = rgb is file and getattr(file, "is_animated", False)
    return _drop_metadata(rgb.copy() if is_shared else rgb, file)


def _drop_metadata(rgb: Image.Image, source: Image.Image) -> Image.Image:
    """Keep only an RGB color profile. The source's orientation or compression would spoil a saved drawing."""
    profile = source.info.get("icc_profile")
    is_valid = isinstance(profile, bytes) and source.mode in _MODES_WITH_RGB_PROFILES
    rgb.info = {"icc_profile": profile} if is_valid else {}
    return rgb


def _name_image(image: Image.Image, field: str) -> str:
    return str(getattr(image, "filename", "") or field)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turn any failure into an `InputError` that names the image. Pillow's errors have no narrower base."""
    with naming_source(name, Exception):
        try:
            yield
        except UnidentifiedImageError:
            raise BadArgumentError(
                "Pillow cannot identify image data in it. If it is an image, save it as an 8-bit JPEG, PNG or TIFF."
            ) from None
        except Image.DecompressionBombError:
            limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
            raise BadArgumentError(
                f"it has more than {limit:,} pixels. Cut it up, or in Python raise PIL.Image.MAX_IMAGE_PIXELS."
            ) from None
        except MemoryError:
            raise BadArgumentError("there is not enough memory to decode it.") from None
