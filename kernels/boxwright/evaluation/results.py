"""What `evaluate` returns for one image."""

from dataclasses import dataclass
from typing import Annotated

from boxwright.core.detections import Detections
from boxwright.core.tensor_forms import IntegerTensor
from boxwright.core.validation import Extensible, Index, ParseWith

Loss = Annotated[float, ParseWith(lambda value, _: float(value))]  # it may be larger than any argument


@dataclass(frozen=True, kw_only=True)
class LossParts(Extensible):
    """The parts that the family's loss has. They add up to it."""

    xy: Loss | None = None
    wh: Loss | None = None
    objectness: Loss | None = None
    localization: Loss | None = None
    box: Loss | None = None
    classification: Loss
    dfl: Loss | None = None


@dataclass(eq=False, kw_only=True)
class Evaluation(Detections):
    """One image's `K` detections, and how they compare with its true boxes."""

    matches: IntegerTensor
    """`[K]`: the index of each detection's true box, or of the crowd region that it lies in, or -1."""
    true_positives: Index
    false_positives: Index
    false_negatives: Index
    """The true boxes that no detection took."""
    loss: Loss | None = None
    """For `yolov3`, `ssd` and YOLOv8. Where there is none, a `no_loss` warning says why."""
    parts: LossParts | None = None
