"""Find the photos of a COCO file, whose paths are often those of the machine that labelled them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from boxwright import BadArgumentError
from boxwright.core.errors import describe_value
from boxwright_cli.evaluation.annotations.dataset import LabelledImage, Wanted
from boxwright_cli.evaluation.annotations.files import is_file, is_folder, relative_path
from boxwright_cli.pictures import walk_files


class _Match(NamedTuple):
    files: list[Path]
    length: int
    """How many names, counted from the end, their paths share with the one that was looked for."""


class _FilesByEnding:
    def __init__(self, files: Iterable[Path]) -> None:
        self._files: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._folder_names = set()
        for file in files:
            parts = relative_path(str(file)).parts
            self._folder_names.add(file.parent.name)
            for start in range(len(parts)):
                self._files[parts[start:]].append(file)

    def find(self, file_name: str) -> _Match:
        """Return the files whose paths end most like this one. If its folder is here, no other will do."""
        name = file_name.replace("?d=", "/")  # Label Studio writes `/data/local-files/?d=day/1.jpg`
        for path in (relative_path(name), relative_path(unquote(name))):
            has_its_folder = bool(path.parent.name) and path.parent.name in self._folder_names
            for length in range(len(path.parts), 1 if has_its_folder else 0, -1):
                if path.parts[-length:] in self._files:
                    return _Match(self._files[path.parts[-length:]], length)
        return _Match([], 0)


def find_images(images: Sequence[LabelledImage], home: Path, wanted: Wanted) -> None:
    """Set each image's `photo`. `home` is the folder of the COCO file.

    A photo is at its `file_name` within `--images`, or else within `home`. Failing that, it is a file of the same base
    name that no other image has. Of several, it is the one whose folders agree best.
    """
    lost = []
    taken = set()
    for image in images:
        name = image.file_name.replace("\\", "/")
        image.photo = (wanted.photos or home) / name
        leaves_stated_folder = wanted.photos and (name.startswith("/") or ".." in name.split("/"))
        if is_file(image.photo) and not leaves_stated_folder:
            taken.add(image.photo)
        else:
            lost.append(image)
    if not lost:
        return

    candidates = _FilesByEnding(_list_candidates(home, wanted.photos))
    claims: dict[Path, dict[LabelledImage, int]] = defaultdict(dict)
    for image in lost:
        match = candidates.find(image.file_name)
        files = [file for file in match.files if file not in taken]
        if len(files) > 1 and wanted.needs_photos:
            choice = f"{describe_value(image.file_name)} could be {files[0]} or {files[1]}"
            raise BadArgumentError(f"{choice}. Give the folder that holds only the right one as --images.")
        if len(files) == 1:
            claims[files[0]][image] = match.length
    for file, lengths in claims.items():
        _give_photo(file, lengths, wanted.needs_photos)


def _list_candidates(home: Path, stated: Path | None) -> Iterator[Path]:
    """Without `--images`, only `home` and its `images` are searched, since other splits' photos may lie nearby."""
    if stated:
        yield from walk_files(stated)
        return
    yield from filter(is_file, sorted(home.iterdir()))
    if is_folder(home / "images"):
        yield from walk_files(home / "images")


def _give_photo(file: Path, lengths: dict[LabelledImage, int], is_needed: bool) -> None:
    """Give a file to the image whose path shares the longest ending with it. Equal paths share the file."""
    longest = max(lengths.values())
    owners = [image for image, length in lengths.items() if length == longest]
    names = sorted({image.file_name for image in owners})
    if len(names) == 1:
        for image in owners:
            image.photo = file
    elif is_needed:
        choice = f"{file} could be {describe_value(names[0])} or {describe_value(names[1])}"
        raise BadArgumentError(f"{choice}. Keep the photos in folders of those names, within --images.")
