"""What goes into a back end, and what comes out of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from boxwright.core.images import ImageList
from boxwright.core.tensor_forms import HeadTensor
from boxwright.core.tensors import Array
from boxwright.postprocess.heads import Stored
from boxwright.postprocess.plan import Plan
from boxwright.postprocess.tiles import Crops
from boxwright.specs.options import Options
from boxwright.specs.spec import Spec


@dataclass(eq=False, slots=True)
class Job:
    """A call to `detect` or `nms` that has been checked and planned. `prepare` makes it, and `run` computes it."""

    plan: Plan
    arrays: list[Stored]
    """The stored values of each of the plan's heads, in its order."""
    heads: Sequence[HeadTensor]
    """The tensors as the caller gave them."""
    options: Options
    """The caller's own options. The plan has those in force."""
    spec: Spec | None = None
    """There is none for `nms`."""
    images: ImageList | None = None
    transforms: Array | None = None
    """Each image's `ImageTransform`, if the boxes go back to their images."""
    crops: Crops | None = None
    """Where the images lie, if they are crops of larger ones."""

    @property
    def batch(self) -> int:
        """The number of images."""
        return len(self.arrays[0])

    @property
    def num_rows(self) -> int:
        """The number of rows in one image, through all the levels."""
        return sum(self.plan.count_rows(self.arrays))


class KeptRows(NamedTuple):
    """One image's `K` detections, best first, in the plan's `real` type. A plain tuple of these will do."""

    boxes: Array
    scores: Array
    class_ids: Array
    truncated: bool
    class_scores: Array | None
    rows: Array
    """Each detection's row, counted through all the levels."""
