"""Labelled images, whatever files they came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from boxwright import InputError
from boxwright.core.call_warnings import CallWarning
from boxwright.core.image_files import measure_image

Id = int | str


class Wanted(NamedTuple):
    """What the command knows that bears on reading labels."""

    photos: Path | None = None
    split: str | None = None
    """None if the user named no split."""
    keeps_shapes: bool = False
    """Whether masks and key points may be needed. They are most of a file."""
    num_keypoints: int | None = None
    """How many keypoints the model gives, if it is a pose model."""
    needs_photos: bool = False
    """Whether a model will run on the photos, so that one which cannot be told from another is refused."""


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
    stated_size: Sequence[float] | None = None
    """The width and the height, if the file gave them in pixels. Subtracting corners can change their last bit."""

    @property
    def size(self) -> Sequence[float]:
        x1, y1, x2, y2 = self.box
        return self.stated_size or (x2 - x1, y2 - y1)


@dataclass(eq=False, slots=True)
class LabelledImage:
    id: Id
    file_name: str
    height: int
    width: int
    photo: Path | None
    """Where it should be."""
    objects: list[TrueObject] = field(default_factory=list)
    difficult: list[TrueObject] = field(default_factory=list)
    """VOC's difficult objects, which are never missed. They are not among `objects`."""
    error: str | None = None
    """Why its photo could not be measured. Such an image has no size, and is skipped."""

    @classmethod
    def from_photo(cls, name: str, photo: Path) -> "LabelledImage":
        """Return an image with no objects yet, which has its photo's size or else an `error`."""
        try:
            height, width = measure_image(photo)
        except InputError as error:
            return cls(name, name, 0, 0, photo, error=str(error))
        return cls(name, name, height, width, photo)

    def truth(self, class_of: Mapping[Id, int]) -> dict[str, Any]:
        """Return the true boxes in the form that `evaluate` takes."""
        return {
            "boxes": np.reshape([one.box for one in self.objects], (-1, 4)).astype(np.float64),
            "class_ids": [class_of[one.category] for one in self.objects],
            "crowd": [one.crowd for one in self.objects],
            "areas": [one.size[0] * one.size[1] if one.area is None else one.area for one in self.objects],
        }


@dataclass(eq=False)
class Dataset:
    format: Literal["coco", "yolo", "voc"]
    images: Sequence[LabelledImage]
    categories: Sequence[Category]
    """In order of id."""
    files: Sequence[Path]
    """The files that it was read from, apart from the photos."""
    notices: list[CallWarning] = field(default_factory=list)
    lists_all: bool = True
    """Whether the categories are declared. Otherwise they are only those that occur, and have no order."""
    unlabeled: Sequence[LabelledImage] = ()
    """Those of `images` that have no label file, and so no objects."""
    other_splits: Sequence[LabelledImage] = ()
    """Images that `--split` leaves out. They have only names, by which a source's results for them are passed over."""

    @property
    def used(self) -> set[Id]:
        """The categories that have objects."""
        return {one.category for image in self.images for one in (*image.objects, *image.difficult)}
