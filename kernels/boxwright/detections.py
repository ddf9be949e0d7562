"""What `detect` and `nms` return for one image."""

from dataclasses import dataclass

from boxwright.fields import Extensible
from boxwright.wire.tensors import IntegerTensor, Tensor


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
