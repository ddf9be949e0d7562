"""Read images as upright 8-bit RGB. This needs Pillow, so it is imported when it is first used."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from itertools import count
from os import PathLike
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from boxwright.core.errors import BadArgumentError, BadShapeError, InputError, describe_value, naming_source, warn
from boxwright.core.imaging.orientation import compare_with_file, decode_upright, measure_upright, upright_if_untouched
from boxwright.core.tensors import Array, shape_text
from boxwright.core.validation import parser_for

ColorOrder = Literal["rgb", "bgr"]
"""The order of the channels in a caller's arrays."""

_parse_color_order = parser_for(ColorOrder)

_TIFF_OVERVIEW_OR_MASK = 0b101
"""The bits of a TIFF's `NewSubfileType` that mark a smaller copy of a page, or its transparency."""
_MAX_UINT8 = 255
_MAX_UINT16 = 65535
_STRETCH_FACTOR = _MAX_UINT16 // _MAX_UINT8
_MIN_PEAK_FRACTION = 0.25
_FLOAT_WHITE_LEVELS = (1, _MAX_UINT8)
_WHITE_IS_ZERO = 0
_SEPARATE_PLANES = 2
_HOW_TO_SCALE = "Scale it to 8 bits as the model's training images were, such as by `pixels >> 4` for 12 bits."
_MODES_WITH_RGB_PROFILES = ("RGB", "RGBA", "P")


class Page(NamedTuple):
    """One of a file's images."""

    image: Image.Image
    number: int | None
    """Its place in the file, counted from 1, or None if the file has no other."""


class _Samples(NamedTuple):
    """What a file's header says about its values, some of which Pillow forgets when it decodes them."""

    bits: int | None = None
    is_inverted: bool = False
    """Whether 0 is white."""


def open_image(path: str | PathLike[str]) -> Image.Image:
    """Read a file's image as RGB, turned upright as viewers show it. Of several pages it reads the first, and warns.

    Any bad file raises an `InputError` that names it.
    """
    with closing(open_pages(path)) as pages:
        first = next(pages)
    if first.number is not None:
        warn(f"{path} has several pages or frames, and only the first was read.", "later_pages")
    return first.image


def open_pages(path: str | PathLike[str]) -> Generator[Page, None, None]:
    """Yield each page or frame of a file, as `open_image` reads the first. A bad one ends them with an `InputError`."""
    with _reading(str(path)), Image.open(path) as file:
        pages = _seek_pages(file)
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
            is_only_page = number == 1 and not has_page
            yield Page(image, None if is_only_page else number)
            number += 1


def measure_image(image: str | PathLike[str] | Image.Image) -> tuple[int, int]:
    """Return the height and the width that `to_pillow` would give, as a rule without decoding the pixels."""
    if isinstance(image, Image.Image):
        with _reading(_name_image(image, "image")):
            return measure_upright(image)
    with _reading(str(image)), Image.open(image) as file:
        next(_seek_pages(file))
        return measure_upright(file)


def to_pillow(image: object, field: str = "image") -> Image.Image:
    """Return an RGB copy of a file's image, of a Pillow image, or of a gray, RGB or RGBA array of uint8.

    A path and a fresh `Image.open` of it are turned upright. An image that the caller has worked on never is.
    """
    if isinstance(image, str | PathLike):
        return open_image(image).copy()  # A copy lacks the tags that Pillow would save with a TIFF.
    if isinstance(image, Image.Image):
        with _reading(_name_image(image, field)):
            samples = _describe_samples(image)
            rgb = _to_rgb(upright_if_untouched(image), samples)
            return _drop_metadata(rgb.copy() if rgb is image else rgb, image)
    expected = f"{field} must be a path, a Pillow image or an array of uint8"
    if not isinstance(image, np.ndarray):
        raise BadArgumentError(f"{expected}, not {describe_value(image)}.", field)
    if image.dtype != np.uint8:
        raise BadArgumentError(f"{expected}, not one of {image.dtype}. Scale it from 0 to 255, and cast it.", field)
    has_known_channels = image.ndim >= 2 and image.shape[2:] in ((), (1,), (3,), (4,))
    if not has_known_channels or not image.size:
        raise BadShapeError(f"{field} has shape {shape_text(image.shape)}, but it must be [H, W, 3] or [H, W].", field)
    pixels = image[..., 0] if image.shape[2:] == (1,) else image
    return Image.fromarray(pixels).convert("RGB")


def read_pixels(images: Any, color_order: ColorOrder = "rgb") -> Iterator[Array]:
    """Yield `[H, W, 3]` uint8 RGB for each image of a list, an iterator or a batch, or for one alone.

    `color_order` describes arrays. A file or a Pillow image knows its own colors.
    """
    is_bgr = _parse_color_order(color_order, "color_order") == "bgr"
    is_batch = isinstance(images, list | tuple | Iterator) or getattr(images, "ndim", 0) >= 4
    if not is_batch:
        images = [images]
    for index, image in enumerate(images):
        pixels = _to_pixels(image, f"photos[{index}]")
        yield _swap_red_and_blue(pixels) if is_bgr and isinstance(image, np.ndarray) else pixels


def _swap_red_and_blue(pixels: Array) -> Array:
    """Copying a channel at a time is several times as fast as copying a view whose last axis is reversed."""
    swapped = pixels.copy()
    swapped[..., 0] = pixels[..., 2]
    swapped[..., 2] = pixels[..., 0]
    return swapped


def _to_pixels(image: object, field: str) -> Array:
    if isinstance(image, np.ndarray):
        is_rgb = image.shape[2:] == (3,) and image.dtype == np.uint8
        if is_rgb and image.size > 0:
            return image
    if isinstance(image, str | PathLike):
        return np.asarray(open_image(image))
    if isinstance(image, Image.Image):
        with _reading(_name_image(image, field)):
            compare_with_file(image)
    return np.asarray(to_pillow(image, field))


def _seek_pages(file: Image.Image) -> Iterator[bool]:
    """Move an open file to each of its pages in turn, and yield True there. Most files have one."""
    if isinstance(file, TiffImagePlugin.TiffImageFile):
        yield from _seek_tiff_pages(file)
        return
    first = (file.size, file.mode)
    yield True
    if file.format == "PSD":  # What Pillow would seek through is the layers of its one image.
        return
    for index in range(1, getattr(file, "n_frames", 1)):
        file.seek(index)
        is_attachment = file.format == "MPO" and (file.size, file.mode) != first  # A camera's preview or gain map.
        if not is_attachment:
            yield True


def _seek_tiff_pages(file: TiffImagePlugin.TiffImageFile) -> Iterator[bool]:
    has_page = False
    for index in count():
        try:
            file.seek(index)
        except EOFError:
            break
        except SyntaxError:  # Pillow has no mode for a mask, but has read its tags.
            if not _is_overview_or_mask(file):
                raise
        if not _is_overview_or_mask(file):
            has_page = True
            yield True
    if not has_page:
        raise BadArgumentError("Pillow can read only its preview. Export it as a JPEG, a PNG or a plain TIFF.")


def _is_overview_or_mask(file: TiffImagePlugin.TiffImageFile) -> bool:
    return bool(file.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _TIFF_OVERVIEW_OR_MASK)


def _decode(file: Image.Image) -> Image.Image:
    """Return the page that an open file is at. It is a copy only where the next page would take its memory."""
    samples = _describe_samples(file)
    rgb = _to_rgb(decode_upright(file), samples)
    is_shared = rgb is file and getattr(file, "is_animated", False)
    return _drop_metadata(rgb.copy() if is_shared else rgb, file)


def _describe_samples(image: Image.Image) -> _Samples:
    """Read an image's header. Call it before the image is decoded."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return _describe_tiff_samples(image)
    decoder_arguments = [str(part[3]) for part in getattr(image, "tile", None) or ()]
    is_16_bit_png = image.format == "PNG" and any(";16" in arguments for arguments in decoder_arguments)
    is_16_bit_ppm = image.format == "PPM" and any(str(_MAX_UINT16) in arguments for arguments in decoder_arguments)
    return _Samples(16 if is_16_bit_png or is_16_bit_ppm else None)


def _describe_tiff_samples(image: TiffImagePlugin.TiffImageFile) -> _Samples:
    tags = image.tag_v2
    bits = max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,)))
    has_planes = len(image.getbands()) > 1 and tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == _SEPARATE_PLANES
    if bits > 8 and has_planes and image.info.get("compression") == "raw":
        raise BadArgumentError(f"Pillow misreads its separate planes of {bits} bits. Save it with 8 bits a channel.")
    is_inverted = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
    return _Samples(bits, is_inverted)


def _to_rgb(image: Image.Image, samples: _Samples) -> Image.Image:
    """Return an image as 8-bit RGB without its alpha. It is the same object if it already was that."""
    if image.mode == "F" or image.mode.startswith("I"):
        pixels = np.asarray(image)
        gray = _scale_floats(pixels) if image.mode == "F" else _scale_integers(pixels, samples.bits)
        if samples.is_inverted:
            gray = _MAX_UINT8 - gray
        return Image.fromarray(gray).convert("RGB")
    if image.mode == "P" and "transparency" in image.info:  # Pillow warns if this goes straight to RGB.
        image = image.convert("RGBA")
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    if samples.bits == 16:
        _check_deep_color(rgb)
    return rgb


def _scale_integers(pixels: Array, bits: int | None) -> Array:
    if bits == 12:
        return (pixels >> 4).astype(np.uint8)
    low = pixels.min()
    peak = pixels.max()
    is_in_range = low >= 0 and peak <= _MAX_UINT16
    is_bright = peak >= _MIN_PEAK_FRACTION * _MAX_UINT16
    if is_in_range and (is_bright or _is_stretched(pixels)):
        return (pixels >> 8).astype(np.uint8)
    raise _white_level_error(f"its integer pixels run from {low} to {peak}")


def _is_stretched(pixels: Array) -> bool:
    """Return whether these are 8-bit values that were stretched to 16 bits, which proves their scale however dark."""
    return not (pixels % _STRETCH_FACTOR).any()


def _scale_floats(pixels: Array) -> Array:
    low = pixels.min()
    peak = pixels.max()
    for white in _FLOAT_WHITE_LEVELS:
        is_in_range = low >= 0 and peak <= white
        is_bright_or_blank = peak >= _MIN_PEAK_FRACTION * white or peak == 0
        if is_in_range and is_bright_or_blank:
            scaled = pixels * np.float32(_MAX_UINT8 / white)
            return scaled.round(out=scaled).astype(np.uint8)
    raise _white_level_error(f"its floating-point pixels run from {low:.6g} to {peak:.6g}")


def _check_deep_color(rgb: Image.Image) -> None:
    """Reject 16-bit color that is nearly black. Pillow has already cut or rounded each value to 8 bits."""
    peak = int(np.max(rgb.getextrema()))
    if peak <= round(_MIN_PEAK_FRACTION * _MAX_UINT8):
        raise _white_level_error(f"its 16-bit pixels are all below {(peak + 1) << 8}")


def _white_level_error(evidence: str) -> BadArgumentError:
    return BadArgumentError(f"{evidence}, and nothing says which value is white. {_HOW_TO_SCALE}")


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
