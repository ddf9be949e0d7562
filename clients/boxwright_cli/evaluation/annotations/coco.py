"""Read a COCO annotations file."""

import json
from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from boxwright import BadArgumentError
from boxwright.base.arrays import Array
from boxwright.base.fields import Between, Count, Extensible, ReadWith, read, reader_for
from boxwright.diagnosis.notices import Notice
from boxwright.errors import describe_value, naming_source
from boxwright_cli.evaluation.annotations.dataset import Category, Dataset, Id, LabelledImage, TrueObject, Wanted
from boxwright_cli.evaluation.annotations.files import relative_path

_read_text = reader_for(str)
_ENOUGH_BOXES = 20


def read_id(value: object, field: str) -> Id:
    """An id is the same whether it is written as 7, as pandas' 7.0 or as "7"."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) is not int and type(value) is not str:
        raise BadArgumentError(f"{field} must be a whole number or text, not {describe_value(value)}.", field)
    return int(value) if isinstance(value, str) and value.isdecimal() and str(int(value)) == value else value


def _or_as_text(hint: Any) -> ReadWith:
    """Read a number that may be in quotes."""
    reader = reader_for(hint)

    def read_number(value: object, field: str) -> Any:
        if isinstance(value, str):
            with suppress(ValueError):
                value = float(value)
        return reader(value, field)

    return ReadWith(read_number)


def _read_crowd(value: object, field: str) -> bool:
    if value not in (None, 0, 1, "0", "1"):
        raise BadArgumentError(f"{field} must be 0 or 1, not {describe_value(value)}.", field)
    return value in (1, "1")


_Id = Annotated[Id, ReadWith(read_id)]
_Name = Annotated[str, ReadWith(lambda value, field: _read_text(str(value) if type(value) is int else value, field))]
_Side = Annotated[int, _or_as_text(Count)]
_Number = Annotated[float, _or_as_text(float)]
_Unchecked = Annotated[Any, ReadWith(lambda value, _: value)]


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
    iscrowd: Annotated[bool, ReadWith(_read_crowd)] = False
    segmentation: _Unchecked = None
    keypoints: _Unchecked = None


@dataclass(frozen=True)
class _File(Extensible):
    images: tuple[_Image, ...]
    categories: tuple[_Category, ...]
    annotations: tuple[_Annotation, ...]


def load(path: Path, wanted: Wanted) -> Dataset:
    with naming_source(str(path)):
        table = json.loads(path.read_bytes(), object_hook=_pack_shapes if wanted.keeps_shapes else _drop_shapes)
        if not isinstance(table, dict):
            raise BadArgumentError(
                f"it must hold COCO's images, categories and annotations, not {describe_value(table)}."
            )
        file, folder = read(_File, table), wanted.photos or path.parent
        images = {one.id: _to_image(one, folder) for one in _sort_by_id(file.images, "images")}
        categories = {
            one.id: Category(one.id, one.name, None if one.supercategory is None else str(one.supercategory))
            for one in _sort_by_id(file.categories, "categories")
        }
        for at, one in enumerate(file.annotations):
            for name, known in (("image_id", images), ("category_id", categories)):
                if (given := getattr(one, name)) not in known:
                    raise BadArgumentError(
                        f"annotations[{at}].{name} is {describe_value(given)}, which is nothing's id."
                    )
            x, y, width, height = one.bbox
            if min(width, height) < 0:
                raise BadArgumentError(f"annotations[{at}].bbox has a negative size.")
            shapes, box = (one.segmentation or None, one.keypoints or None), (x, y, x + width, y + height)
            images[one.image_id].objects.append(TrueObject(one.category_id, box, one.iscrowd, one.area, *shapes))
    owners = [images[one.image_id] for one in file.annotations]
    boxes, areas = [one.bbox for one in file.annotations], [one.area or 0 for one in file.annotations]
    notices = check_bboxes(
        path, np.array(boxes), np.array([(one.width, one.height) for one in owners]), np.array(areas)
    )
    if any(one.neg_category_ids is not None for one in file.images):
        message = (
            "LVIS labels only some classes in each image. This is COCO's AP, to which the others are false alarms."
        )
        notices.append(Notice("federated_labels", f"{path}: {message}"))
    return Dataset(list(images.values()), list(categories.values()), notices)


def _to_image(image: _Image, folder: Path) -> LabelledImage:
    name = image.file_name or (relative_path(str(image.coco_url)).name if image.coco_url else str(image.id))
    return LabelledImage(image.id, name, image.height, image.width, folder / name.replace("\\", "/"))


def _sort_by_id(items: Sequence[Any], field: str) -> list[Any]:
    """That is also how COCO's own code breaks ties between scores."""
    items = sorted(items, key=lambda item: (0, int(item.id), "") if is_number(item.id) else (1, 0, item.id))
    for one, other in pairwise(items):
        if one.id == other.id:
            raise BadArgumentError(f"two {field} have the id {describe_value(one.id)}.", field)
    return items


def is_number(one: Id) -> bool:
    return isinstance(one, int) or one.isdecimal()


def check_bboxes(path: Path, bboxes: Array, sizes: Array, areas: Array | float = 0) -> list[Notice]:
    """Warn if `[M, 4]` values are not x, y, width and height, by the `[M, 2]` sizes of their images and any areas."""
    if not len(bboxes):
        return []
    firsts, seconds, rule = bboxes[:, :2], bboxes[:, 2:], "A bbox is x, y, width, height in pixels"
    is_outside, as_corners = (firsts + seconds > 1.05 * sizes).any(axis=1), (seconds - firsts).prod(axis=1)
    if 0 < bboxes.max() <= 1:
        return [Notice("truth_normalized", f"{path}: {rule}, but these all lie in [0, 1].")]
    if ((firsts <= seconds) & (seconds <= 1.05 * sizes)).all(axis=1).mean() > 0.98:
        has_its_area = np.isclose(as_corners, areas, rtol=0.01) & (as_corners < 0.9 * seconds.prod(axis=1))
        if is_outside.any() or has_its_area.mean() > 0.5 or (firsts > 0).all(axis=1).sum() >= 5 * _ENOUGH_BOXES:
            return [Notice("bbox_format", f"{path}: {rule}, but these look like corners: x1, y1, x2, y2.")]
    if len(bboxes) >= _ENOUGH_BOXES and is_outside.mean() > 0.1:
        doubt = "They may start with a centre, or the images' sizes may be wrong"
        return [Notice("bbox_format", f"{path}: {rule}, but {is_outside.mean():.0%} leave their image. {doubt}.")]
    return []


def _drop_shapes(node: dict[str, Any]) -> dict[str, Any]:
    return node | {"segmentation": None, "keypoints": None} if "bbox" in node else node


def _pack_shapes(node: dict[str, Any]) -> dict[str, Any]:
    """As lists, polygons take four times the memory. What will not pack is refused when it is used."""
    if isinstance(polygons := node.get("segmentation"), list):
        with suppress(TypeError, OverflowError):
            node["segmentation"] = [array("d", polygon) for polygon in polygons]
    return node
