"""Open a photo, draw detections on it, and save it."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from boxwright import Detections
from boxwright.files import blaming
from boxwright_cli.terminal import class_names

_COLOURS = ("#d81b60", "#1e63d0", "#00796b", "#7b2fbe", "#c75000", "#37474f", "#5d7a00", "#8d4a2f")


def open_photo(path: Path) -> Image.Image:
    """The photo turned upright, as viewers and OpenCV show it."""
    with blaming(str(path), Image.DecompressionBombError), Image.open(path) as photo:
        return ImageOps.exif_transpose(photo).convert("RGB")


def save_drawing(photo: Image.Image, found: Detections, path: Path) -> None:
    picture = photo.copy()
    pen = ImageDraw.Draw(picture)
    line = max(2, max(picture.size) // 250)
    font = ImageFont.load_default(6 * line + 2)
    boxes = found.boxes.clip(0, [picture.width - 1, picture.height - 1] * 2).tolist()
    rows = zip(boxes, class_names(found), found.scores, found.class_ids, strict=True)
    for corners, name, score, class_id in reversed(list(rows)):  # the best is drawn last, on top
        colour, caption = _COLOURS[class_id % len(_COLOURS)], f"{name} {score:.2f}"
        pen.rectangle(corners, outline=colour, width=line)
        *_, width, height = (edge + 2 * line for edge in pen.textbbox((0, 0), caption, font))
        left, top = max(0, min(corners[0], picture.width - width)), max(0, corners[1] - height)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left + line, top + line), caption, "white", font)
    with blaming(str(path)):
        picture.save(path)
