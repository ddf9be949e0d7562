"""Read YOLO's labels: a text file for each photo, with a class and a box in fractions on each line."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from boxwright import BadArgumentError
from boxwright.base.fields import Count, reader_for
from boxwright.diagnosis.notices import Notice
from boxwright.errors import describe_value, import_extra, naming_source
from boxwright.results.photos import measure_photo
from boxwright.specs.families.decoded import MOST_NAMED_CLASSES
from boxwright_cli.evaluation.annotations.dataset import Category, Dataset, LabelledImage, TrueObject, Wanted
from boxwright_cli.evaluation.annotations.files import fold_stem, index_by_stem, list_files, swap_folder
from boxwright_cli.pictures import PHOTO_SUFFIXES

_NAME_FILES = ("classes.txt", "obj.names", "_darknet.labels")
_SLACK = 0.1  # by which a centre or a corner may leave the image

Names = Mapping[int, str] | None


def load_folder(folder: Path, wanted: Wanted) -> Dataset:
    """The photos are where the command says, or in an `images` beside `labels`, or among the labels."""
    folder = folder / "labels" if (folder / "labels").is_dir() else folder
    root = wanted.photos or swap_folder(folder, "labels", "images")
    if not (photos := list_files(root, PHOTO_SUFFIXES)):
        raise BadArgumentError(f"{folder}: YOLO's labels need the photos' sizes, but {root} has none. Give --images.")
    files = index_by_stem([file for file in list_files(folder, [".txt"]) if file.name not in _NAME_FILES], folder)
    names, found = None, (place / name for place in (folder, folder.absolute().parent) for name in _NAME_FILES)
    if listing := next(filter(Path.is_file, found), None):
        names = dict(enumerate(line.strip() for line in _read_text(listing).rstrip().splitlines()))
    pairs = {photo: files.get(fold_stem(photo.relative_to(root))) for photo in photos}
    return _gather(folder, root, pairs, set(files.values()), names, wanted.keypoint_shape)


def load_yaml(path: Path, wanted: Wanted) -> Dataset:
    yaml = import_extra("yaml", "eval")
    with naming_source(str(path), yaml.YAMLError):
        table = yaml.load(path.read_text("utf-8-sig"), yaml.BaseLoader)  # to which `no` and `007` are names
        if not isinstance(table, dict) or not (entries := table.get(wanted.split)):
            raise BadArgumentError(f"it names no photos as {describe_value(wanted.split)}. Choose others with --split.")
        names, shape = _read_names(table.get("names")), table.get("kpt_shape")
        shape = [int(str(side)) for side in shape] if isinstance(shape, list) else wanted.keypoint_shape
        shape = reader_for(tuple[Count, Count] | None)(shape, "kpt_shape")
        places = [wanted.photos] if wanted.photos else _find_places(path, str(table.get("path", "")), entries)
    if not (photos := list(dict.fromkeys(photo for place in places for photo in _list_photos(place)))):
        raise BadArgumentError(f"{path}: {places[0]} has no photos.")

    @cache
    def list_labels(folder: Path) -> Mapping[str, Path]:
        twin = swap_folder(folder, "images", "labels")
        return index_by_stem([file for file in twin.glob("[!.]*.[tT][xX][tT]") if file.name not in _NAME_FILES], twin)

    pairs = {photo: list_labels(photo.parent).get(fold_stem(Path(photo.name))) for photo in photos}
    folders, is_listed = {photo.parent for photo in photos}, not all(map(Path.is_dir, places))
    files = set() if is_listed else {file for folder in folders for file in list_labels(folder).values()}
    return _gather(path, Path(os.path.commonpath(folders)), pairs, files, names, shape)


def _read_names(names: Any) -> Names:
    listed = dict(enumerate(names)) if isinstance(names, list) else names or None
    read_names: Names = reader_for(dict[int, str] | None)(listed, "names")
    return read_names and dict(sorted(read_names.items()))


def _find_places(path: Path, base: str, entries: Any) -> list[Path]:
    """A file's `path` is often another machine's, and Roboflow's entries start with a `../` too many."""
    places, home = [], path.absolute().parent
    for entry in (str(one).replace("\\", "/") for one in (entries if isinstance(entries, list) else [entries])):
        roots = (home / base.replace("\\", "/"), Path(base).absolute() if base else home, home)
        tried = [home / entry[3:]] * (entry.startswith("../") and not base) + [root / entry for root in roots]
        if not (place := next(filter(Path.exists, [*tried, home / entry.removeprefix("../")]), None)):
            raise BadArgumentError(f"there is no {roots[0] / entry}. Mend its path, or give --images.")
        places.append(Path(os.path.normpath(place)))
    return places


def _list_photos(place: Path) -> list[Path]:
    if place.is_dir():
        return list_files(place.absolute(), PHOTO_SUFFIXES)
    return [place.parent / line.strip().replace("\\", "/") for line in _read_text(place).splitlines() if line.strip()]


def _read_text(path: Path) -> str:
    with naming_source(str(path)):
        return path.read_text("utf-8-sig")


def _gather(
    source: Path,
    root: Path,
    pairs: Mapping[Path, Path | None],
    files: set[Path],
    names: Names,
    shape: Sequence[int] | None,
) -> Dataset:
    if not any(pairs.values()):
        raise BadArgumentError(f"{source}: no photo, such as {next(iter(pairs))}, has a label file of its name.")
    images, notices = [], []
    for photo, file in pairs.items():
        image = LabelledImage(name := photo.relative_to(root).as_posix(), name, *measure_photo(photo), photo)
        image.objects += _read_objects(file, image, names, shape) if file else ()
        images.append(image)
    if strays := sorted(files - set(pairs.values())):
        message = f"{len(strays):,} of the label files, such as {strays[0]}, have no photo, and are left out."
        notices.append(Notice("labels_without_photos", message))
    dataset = Dataset(images, [Category(*pair) for pair in (names or {}).items()], notices, lists_all=bool(names))
    dataset.categories = dataset.categories or [Category(number, None) for number in sorted(dataset.used)]
    return dataset


def _read_objects(file: Path, image: LabelledImage, names: Names, shape: Sequence[int] | None) -> Iterator[TrueObject]:
    for number, line in enumerate(_read_text(file).split("\n"), 1):
        if line.strip():
            try:
                class_id, (x1, y1, x2, y2) = _read_line(line, names, shape)
            except ValueError as error:
                raise BadArgumentError(f"{file}, line {number}: {error}.") from None
            yield TrueObject(class_id, (x1 * image.width, y1 * image.height, x2 * image.width, y2 * image.height))


def _read_line(line: str, names: Names, shape: Sequence[int] | None) -> tuple[int, tuple[float, ...]]:
    """After the class comes a box, which key points may follow, or else a polygon, whose hull is the box."""
    class_id, *values = map(_read_number, line.split())
    if not class_id.is_integer() or int(class_id) not in (names or range(MOST_NAMED_CLASSES)):
        raise ValueError(f"{class_id:g} is not {f'one of the {len(names)} named classes' if names else 'a class'}")
    rest = values[4:]
    has_points = len(rest) == math.prod(shape) if shape else len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1, 2}
    if len(values) == 4 or (rest and has_points):
        x, y, width, height = values[:4]
        places, box = [x, y, width / 2, height / 2], (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        if min(width, height) < 0:
            raise ValueError("its box has a negative size")
    elif len(values) >= 6 and len(values) % 2 == 0:
        places, box = values, (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    else:
        raise ValueError(f"it has {len(values) + 1} numbers, but a label is a class, and then x, y, width and height")
    if min(places) < -_SLACK or max(places) > 1 + _SLACK:
        raise ValueError("its coordinates must be fractions of the image, from 0 to 1")
    return int(class_id), box


def _read_number(word: str) -> float:
    try:
        if math.isfinite(number := float(word)):
            return number
    except ValueError:
        pass
    raise ValueError(f"{describe_value(word)} is not a number")
