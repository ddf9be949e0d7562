"""Read a COCO annotations file."""

import json
from array import array
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from boxwright import BadArgumentError
from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import describe_value, naming_source
from boxwright.core.validation import Between, Count, Extensible, ParseWith, parse, parser_for
from boxwright_cli.evaluation.annotations.bboxes import check_bboxes
from boxwright_cli.evaluation.annotations.coco_photos import find_images
from boxwright_cli.evaluation.annotations.dataset import Category, Dataset, Id, LabelledImage, TrueObject, Wanted
from boxwright_cli.evaluation.annotations.files import relative_path

_read_text = parser_for(str)


def read_id(value: object, field: str) -> Id:
    """An id is the same whether it is written as 7, as pandas' 7.0 or as "7"."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) is not int and type(value) is not str:
        raise BadArgumentError(f"{field} must be a whole number or text, not {describe_value(value)}.", field)
    return int(value) if isinstance(value, str) and value.isdecimal() and str(int(value)) == value else value


def _or_as_text(hint: Any) -> ParseWith:
    """Read a number that may be in quotes."""
    reader = parser_for(hint)

    def read_number(value: object, field: str) -> Any:
        if isinstance(value, str):
            with suppress(ValueError):
                value = float(value)
        return reader(value, field)

    return ParseWith(read_number)


def _read_crowd(value: object, field: str) -> bool:
    if value not in (None, 0, 1, "0", "1"):
        raise BadArgumentError(f"{field} must be 0 or 1, not {describe_value(value)}.", field)
    return value in (1, "1")


_Id = Annotated[Id, ParseWith(read_id)]
_Name = Annotated[str, ParseWith(lambda value, field: _read_text(str(value) if type(value) is int else value, field))]
_Side = Annotated[int, _or_as_text(Count)]
_Number = Annotated[float, _or_as_text(float)]
_Unchecked = Annotated[Any, ParseWith(lambda value, _: value)]


@dataclass(frozen=True, slots=True)
class _Image(Extensible):
    id: _Id
    height: _Side
    width: _Side
    file_name: _Name | None = None
    coco_url: _Unchecked = None
    neg_category_ids: _Unchecked = None


@dataclass(frozen=True, slots=True)
class _Category(Extensible):
    id: _Id
    name: _Name
    supercategory: _Unchecked = None


@dataclass(frozen=True, slots=True)
class _Annotation(Extensible):
    image_id: _Id
    category_id: _Id
    bbox: tuple[_Number, _Number, _Number, _Number]
    area: Annotated[float, _or_as_text(Annotated[float, Between(0)])] | None = None
    iscrowd: Annotated[bool, ParseWith(_read_crowd)] = False
    segmentation: _Unchecked = None
    keypoints: _Unchecked = None


@dataclass(frozen=True)
class _File(Extensible):
    images: tuple[_Image, ...]
    categories: tuple[_Category, ...]
    annotations: tuple[_Annotation, ...]


def load(path: Path, wanted: Wanted) -> Dataset:
    with naming_source(str(path)):
        if wanted.split:
            raise BadArgumentError("a COCO file is one split. Leave out --split, and give that split's file.")
        table = json.loads(path.read_bytes(), object_hook=_pack_shapes if wanted.keeps_shapes else _drop_shapes)
        if not isinstance(table, dict):
            raise BadArgumentError(
                f"it must hold COCO's images, categories and annotations, not {describe_value(table)}."
            )
        file = parse(_File, table)
        images = {one.id: _to_image(one) for one in _sort_by_id(file.images, "images")}
        categories = {one.id: _to_category(one) for one in _sort_by_id(file.categories, "categories")}
        for at, annotation in enumerate(file.annotations):
            _check_annotation(f"annotations[{at}]", annotation, images, categories)
            images[annotation.image_id].objects.append(_to_object(annotation))

        bboxes = np.array([one.bbox for one in file.annotations])
        sizes = np.array([(images[one.image_id].width, images[one.image_id].height) for one in file.annotations])
        areas = np.array([one.area or 0 for one in file.annotations])
        notices = check_bboxes(str(path), bboxes, sizes, areas)
        find_images(list(images.values()), path.parent, wanted)
    if any(one.neg_category_ids is not None for one in file.images):
        message = (
            "LVIS labels only some classes in each image. This is COCO's AP, to which the others are false alarms."
        )
        notices.append(CallWarning("federated_labels", f"{path}: {message}"))
    return Dataset("coco", list(images.values()), list(categories.values()), [path], notices)


def _check_annotation(field: str, annotation: _Annotation, images: Container[Id], categories: Container[Id]) -> None:
    for name, known in (("image_id", images), ("category_id", categories)):
        given = getattr(annotation, name)
        if given not in known:
            raise BadArgumentError(f"{field}.{name} is {describe_value(given)}, which is nothing's id.")
    if min(annotation.bbox[2:]) < 0:
        raise BadArgumentError(f"{field}.bbox has a negative size.")


def _to_image(image: _Image) -> LabelledImage:
    name = image.file_name or (relative_path(str(image.coco_url)).name if image.coco_url else str(image.id))
    return LabelledImage(image.id, name, image.height, image.width, None)


def _to_category(category: _Category) -> Category:
    parent = None if category.supercategory is None else str(category.supercategory)
    return Category(category.id, category.name, parent)


def _to_object(annotation: _Annotation) -> TrueObject:
    x, y, width, height = annotation.bbox
    return TrueObject(
        annotation.category_id,
        (x, y, x + width, y + height),
        annotation.iscrowd,
        annotation.area,
        annotation.segmentation or None,
        annotation.keypoints or None,
        (width, height),
    )


def _sort_by_id(items: Sequence[Any], field: str) -> list[Any]:
    """That is also how COCO's own code breaks ties between scores."""
    items = sorted(items, key=lambda item: (0, int(item.id), "") if is_number(item.id) else (1, 0, item.id))
    for one, other in pairwise(items):
        if one.id == other.id:
            raise BadArgumentError(f"two {field} have the id {describe_value(one.id)}.", field)
    return items


def is_number(one: Id) -> bool:
    return isinstance(one, int) or one.isdecimal()


def _drop_shapes(node: dict[str, Any]) -> dict[str, Any]:
    return node | {"segmentation": None, "keypoints": None} if "bbox" in node else node


def _pack_shapes(node: dict[str, Any]) -> dict[str, Any]:
    """As lists, polygons take four times the memory. What will not pack is refused when it is used."""
    if isinstance(polygons := node.get("segmentation"), list):
        with suppress(TypeError, OverflowError):
            node["segmentation"] = [array("d", polygon) for polygon in polygons]
    return node
