"""Read a YOLO dataset's `data.yaml`, and find the photos of one split where Ultralytics finds them."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from boxwright import BadArgumentError
from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import describe_value, import_extra, naming_source
from boxwright.core.validation import Count, parser_for
from boxwright_cli.evaluation.annotations.files import (
    is_file,
    is_folder,
    list_endings,
    list_files,
    read_lines,
    read_text,
    swap_folder,
)
from boxwright_cli.pictures import IMAGE_SUFFIXES


class Split(NamedTuple):
    photos: list[Path]
    places: list[Path]
    """The folders, lists and single photos that the file named."""
    notices: list[CallWarning]


class DataYaml:
    def __init__(self, path: Path) -> None:
        yaml = import_extra("yaml", "eval")
        text = read_text(path)
        with naming_source(str(path), yaml.YAMLError):
            table = yaml.load(text, yaml.BaseLoader)  # to which `no` and `007` are names
            if not isinstance(table, dict):
                raise BadArgumentError(f"it must hold a dataset's splits and names, not {describe_value(table)}.")
            self.names = _read_names(table.get("names"))
            self.kpt_shape = _read_kpt_shape(table.get("kpt_shape"))
        self._path = path
        self._table: dict[str, Any] = {"val": table.get("validation"), **table}
        self._home = path.absolute().parent

    def find_split(self, name: str, photos_folder: Path | None) -> Split:
        """Return a split's photos. Each of its entries is a folder, a text file that lists photos, or one photo."""
        split = Split([], [], [])
        with naming_source(str(self._path)):
            for entry in self._read_entries(name):
                place = self._find_place(entry, photos_folder, split.notices)
                photos = self._list_photos(place, photos_folder)
                if not photos:
                    raise BadArgumentError(f"{place} has no photos.")
                split.places.append(place)
                split.photos.extend(photos)
        return split._replace(photos=list(dict.fromkeys(split.photos)))

    def _read_entries(self, name: str) -> list[str]:
        entries = self._table.get(name)
        if not entries:
            raise BadArgumentError(f"it names no photos as {describe_value(name)}. Choose others with --split.")
        listed = parser_for(tuple[str, ...])(entries if isinstance(entries, list) else [entries], name)
        return [entry.replace("\\", "/") for entry in listed]

    def _list_roots(self) -> list[Path]:
        """Return the folders that entries may be relative to.

        Ultralytics looks for a relative `path` in the working folder, and then in its `datasets`. Where it would find
        nothing, the path is tried beside the file. If that fails too, the dataset has moved along with the file.
        """
        stated = parser_for(str)(self._table.get("path", ""), "path").replace("\\", "/")
        if stated in ("", "null", "~"):
            return [self._home]
        root = Path(os.path.expanduser(stated))  # noqa: PTH111  # `Path.expanduser` raises for an unknown user
        roots = [parent / root for parent in (Path.cwd(), Path.cwd() / "datasets", self._home)]
        return list(filter(is_folder, roots)) or [self._home]

    def _list_candidates(self, entry: str) -> Iterator[Path]:
        for root in self._list_roots():
            yield _normalize(root / entry)
            yield _normalize(root / entry.removeprefix("../"))  # Roboflow's entries start with a `../` too many

    def _find_place(self, entry: str, photos_folder: Path | None, notices: list[CallWarning]) -> Path:
        candidates = list(dict.fromkeys(self._list_candidates(entry)))
        if photos_folder:
            return _find_in_stated_folder(entry, candidates, photos_folder)
        found = [place for place in candidates if is_file(place) or is_folder(place)]
        if not found:
            raise BadArgumentError(f"there is no {candidates[0]}. Mend its path, or give --images.")
        if len(found) == 1:
            return found[0]
        first, *others = [place for place in found if _may_have_labels(place)] or found[:1]
        if others and not first.samefile(others[0]):
            choice = f"{describe_value(entry)} is read as {first}, as Ultralytics reads it"
            message = f"{self._path}: {choice}. If you mean {others[0]}, give that as --images."
            notices.append(CallWarning("several_datasets", message))
        return first

    def _list_photos(self, place: Path, photos_folder: Path | None) -> list[Path]:
        if is_folder(place):
            return list_files(place, IMAGE_SUFFIXES)
        if place.suffix.lower() in IMAGE_SUFFIXES:
            return [place]
        folders = [place.parent, *self._list_roots()]
        return [_find_listed_photo(line, folders, photos_folder) for line in read_lines(place)]


def find_labels_folder(photos_folder: Path) -> Path:
    """Return where a folder's labels are: in `labels` in place of the last `images`, or else among the photos."""
    for folder in (photos_folder, Path(os.path.realpath(photos_folder))):
        twin = swap_folder(folder, "images", "labels")
        if twin != folder and is_folder(twin):
            return twin
    return photos_folder


def _may_have_labels(place: Path) -> bool:
    return is_file(place) or bool(list_files(find_labels_folder(place), [".txt"]))


def _find_in_stated_folder(entry: str, candidates: list[Path], photos_folder: Path) -> Path:
    """`--images` may hold every split, and then the entry still picks one. A list of photos is still obeyed."""
    listing = next((place for place in candidates if place.suffix.lower() == ".txt" and is_file(place)), None)
    endings = (place for place in list_endings(photos_folder, entry) if is_file(place) or is_folder(place))
    return _normalize(listing or next(endings, photos_folder))


def _find_listed_photo(line: str, folders: list[Path], photos_folder: Path | None) -> Path:
    """A line that starts with `./` is relative to its list, in `folders[0]`, and any other to the working folder."""
    name = line.replace("\\", "/")
    parents = folders[:1] if name.startswith("./") else [Path.cwd(), *folders]
    candidates = list(list_endings(photos_folder, name)) if photos_folder else []
    candidates = candidates or [parent / name for parent in parents]
    return _normalize(next(filter(is_file, candidates), candidates[0]))


def _normalize(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _read_names(names: Any) -> Mapping[int, str] | None:
    listed = dict(enumerate(names)) if isinstance(names, list) else names
    if not listed:
        return None
    return dict(sorted(parser_for(dict[int, str])(listed, "names").items()))


def _read_kpt_shape(shape: Any) -> tuple[int, int] | None:
    if isinstance(shape, list):
        shape = [int(side) if str(side).isdecimal() else side for side in shape]
    sides: tuple[int, int] | None = parser_for(tuple[Count, Count] | None)(shape or None, "kpt_shape")
    return sides
