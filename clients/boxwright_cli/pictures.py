"""Open a photo, and save it with detections drawn on it."""

from pathlib import Path

from PIL import Image, ImageOps

from boxwright import Detections
from boxwright.specs.files import naming_source


def open_photo(path: Path) -> Image.Image:
    """Open a photo and turn it upright, as viewers and OpenCV show it."""
    with naming_source(str(path), Image.DecompressionBombError), Image.open(path) as photo:
        return ImageOps.exif_transpose(photo).convert("RGB")


def save_drawing(photo: Image.Image, found: Detections, path: Path, font: Path | None = None) -> None:
    picture = found.draw(photo, font=font)
    with naming_source(str(path)):
        picture.save(path)
