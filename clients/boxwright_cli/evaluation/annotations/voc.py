"""Read Pascal VOC's labels: an XML file for each photo, named after it."""

import math
import re
from collections.abc import Collection
from pathlib import Path
from xml.etree import ElementTree

from boxwright import BadArgumentError
from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import describe_value, naming_source
from boxwright.core.validation import MAX_NUMBER
from boxwright_cli.evaluation.annotations.dataset import Category, Dataset, LabelledImage, TrueObject, Wanted
from boxwright_cli.evaluation.annotations.files import (
    fold_path,
    fold_stem,
    index_by_stem,
    is_file,
    is_folder,
    list_files,
    read_lines,
    relative_path,
    swap_folder,
)
from boxwright_cli.pictures import IMAGE_SUFFIXES

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)["']""")
_CLASS_FLAG = re.compile(r"\s+(-1|0|1)$")
"""What follows a name in one class's list of images, such as `cat_val.txt`."""


def load(folder: Path, wanted: Wanted) -> Dataset:
    """The photos are where the command says, or in a `JPEGImages` or an `images` beside the labels, or among them."""
    labels = folder / "Annotations" if is_folder(folder / "Annotations") else folder
    twins = (swap_folder(labels, "annotations", name) for name in ("JPEGImages", "images"))
    root = wanted.photos or next((twin for twin in twins if twin != labels), labels)
    files = index_by_stem(list_files(labels, [".xml"]), labels)
    photos = index_by_stem(list_files(root, IMAGE_SUFFIXES), root) if is_folder(root) else {}
    if photos and photos.keys().isdisjoint(files):
        raise BadArgumentError(f"{labels}: no photo in {root} has a label file of its name.")

    stems = files.keys() | photos.keys()
    listings = _find_listings(labels)
    chosen = _read_split(labels, listings, wanted.split, stems) if wanted.split else stems
    notices = [] if wanted.split else _report_splits(listings)
    images = []
    unlabeled = []
    other_splits = []
    for stem in sorted(stems):
        photo = photos.get(stem)
        name = (
            photo.relative_to(root).as_posix()
            if photo
            else files[stem].relative_to(labels).with_suffix(".jpg").as_posix()
        )
        if stem not in chosen:
            other_splits.append(LabelledImage(name, name, 0, 0, photo))
        elif stem in files:
            with naming_source(str(files[stem]), ElementTree.ParseError, LookupError):
                images.append(_read_image(files[stem], name, photo, notices))
        else:
            images.append(LabelledImage.from_photo(name, photos[stem]))
            unlabeled.append(images[-1])

    dataset = Dataset("voc", images, [], [*files.values(), *listings], notices, False, unlabeled, other_splits)
    dataset.categories = [Category(name, str(name)) for name in sorted(dataset.used)]
    return dataset


def _find_listings(labels: Path) -> list[Path]:
    """Return the files in `ImageSets` that list the images of a split, with those in `Main` first."""
    image_sets = [parent / "ImageSets" for parent in (labels.absolute().parent, labels)]
    folders = [folder for one in image_sets for folder in (one / "Main", one, one / "Segmentation")]
    return [file for folder in folders if is_folder(folder) for file in sorted(folder.glob("*.txt")) if is_file(file)]


def _read_split(labels: Path, listings: list[Path], split: str, stems: Collection[str]) -> set[str]:
    """Return those of `stems` that a split lists. A line may have its photo's suffix."""
    listing = next((file for file in listings if file.stem == split), None)
    if not listing:
        others = f"Its splits are {_name_splits(listings)}" if listings else "Leave out --split to score it all"
        raise BadArgumentError(f"{labels}: there is no ImageSets/Main/{split}.txt beside it. {others}.")
    chosen = set()
    for line in read_lines(listing):
        spellings = (fold_path(line), fold_path(_CLASS_FLAG.sub("", line)), fold_stem(Path(relative_path(line).name)))
        stem = next((spelling for spelling in spellings if spelling in stems), None)
        if stem is None:
            raise BadArgumentError(f"{listing}: it lists {describe_value(line)}, which has no label file or photo.")
        chosen.add(stem)
    if not chosen:
        raise BadArgumentError(f"{listing}: it lists no images.")
    return chosen


def _name_splits(listings: list[Path]) -> str:
    """VOC also has a list for each class and split, so the shortest names come first."""
    names = sorted({file.stem for file in listings}, key=lambda name: (len(name), name))
    return ", ".join(names[:4]) + (" and others" if names[4:] else "")


def _report_splits(listings: list[Path]) -> list[CallWarning]:
    if not listings:
        return []
    message = f"Every labelled image is scored. To score one of {_name_splits(listings)}, name it with --split."
    return [CallWarning("all_splits", message)]


def _parse(file: Path) -> ElementTree.Element:
    """The parser knows no encoding of several bytes but Unicode's, so a declared one, such as GBK, is decoded first."""
    data = file.read_bytes()
    declaration = _DECLARED_ENCODING.match(data)
    if not declaration:
        return ElementTree.fromstring(data)
    encoding = declaration[1].decode()
    try:
        return ElementTree.fromstring(data.decode(encoding))
    except UnicodeError:
        raise BadArgumentError(f"it declares the encoding {encoding}, but it is not written in that.") from None


def _read_image(file: Path, name: str, photo: Path | None, notices: list[CallWarning]) -> LabelledImage:
    """`name` is the photo's, or else the label file's with `.jpg`. Of a stale `filename`, only the suffix counts."""
    root = _parse(file)
    if root.tag != "annotation":
        raise BadArgumentError(f"it starts with {describe_value(root.tag)}, but VOC's files start with 'annotation'.")
    height = _read_side(root, "height")
    width = _read_side(root, "width")
    has_size = height > 0 and width > 0
    if photo:
        image = LabelledImage.from_photo(name, photo)
    elif has_size:
        name = name.removesuffix(".jpg") + (relative_path(_text(root, "filename")).suffix or ".jpg")
        image = LabelledImage(name, name, height, width, None)
    else:
        raise BadArgumentError("it has no size, and there is no photo to measure. Give --images.")

    if image.error and has_size:
        notices.append(CallWarning("unchecked_size", f"{image.error} Its size is taken from its label file."))
        image = LabelledImage(name, name, height, width, photo)
    elif not image.error and (height not in (0, image.height) or width not in (0, image.width)):
        raise BadArgumentError(
            f"its size is {width} wide by {height} high, but {photo}, upright, is {image.width} by {image.height}. "
            "Scale its boxes to the photo. If only the size is wrong, mend it or set it to 0."
        )
    for number, node in enumerate(root.findall("object"), 1):
        with naming_source(f"object {number}"):
            (image.difficult if _is_difficult(node) else image.objects).append(_read_object(node))
    return image


def _read_side(root: ElementTree.Element, side: str) -> int:
    """Return the image's height or width, or 0 if it is unknown."""
    return max(round(_number(root, f"size/{side}")), 0) if _text(root, f"size/{side}") else 0


def _is_difficult(node: ElementTree.Element) -> bool:
    flag = _text(node, "difficult").lower()
    if flag not in _FLAGS:
        raise BadArgumentError(f"its difficult is {describe_value(flag)}, and not 0 or 1.")
    return _FLAGS[flag]


def _read_object(node: ElementTree.Element) -> TrueObject:
    box = [_number(node, f"bndbox/{corner}") for corner in ("xmin", "ymin", "xmax", "ymax")]
    if box[2] < box[0] or box[3] < box[1]:
        raise BadArgumentError("its bndbox has a negative size.")
    name = _text(node, "name")
    if not name:
        raise BadArgumentError("it has no name.")
    return TrueObject(name, box)


def _text(node: ElementTree.Element, path: str) -> str:
    return node.findtext(path, "").strip()


def _number(node: ElementTree.Element, path: str) -> float:
    try:
        number = float(_text(node, path))
    except ValueError:
        number = math.nan
    if not abs(number) <= MAX_NUMBER:
        raise BadArgumentError(f"its {path} is {describe_value(_text(node, path))}, and not a number.")
    return number
