"""Read Pascal VOC's labels: an XML file for each photo, named after it."""

import math
from pathlib import Path
from xml.etree import ElementTree

from boxwright import BadArgumentError
from boxwright.base.fields import LARGEST
from boxwright.errors import describe_value, naming_source
from boxwright.results.photos import measure_photo
from boxwright_cli.evaluation.annotations.dataset import Category, Dataset, LabelledImage, TrueObject, Wanted
from boxwright_cli.evaluation.annotations.files import index_by_stem, list_files, relative_path, swap_folder
from boxwright_cli.pictures import PHOTO_SUFFIXES

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def load(folder: Path, wanted: Wanted) -> Dataset:
    """The photos are where the command says, or in a `JPEGImages` or an `images` beside the labels, or among them."""
    folder = folder / "Annotations" if (folder / "Annotations").is_dir() else folder
    twins = (swap_folder(folder, "annotations", name) for name in ("JPEGImages", "images"))
    root = wanted.photos or next((twin for twin in twins if twin != folder), folder)
    files, photos = (
        index_by_stem(list_files(folder, [".xml"]), folder),
        index_by_stem(list_files(root, PHOTO_SUFFIXES), root),
    )
    if photos and photos.keys().isdisjoint(files):
        raise BadArgumentError(f"{folder}: no photo in {root} has a label file of its name.")
    images = []
    for stem in sorted(files.keys() | photos.keys()):
        name = photo.relative_to(root).as_posix() if (photo := photos.get(stem)) else ""
        if stem in files:
            with naming_source(str(files[stem]), ElementTree.ParseError, LookupError):
                images.append(_read_image(files[stem], files[stem].relative_to(folder), name, photo))
        else:
            images.append(LabelledImage(name, name, *measure_photo(photos[stem]), photo))
    dataset = Dataset(images, [], [], lists_all=False)
    dataset.categories = [Category(name, str(name)) for name in sorted(dataset.used)]
    return dataset


def _read_image(file: Path, relative: Path, name: str, photo: Path | None) -> LabelledImage:
    """A `filename` is often stale, so the file's own name counts."""
    root = ElementTree.parse(file).getroot()
    if root.tag != "annotation":
        raise BadArgumentError(f"it starts with {describe_value(root.tag)}, but VOC's files start with 'annotation'.")
    name = name or relative.with_suffix("").as_posix() + (relative_path(_text(root, "filename")).suffix or ".jpg")
    height, width = (
        round(_number(root, f"size/{side}")) if _text(root, f"size/{side}") else 0 for side in ("height", "width")
    )
    if min(height, width) < 1:
        if not photo:
            raise BadArgumentError("it has no size, and there is no photo to measure. Give --images.")
        height, width = measure_photo(photo)
    image = LabelledImage(name, name, height, width, photo)
    for number, node in enumerate(root.findall("object"), 1):
        with naming_source(f"object {number}"):
            image.objects.append(_read_object(node))
    return image


def _read_object(node: ElementTree.Element) -> TrueObject:
    """A `difficult` box is neither missed nor false, as a crowd region is."""
    box = [_number(node, f"bndbox/{corner}") for corner in ("xmin", "ymin", "xmax", "ymax")]
    if box[2] < box[0] or box[3] < box[1]:
        raise BadArgumentError("its bndbox has a negative size.")
    if not (name := _text(node, "name")):
        raise BadArgumentError("it has no name.")
    if (difficult := _text(node, "difficult").lower()) not in _FLAGS:
        raise BadArgumentError(f"its difficult is {describe_value(difficult)}, and not 0 or 1.")
    return TrueObject(name, box, _FLAGS[difficult])


def _text(node: ElementTree.Element, path: str) -> str:
    return node.findtext(path, "").strip()


def _number(node: ElementTree.Element, path: str) -> float:
    try:
        number = float(_text(node, path))
    except ValueError:
        number = math.nan
    if not abs(number) <= LARGEST:
        raise BadArgumentError(f"its {path} is {describe_value(_text(node, path))}, and not a number.")
    return number
