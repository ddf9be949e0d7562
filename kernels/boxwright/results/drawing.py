"""Draw labelled boxes. Only this module needs Pillow, so it is imported when it is first used."""

from collections.abc import Iterable, Sequence
from os import PathLike

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boxwright.base.arrays import Array, shape_text
from boxwright.errors import BadArgumentError, BadShapeError, describe_value

_COLOURS = ("#d81b60", "#1e63d0", "#00796b", "#7b2fbe", "#c75000", "#37474f", "#5d7a00", "#8d4a2f")


def to_picture(image: object) -> Image.Image:
    """An RGB copy of a Pillow image, or of an `[H, W, 3]` or `[H, W]` array of uint8."""
    if isinstance(image, Image.Image):
        return image.convert("RGB")
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8:
        raise BadArgumentError(
            f"image must be a Pillow image or an array of uint8, not {describe_value(image)}.", "image"
        )
    if image.shape[2:] not in ((), (3,)) or image.ndim < 2:
        raise BadShapeError(f"image has shape {shape_text(image.shape)}, but it must be [H, W, 3] or [H, W].", "image")
    return Image.fromarray(image).convert("RGB")


def draw_boxes(
    picture: Image.Image,
    boxes: Array,
    captions: Sequence[str],
    class_ids: Iterable[int],
    font: str | PathLike[str] | None,
) -> None:
    """Draw boxes with captions on the picture. The first ends up on top, and no outline crosses a caption."""
    pen, line = ImageDraw.Draw(picture), max(2, max(picture.size) // 250)
    try:
        letters = ImageFont.load_default(6 * line + 2) if font is None else ImageFont.truetype(font, 6 * line + 2)
    except OSError as error:
        raise BadArgumentError(f"The font {describe_value(str(font))} cannot be loaded: {error}.", "font") from None
    inside = np.sort(boxes.reshape(-1, 2, 2), axis=1).clip(0, [picture.width - 1, picture.height - 1])
    colours = [_COLOURS[class_id % len(_COLOURS)] for class_id in class_ids]
    marks = list(zip(inside.reshape(-1, 4).tolist(), captions, colours, strict=True))[::-1]
    for corners, _, colour in marks:
        pen.rectangle(corners, outline=colour, width=line)
    for corners, caption, colour in marks:
        *_, width, height = (edge + 2 * line for edge in pen.textbbox((0, 0), caption, letters))
        left, top = max(0, min(corners[0], picture.width - width)), max(0, corners[1] - height)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left + line, top + line), caption, "white", letters)
