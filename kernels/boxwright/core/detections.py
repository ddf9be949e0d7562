"""What `detect` and `nms` return for one image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, TypeVar, cast

import numpy as np

from boxwright.core.errors import BadArgumentError
from boxwright.core.masks import Masks, MasksField
from boxwright.core.tensor_forms import IntegerTensor, Tensor
from boxwright.core.tensors import Array
from boxwright.core.validation import Count, Extensible

Some = TypeVar("Some", bound="Detections")


@dataclass(eq=False)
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
    """`[K]`, from `nms` or with `return_indices`: each box's row in the input."""
    masks: MasksField | None = None
    """`K` masks of the image's size. `numpy.asarray` spreads them out as `[K, height, width]` booleans."""
    mask_size: tuple[Count, Count] | None = None
    """The masks' height and width, even if there are none."""
    keypoints: Tensor | None = None
    """`[K, P, 2]`: x and y."""
    keypoint_scores: Tensor | None = None
    """`[K, P]`, if a point has a score."""
    rotated_boxes: Tensor | None = None
    """`[K, 5]`: the centre's x and y, the width, the height, and the width's angle in radians, clockwise on a screen.

    `boxes` then has their upright hulls.
    """

    def __post_init__(self) -> None:
        if self.mask_size and not self.masks:  # an empty list cannot say its size
            self.masks = Masks(self.mask_size, ())

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self: Some, which: int | slice | Sequence[int] | Array) -> Some:
        """Return the detections that a position, a slice, positions or booleans pick, with every field in step.

        What describes the whole image, such as `truncated`, stays as it is.
        """
        chosen = np.atleast_1d(np.arange(len(self))[which])
        picked = {name: value[chosen] for name, value in vars(self).items() if isinstance(value, np.ndarray | Masks)}
        labels = None if self.labels is None else tuple(self.labels[at] for at in chosen.tolist())
        return replace(self, **cast(Any, picked), labels=labels)

    @property
    def corners(self) -> Array:
        """`[K, 4, 2]`: x and y of each box's corners, in order round it. A rotated box gives its own."""
        if self.rotated_boxes is None:
            return self.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        x, y, width, height, angle = self.rotated_boxes.T[..., None]
        points = (
            x + 1j * y + (width * [-0.5, 0.5, 0.5, -0.5] + 1j * height * [-0.5, -0.5, 0.5, 0.5]) * np.exp(1j * angle)
        )
        return np.stack([points.real, points.imag], axis=-1).astype(self.boxes.dtype)

    def to_supervision(self) -> Any:
        """A `supervision.Detections` with arrays of its own, and any masks.

        Its `data` has any labels as `class_name`, rotated boxes as `xyxyxyxy`, and `keypoints` and `keypoint_scores`.
        """
        import supervision  # whoever wants this has it

        data = {
            "class_name": None if self.labels is None else np.array(self.labels, str),
            "xyxyxyxy": None if self.rotated_boxes is None else self.corners,
            "keypoints": self.keypoints,
            "keypoint_scores": self.keypoint_scores,
        }
        return supervision.Detections(
            xyxy=self.boxes.copy(),
            mask=None if self.masks is None else np.asarray(self.masks),
            confidence=self.scores.copy(),
            class_id=self.class_ids.copy(),
            data={name: value.copy() for name, value in data.items() if value is not None},
        )

    def to_coco(self, image_id: int | str = 0, category_ids: Sequence[int] | None = None) -> list[dict[str, Any]]:
        """Records for a COCO results file, in which a `bbox` is x, y, width and height.

        `category_ids` has each class's id in the annotations, as `COCO_CATEGORY_IDS` has for COCO's own. Without
        it, the class id is used. A mask is a `segmentation`, `keypoints` has each point's x, y and score (or 1), and a
        `rotated_box` is as in `rotated_boxes`.
        """
        categories = self.class_ids
        if category_ids is not None:
            if len(self) and categories.max() >= len(category_ids):
                raise BadArgumentError(
                    f"category_ids has {len(category_ids)} ids, but a box has class {categories.max()}.", "category_ids"
                )
            categories = np.asarray(category_ids)[categories]
        name = np.asarray(image_id).item()  # `json` cannot write NumPy's integers
        records = [
            {"image_id": name, "category_id": category, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
            for category, (x1, y1, x2, y2), score in zip(
                categories.tolist(), self.boxes.tolist(), self.scores.tolist(), strict=True
            )
        ]
        extras: dict[str, Any] = {} if self.masks is None else {"segmentation": self.masks.to_coco()}
        if (points := self.keypoints) is not None:
            scores = np.ones(points.shape[:2]) if self.keypoint_scores is None else self.keypoint_scores
            extras["keypoints"] = np.dstack([points, scores]).reshape(len(self), 3 * points.shape[1]).tolist()
        if self.rotated_boxes is not None:
            extras["rotated_box"] = self.rotated_boxes.tolist()
        return [record | {key: values[at] for key, values in extras.items()} for at, record in enumerate(records)]

    def draw(self, image: Any, *, font: str | PathLike[str] | None = None) -> Any:
        """A copy of a Pillow image, or of an array of uint8, with the boxes, masks and key points on it.

        The copy is of the same kind, and a path gives a Pillow image. A path or a fresh `Image.open` is turned upright
        first. `font` is a TrueType or OpenType file, for labels outside the ASCII that Pillow's own font has.
        """
        from boxwright.core.drawing import draw_detections
        from boxwright.core.image_files import to_pillow

        picture = to_pillow(image)
        draw_detections(picture, self, font)
        return np.array(picture) if isinstance(image, np.ndarray) else picture
