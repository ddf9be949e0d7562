"""What is really in an image, as `evaluate` takes it."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from boxwright.core.errors import BadArgumentError, BadShapeError
from boxwright.core.tensor_forms import LabelTensor
from boxwright.core.tensors import Array, TensorValue, first_not_finite, not_finite_error, with_shape
from boxwright.core.validation import MAX_NUMBER, Between, ParseWith, parser_for

_read_flag = parser_for(bool)


def _flag(value: object, field: str) -> object:
    """Read a flag that may also be 0 or 1, as COCO writes it."""
    return bool(value) if isinstance(value, int | np.integer) and value in (0, 1) else _read_flag(value, field)


Flag = Annotated[bool, ParseWith(_flag)]


@dataclass(eq=False)
class GroundTruth:
    """One image's `M` objects. `M` may be 0."""

    boxes: LabelTensor
    """`[M, 4]`: x1, y1, x2, y2, in the image's pixels."""
    class_ids: LabelTensor
    """`[M]`."""
    crowd: tuple[Flag, ...] | None = None
    """For each box, whether it marks a region of many objects. Detections in it count for nothing, nor is it missed."""
    areas: tuple[Annotated[float, Between(0)], ...] | None = None
    """For COCO's AP by size, in place of the boxes' own. Only the SDK's accumulator reads them."""

    def check(self, field: str, num_classes: int = MAX_NUMBER, background: int | None = None) -> None:
        """Refuse boxes or classes that cannot be right. Turn `boxes` into float64, and `class_ids` into integers."""
        boxes = with_shape(self.boxes, f"{field}.boxes", ("M", 4), "it must be").astype(np.float64)
        ids = with_shape(self.class_ids, f"{field}.class_ids", [len(boxes)], "boxes implies").astype(np.float64)
        for name, values in (("crowd", self.crowd), ("areas", self.areas)):
            if values is not None and len(values) != len(boxes):
                name = f"{field}.{name}"
                raise BadShapeError(f"{name} is a list of {len(values)}, but there are {len(boxes)} boxes.", name)
        if position := first_not_finite(boxes):
            raise not_finite_error([TensorValue(f"{field}.boxes", boxes, position)])
        reject_row(f"{field}.boxes", boxes, (np.abs(boxes) > MAX_NUMBER).any(axis=1), "no image is so large")
        rule = "a box is x1, y1, x2, y2, with no negative size. COCO's bbox is x, y, width, height"
        reject_row(f"{field}.boxes", boxes, (boxes[:, 2:] < boxes[:, :2]).any(axis=1), rule)
        sound = (ids >= 0) & (ids < num_classes) & (ids == np.floor(ids))
        reject_row(f"{field}.class_ids", ids, ~sound, f"a class is a whole number from 0 to {num_classes - 1}")
        reject_row(f"{field}.class_ids", ids, ids == background, "that is the detector's background_class")
        self.boxes, self.class_ids = boxes, ids.astype(np.int64)

    @property
    def is_crowd(self) -> Array:
        """For each of the `M` boxes, whether it marks a crowd."""
        return np.zeros(len(self.boxes), bool) if self.crowd is None else np.array(self.crowd, bool)


def reject_row(field: str, values: Array, bad: Array | np.bool_, rule: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        shown = ", ".join(f"{value:.8g}" for value in np.ravel(values[row]).tolist())
        raise BadArgumentError(f"{field}[{row}] is {shown}, but {rule}.", field)
