"""What `detect` and `nms` return for one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, TypeVar, cast

import numpy as np

from boxwright.base.fields import Extensible
from boxwright.errors import BadArgumentError
from boxwright.wire.tensors import IntegerTensor, Tensor

Picture = TypeVar("Picture")


@dataclass(frozen=True, eq=False)
class Detections(Extensible):
    """One image's `K` detections as parallel arrays, best first. `K` is 0 when nothing is found."""

    boxes: Tensor
    """`[K, 4]`: x1, y1, x2, y2."""
    scores: Tensor
    """`[K]`."""
    class_ids: IntegerTensor
    """`[K]`."""
    truncated: bool
    """Whether `max_detections` left some out."""
    labels: tuple[str, ...] | None = None
    """`K` class names, if the detector has `labels`."""
    class_scores: Tensor | None = None
    """`[K, C]`, with `return_class_scores`."""
    indices: IntegerTensor | None = None
    """`[K]`, from `nms` only: each box's row in the input."""

    def __len__(self) -> int:
        return len(self.scores)

    def to_supervision(self) -> Any:
        """A `supervision.Detections` with arrays of its own. Any labels are its `class_name`."""
        import supervision  # whoever wants this has it

        data: Any = {} if self.labels is None else {"class_name": np.array(self.labels, str)}
        return supervision.Detections(
            xyxy=self.boxes.copy(), confidence=self.scores.copy(), class_id=self.class_ids.copy(), data=data
        )

    def to_coco(self, image_id: int | str = 0, category_ids: Sequence[int] | None = None) -> list[dict[str, Any]]:
        """Records for a COCO results file, in which a `bbox` is x, y, width and height.

        `category_ids` has each class's id in the annotations, as `COCO_CATEGORY_IDS` has for COCO's own. Without
        it, the class id is used.
        """
        categories = self.class_ids
        if category_ids is not None:
            if len(self) and categories.max() >= len(category_ids):
                raise BadArgumentError(
                    f"category_ids has {len(category_ids)} ids, but a box has class {categories.max()}.", "category_ids"
                )
            categories = np.asarray(category_ids)[categories]
        name = np.asarray(image_id).item()  # `json` cannot write NumPy's integers
        return [
            {"image_id": name, "category_id": category, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
            for category, (x1, y1, x2, y2), score in zip(
                categories.tolist(), self.boxes.tolist(), self.scores.tolist(), strict=True
            )
        ]

    def draw(self, image: Picture, *, font: str | PathLike[str] | None = None) -> Picture:
        """A copy of a Pillow image, or of an array of uint8, with the boxes on it. The copy is of the same kind.

        `font` is a TrueType or OpenType file, for labels outside the ASCII that Pillow's own font has.
        """
        from boxwright.results.drawing import draw_boxes, to_picture

        picture, class_ids = to_picture(image), self.class_ids.tolist()
        captions = [f"{name} {score:.2f}" for name, score in zip(self.labels or class_ids, self.scores, strict=True)]
        draw_boxes(picture, self.boxes, captions, class_ids, font)
        return cast(Picture, np.array(picture) if isinstance(image, np.ndarray) else picture)
