"""Open a photo, and save it with detections drawn on it."""

from pathlib import Path

from PIL import Image, ImageOps

from boxwright import Detections
from boxwright.files import blaming


def open_photo(path: Path) -> Image.Image:
    """The photo turned upright, as viewers and OpenCV show it."""
    with blaming(str(path), Image.DecompressionBombError), Image.open(path) as photo:
        return ImageOps.exif_transpose(photo).convert("RGB")


def save_drawing(photo: Image.Image, found: Detections, path: Path, font: Path | None = None) -> None:
    picture = found.draw(photo, font=font)
    with blaming(str(path)):
        picture.save(path)
