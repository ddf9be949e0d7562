"""Read YOLO's labels: a text file for each photo, with an object on each line."""

import os
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from boxwright import BadArgumentError
from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import describe_value, naming_source
from boxwright_cli.evaluation.annotations.data_yaml import DataYaml, find_labels_folder
from boxwright_cli.evaluation.annotations.dataset import Category, Dataset, LabelledImage, TrueObject, Wanted
from boxwright_cli.evaluation.annotations.files import (
    fold_stem,
    index_by_stem,
    is_file,
    is_folder,
    list_files,
    read_text,
    swap_folder,
)
from boxwright_cli.evaluation.annotations.yolo_rows import RowFormat
from boxwright_cli.pictures import IMAGE_SUFFIXES

_NAME_FILES = ("classes.txt", "obj.names", "_darknet.labels")


def load_folder(folder: Path, wanted: Wanted) -> Dataset:
    """The photos are where the command says, or in an `images` beside `labels`, or among the labels."""
    whole = folder / "labels" if is_folder(folder / "labels") else folder
    labels = _choose_split(whole, wanted.split) if wanted.split else whole
    root = wanted.photos or swap_folder(labels, "labels", "images")
    if wanted.photos and wanted.split and is_folder(wanted.photos / wanted.split):
        root = wanted.photos / wanted.split
    photos = list_files(root, IMAGE_SUFFIXES) if is_folder(root) else []
    if not photos:
        raise BadArgumentError(f"{labels}: YOLO's labels need the photos' sizes, but {root} has none. Give --images.")
    files = index_by_stem(_list_label_files(labels), labels)
    pairs = {photo: files.get(fold_stem(photo.relative_to(root))) for photo in photos}

    listings = (place / name for place in (labels, labels.absolute().parent, folder) for name in _NAME_FILES)
    listing = next(filter(is_file, listings), None)
    names = dict(enumerate(line.strip() for line in read_text(listing).rstrip().splitlines())) if listing else None
    data_yaml = _find_data_yaml(labels)
    kpt_shape = DataYaml(data_yaml).kpt_shape if data_yaml else None

    dataset = _gather(labels, root, pairs, files.values(), RowFormat.of(names, kpt_shape, wanted.num_keypoints))
    dataset.files = [*dataset.files, *filter(None, (listing, data_yaml))]
    return dataset


def load_yaml(path: Path, wanted: Wanted) -> Dataset:
    data_yaml = DataYaml(path)
    split = data_yaml.find_split(wanted.split or "val", wanted.photos)
    index_labels = cache(_index_labels_of)
    pairs = {photo: index_labels(photo.parent).get(fold_stem(Path(photo.name))) for photo in split.photos}
    folders = [find_labels_folder(place) for place in split.places if is_folder(place)]
    files = [file for folder in folders for file in _list_label_files(folder)]
    root = Path(os.path.commonpath({photo.parent for photo in split.photos}))

    row_format = RowFormat.of(data_yaml.names, data_yaml.kpt_shape, wanted.num_keypoints)
    dataset = _gather(path, root, pairs, files, row_format)
    dataset.files = [*dataset.files, path, *split.places]
    dataset.notices += split.notices
    return dataset


def _choose_split(folder: Path, split: str) -> Path:
    """A split's labels are in `labels/val` or in `val/labels`. The folder that was given may be one of those."""
    for place in (folder / split / "labels", folder / split):
        if is_folder(place):
            return place
    if split in folder.absolute().parts[-2:]:
        return folder
    raise BadArgumentError(f"{folder}: it has no folder {describe_value(split)}. Leave out --split to score it all.")


def _find_data_yaml(folder: Path) -> Path | None:
    """Return the `data.yaml` of the dataset that a folder of labels is part of, which says whether they are poses."""
    parents = Path(os.path.normpath(folder.absolute())).parents
    return next(filter(is_file, (parent / "data.yaml" for parent in parents[:2])), None)


def _list_label_files(folder: Path) -> list[Path]:
    return [file for file in list_files(folder, [".txt"]) if file.name not in _NAME_FILES]


def _index_labels_of(photos_folder: Path) -> Mapping[str, Path]:
    """Return the label files for the photos that lie directly in a folder."""
    folder = find_labels_folder(photos_folder)
    with naming_source(str(folder)):
        entries = sorted(folder.iterdir()) if is_folder(folder) else []
    files = [file for file in entries if file.suffix.lower() == ".txt" and file.name not in _NAME_FILES]
    return index_by_stem(files, folder)


def _gather(
    source: Path, root: Path, pairs: Mapping[Path, Path | None], files: Collection[Path], row_format: RowFormat
) -> Dataset:
    """Read the label file that `pairs` gives each photo. Those of `files` that no photo has are reported."""
    paired = set(filter(None, pairs.values()))
    if not paired:
        raise BadArgumentError(f"{source}: no photo, such as {next(iter(pairs))}, has a label file of its name.")
    images = []
    unlabeled = []
    repeats = {}
    for photo, file in pairs.items():
        image = LabelledImage.from_photo(photo.relative_to(root).as_posix(), photo)
        images.append(image)
        if file:
            repeats[file] = _add_objects(image, file, row_format)
        elif not image.error:
            unlabeled.append(image)

    names = row_format.names or {}
    categories = [Category(class_id, name) for class_id, name in names.items()]
    notices = [*_report_strays(sorted(set(files) - paired)), *_report_repeats(repeats)]
    dataset = Dataset("yolo", images, categories, [*paired, *files], notices, bool(names), unlabeled)
    dataset.categories = categories or [Category(class_id, None) for class_id in sorted(dataset.used)]
    return dataset


def _add_objects(image: LabelledImage, file: Path, row_format: RowFormat) -> int:
    """Give an image the objects in its label file, and return how many lines were repeats."""
    rows, repeats = row_format.read_file(file)
    for class_id, (x1, y1, x2, y2) in rows:
        box = (x1 * image.width, y1 * image.height, x2 * image.width, y2 * image.height)
        image.objects.append(TrueObject(class_id, box))
    return repeats


def _report_strays(strays: list[Path]) -> list[CallWarning]:
    if not strays:
        return []
    message = f"{len(strays):,} of the label files, such as {strays[0]}, have no photo, and are left out."
    return [CallWarning("labels_without_photos", message)]


def _report_repeats(repeats: Mapping[Path, int]) -> list[CallWarning]:
    example = next((file for file, count in repeats.items() if count), None)
    if not example:
        return []
    message = f"{sum(repeats.values()):,} of the label lines, as in {example}, repeat another, which counts once."
    return [CallWarning("repeated_labels", message)]
