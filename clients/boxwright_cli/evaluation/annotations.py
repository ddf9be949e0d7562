"""Read a COCO annotations file."""

import json
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from boxwright import BadArgumentError
from boxwright.base.fields import Between, Count, Extensible, ReadWith, read
from boxwright.errors import describe_value, naming_source
from boxwright.evaluation.true_boxes import Flag


def _read_id(value: object, field: str) -> int | str:
    if isinstance(value, float) and value.is_integer():  # as pandas writes them
        return int(value)
    if type(value) is not int and type(value) is not str:
        raise BadArgumentError(f"{field} must be a whole number or text, not {describe_value(value)}.", field)
    return value


Id = Annotated[int | str, ReadWith(_read_id)]
Length = Annotated[float, Between(0)]


@dataclass(frozen=True, slots=True)
class CocoImage(Extensible):
    id: Id
    file_name: str
    height: Count
    width: Count


@dataclass(frozen=True, slots=True)
class Category(Extensible):
    id: Id
    name: str
    supercategory: str | None = None


@dataclass(frozen=True, slots=True)
class Annotation(Extensible):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    area: Length | None = None
    iscrowd: Flag = False

    def __post_init__(self) -> None:
        if min(self.bbox[2:]) < 0:
            raise BadArgumentError(
                f"an annotation of image {describe_value(self.image_id)} has a bbox of negative size.", "bbox"
            )


@dataclass(eq=False)
class Coco(Extensible):
    images: tuple[CocoImage, ...]
    categories: tuple[Category, ...]
    annotations: tuple[Annotation, ...]

    def __post_init__(self) -> None:
        self.images, self.categories = _index_by_id(self.images, "images"), _index_by_id(self.categories, "categories")
        known = {"image_id": {one.id for one in self.images}, "category_id": {one.id for one in self.categories}}
        self._by_image: dict[Id, list[Annotation]] = defaultdict(list)
        for at, annotation in enumerate(self.annotations):
            for name, ids in known.items():
                if (given := getattr(annotation, name)) not in ids:
                    raise BadArgumentError(
                        f"annotations[{at}].{name} is {describe_value(given)}, which is nothing's id."
                    )
            self._by_image[annotation.image_id].append(annotation)

    def truth(self, image: CocoImage, class_of: dict[Id, int]) -> dict[str, Any]:
        """Return one image's true boxes in the form that `evaluate` takes."""
        own = self._by_image.get(image.id, [])
        corners, sizes = np.hsplit(np.reshape([one.bbox for one in own], (-1, 4)), 2)
        return {
            "boxes": np.hstack([corners, corners + sizes]),
            "class_ids": [class_of[one.category_id] for one in own],
            "crowd": [one.iscrowd for one in own],
            "areas": [one.bbox[2] * one.bbox[3] if one.area is None else one.area for one in own],
        }


def _index_by_id(items: tuple[Any, ...], field: str) -> tuple[Any, ...]:
    """Index entries by id, in sorted order, which is also how COCO's own code breaks ties between scores."""
    items = tuple(sorted(items, key=lambda item: (isinstance(item.id, str), item.id)))
    for one, other in pairwise(items):
        if one.id == other.id:
            raise BadArgumentError(f"two {field} have the id {describe_value(one.id)}.", field)
    return items


def load_annotations(path: Path) -> Coco:
    with naming_source(str(path)):
        table = json.loads(path.read_bytes(), object_hook=_without_masks)
        if not isinstance(table, dict):
            raise BadArgumentError(
                f"it must hold COCO's images, categories and annotations, not {describe_value(table)}."
            )
        return read(Coco, table)


def _without_masks(node: dict[str, Any]) -> dict[str, Any]:
    node.pop("segmentation", None)  # most of a file
    return node
