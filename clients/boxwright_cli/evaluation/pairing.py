"""Pair heads with their images, and categories with the detector's classes."""

import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from boxwright import BadArgumentError
from boxwright.errors import describe_value
from boxwright.specs.spec import Spec
from boxwright_cli.evaluation.annotations import Coco, CocoImage, Id


def relative_path(name: str) -> PurePosixPath:
    """Return a file's name in one form, whether it was written on Linux, on Windows or on a Mac."""
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def pair_files(folder: Path, coco: Coco) -> list[tuple[CocoImage, Path]]:
    """In the images' order. For `a/b.jpg`, the heads are `b.npz` or `b.jpg.npz`, in `folder` or in `folder/a`."""
    if not folder.is_dir():
        raise BadArgumentError(f"{folder}: it is not a folder.")
    by_name: dict[str, set[CocoImage]] = defaultdict(set)
    for image in coco.images:
        path = relative_path(image.file_name)
        for name in (str(path), str(path.parent / path.stem), path.name, path.stem):
            by_name[name].add(image)
    files: dict[CocoImage, Path] = {}
    for file in sorted(folder.rglob("*.[nN][pP][zZ]")):
        if file.name.startswith("._"):  # macOS leaves these beside a copied file
            continue
        images = by_name[str(relative_path(str(file.relative_to(folder).with_suffix(""))))]
        if not images:
            raise BadArgumentError(f"{file}: the annotations have no image of that name.")
        image, *others = sorted(images, key=lambda image: image.file_name)
        if others:
            both = f"{describe_value(image.file_name)} or {describe_value(others[0].file_name)}"
            raise BadArgumentError(
                f"{file}: it could be for {both}. Name it after the whole file_name, with .npz added."
            )
        if files.setdefault(image, file) != file:
            raise BadArgumentError(f"{file}: {files[image]} is for {describe_value(image.file_name)} too.")
    if not files:
        raise BadArgumentError(f"{folder}: it has no .npz files.")
    return [(image, files[image]) for image in coco.images if image in files]


class Classes(NamedTuple):
    of_category: dict[Id, int]
    labels: list[str]
    """For each class id: its category's name, where it has one."""
    rule: str
    """How they were paired, in words."""


def pair_classes(spec: Spec, coco: Coco) -> Classes:
    """Names decide if they can, since the order of a file's categories need not be the detector's."""
    used = {annotation.category_id for annotation in coco.annotations}
    class_ids = [at for at in range(spec.num_classes) if at != spec.head_layout.background]
    labels = list(spec.labels or map(str, range(spec.num_classes)))
    names = [label.casefold() for label in spec.labels or ()]
    named = {one.id: names.index(name) for one in coco.categories if names.count(name := one.name.casefold()) == 1}
    named = {category: at for category, at in named.items() if at != spec.head_layout.background}
    # Some tools add a category that is only the others' parent.
    parents = {one.supercategory for one in coco.categories if one.supercategory != one.name}
    leaves = [one for one in coco.categories if one.id in used or one.name not in parents]
    if named and used <= named.keys():
        pairs, rule = named, "by name"
    elif own := next((some for some in (coco.categories, leaves) if len(some) == len(class_ids)), None):
        pairs, rule = {one.id: at for one, at in zip(own, class_ids, strict=True)}, "in order of id"
    else:
        stranger = next((one.name for one in coco.categories if one.id in used - named.keys()), None)
        hint = f"The spec has no label {describe_value(stranger)}." if names and stranger else "Give the spec labels."
        raise BadArgumentError(
            f"The annotations have {len(coco.categories)} categories, but the detector has {len(class_ids)} classes, "
            f"so they can be paired only by name. {hint}"
        )
    for category in coco.categories:
        if category.id in pairs:
            labels[pairs[category.id]] = category.name
    return Classes(pairs, labels, rule)
