"""Find the image files among files and folders, and name whatever cannot be searched."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from boxwright import BadArgumentError
from boxwright.core.errors import naming_source
from boxwright.core.files import identify_file
from boxwright_cli.terminal import print_skipped

IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".jxl", ".mpo"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp"),
)
"""Pillow cannot read all of them, but an image that is skipped should be named."""


class ImagePath(NamedTuple):
    path: Path
    name: Path
    """Its path within the folder that was given, or else just its name."""


@dataclass
class Search:
    """What was found in the files and folders of a command line."""

    photos: list[ImagePath] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)
    """The files in folders whose suffix is not an image's."""
    failures: list[str] = field(default_factory=list)
    """The path and the cause for each folder or link that could not be searched."""


def find_images(paths: Sequence[Path], is_output: Callable[[Path], bool] = lambda _: False) -> Search:
    """Take each named file, whatever its suffix, and the images at any depth in each folder.

    A file in a folder for which `is_output` holds is the command's own, from an earlier run, and is left out.
    """
    search = Search()
    photos: dict[Path, ImagePath] = {}
    for path in paths:
        with naming_source(str(path)):
            path.stat()
        if not path.is_dir():
            photos.setdefault(path, ImagePath(path, Path(path.name)))
            continue
        for file in walk_files(path, search.failures.append):
            if file.suffix.lower() not in IMAGE_SUFFIXES:
                search.other_files.append(file)
            elif not is_output(file):
                photos.setdefault(file, ImagePath(file, file.relative_to(path)))
    search.photos = list(photos.values())
    search.other_files = [file for file in search.other_files if file not in photos]
    if not photos:
        places = ", ".join(map(str, paths[:3]))
        cause = f" Skipped {search.failures[0]}" if search.failures else ""
        raise BadArgumentError(f"There is no photo, such as a .jpg or a .png, in {places}.{cause}")
    return search


def walk_files(folder: Path, on_failure: Callable[[str], None] = print_skipped) -> Iterator[Path]:
    """Yield the files at any depth in a folder, in order, but for what is hidden.

    Linked folders come last, and no folder is searched twice, so a cycle ends and a folder keeps its own name.
    `on_failure` gets the path and the cause for each folder or link that cannot be searched.
    """
    visited: set[tuple[int, int] | None] = set()
    pending = deque([folder])
    while pending:
        current = pending.popleft()
        identity = identify_file(current)
        if identity is not None and identity in visited:
            continue
        visited.add(identity)
        try:
            files, folders, links = _list_folder(current, on_failure)
        except OSError as error:
            on_failure(f"{current}: {error.strerror}.")
            continue
        yield from files
        pending.extendleft(reversed(folders))
        pending.extend(links)


def _list_folder(folder: Path, on_failure: Callable[[str], None]) -> tuple[list[Path], list[Path], list[Path]]:
    """Return a folder's files, its folders, and its links to folders."""
    files: list[Path] = []
    folders: list[Path] = []
    links: list[Path] = []
    with os.scandir(folder) as entries:
        shown = {entry.name: entry for entry in entries if not entry.name.startswith(".")}
    for name, entry in sorted(shown.items()):
        path = folder / name
        try:
            if entry.is_file():
                files.append(path)
            elif entry.is_dir():
                (links if entry.is_symlink() else folders).append(path)
            elif path.suffix and not path.exists():  # a broken link to a file, which its reader will name
                files.append(path)
            else:
                cause = "it is neither a file nor a folder" if path.exists() else "it is a broken link"
                on_failure(f"{path}: {cause}.")
        except OSError as error:
            on_failure(f"{path}: {error.strerror}.")
    return files, folders, links
