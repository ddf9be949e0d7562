"""Find photos, and save them with detections drawn on them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from boxwright import BadArgumentError, Detections
from boxwright.errors import naming_source

_KEPT_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
PHOTO_SUFFIXES = (*_KEPT_SUFFIXES, ".avif", ".gif", ".heic", ".jfif", ".jp2", ".jpe", ".mpo", ".pgm", ".ppm")
"""Pillow cannot read all of them, but a photo that is skipped should be named."""


class PhotoFile(NamedTuple):
    path: Path
    name: Path
    """Its path within the folder that was given, or else just its name."""


def find_photos(paths: Sequence[Path], but_not: Path | None = None) -> list[PhotoFile]:
    """Return the photos among files, and at any depth in folders. What is hidden there is passed over."""
    found: dict[Path, PhotoFile] = {}
    for path in paths:
        with naming_source(str(path)):
            path.stat()
            root, files = (path, walk_files(path, but_not)) if path.is_dir() else (path.parent, [path])
            for file in files:
                if file.suffix.lower() in PHOTO_SUFFIXES:
                    found.setdefault(file, PhotoFile(file, file.relative_to(root)))
    if not found:
        raise BadArgumentError(f"There is no photo, such as a .jpg or a .png, in {', '.join(map(str, paths[:3]))}.")
    return list(found.values())


def walk_files(folder: Path, but_not: Path | None = None) -> Iterator[Path]:
    """Yield the files at any depth in a folder, in order, but for what is hidden."""
    avoided = but_not and but_not.resolve()
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() != avoided)
        yield from (Path(parent, name) for name in sorted(names) if name[0] != ".")


def name_drawings(photos: Sequence[PhotoFile], folder: Path) -> dict[Path, Path]:
    """Return a path in `folder` for each photo's drawing. No two share one, and none is a photo's."""
    sources, taken, drawings = {photo.path.resolve() for photo in photos}, set[str](), {}
    for path, name in photos:
        first = drawing = folder / (name if name.suffix.lower() in _KEPT_SUFFIXES else f"{name}.png")
        if drawing.resolve() in sources:
            raise BadArgumentError(f"--draw would write over {drawing}. Give it another folder.")
        number = 1
        while str(drawing).casefold() in taken:
            drawing = first.with_stem(f"{first.stem}-{(number := number + 1)}")
        taken.add(str(drawing).casefold())
        drawings[path] = drawing
    return drawings


def save_drawing(photo: Image.Image, found: Detections, path: Path, font: Path | None = None) -> None:
    picture = found.draw(photo, font=font)
    with naming_source(str(path)):
        picture.save(path, quality=92)
