"""Labelled images, whatever files they came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boxwright.diagnosis.notices import Notice

Id = int | str


class Wanted(NamedTuple):
    """What the command knows that bears on reading labels."""

    photos: Path | None = None
    split: str = "val"
    keeps_shapes: bool = False
    """Whether masks and key points may be needed. They are most of a file."""
    keypoint_shape: Sequence[int] | None = None


class Category(NamedTuple):
    id: Id
    name: str | None
    """None if the labels have only the detector's own class numbers."""
    parent: str | None = None


class TrueObject(NamedTuple):
    category: Id
    box: Sequence[float]
    """x1, y1, x2, y2."""
    crowd: bool = False
    area: float | None = None
    segmentation: Any = None
    keypoints: Any = None
    """Both as COCO has them, and not yet checked."""


@dataclass(eq=False, slots=True)
class LabelledImage:
    id: Id
    file_name: str
    height: int
    width: int
    photo: Path | None
    """Where it should be."""
    objects: list[TrueObject] = field(default_factory=list)

    def truth(self, class_of: Mapping[Id, int]) -> dict[str, Any]:
        """Return the true boxes in the form that `evaluate` takes."""
        boxes = np.reshape([one.box for one in self.objects], (-1, 4)).astype(np.float64)
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1).tolist()
        return {
            "boxes": boxes,
            "class_ids": [class_of[one.category] for one in self.objects],
            "crowd": [one.crowd for one in self.objects],
            "areas": [area if one.area is None else one.area for one, area in zip(self.objects, areas, strict=True)],
        }


@dataclass(eq=False)
class Dataset:
    images: Sequence[LabelledImage]
    categories: Sequence[Category]
    """In order of id."""
    notices: list[Notice]
    lists_all: bool = True
    """Whether the categories are declared. Otherwise they are only those that occur, and have no order."""

    @property
    def used(self) -> set[Id]:
        """The categories that have objects."""
        return {one.category for image in self.images for one in image.objects}
