"""`prior_box`. It reads no tensor, so every back end uses this."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.errors import BadArgumentError, OverLimitError
from boxwright.core.images import Size
from boxwright.core.tensor_forms import Tensor
from boxwright.core.tensors import Array
from boxwright.core.validation import MAX_NUMBER, Between, Divisor, Positive
from boxwright.postprocess.backend import Backend
from boxwright.postprocess.calls import Call, Response

Step = Annotated[float, Between(0)]

_SAME_RATIO = 1e-6
_MAX_RATIOS = 256


class BoxesAndVariances(NamedTuple):
    boxes: Array
    variances: Array


@dataclass(frozen=True, eq=False)
class PriorBoxResponse(Response[BoxesAndVariances]):
    """`K` priors for each cell."""

    boxes: Tensor
    """`[H, W, K, 4]`: x1, y1, x2, y2, in fractions of the image."""
    variances: Tensor
    """`[H, W, K, 4]`."""

    def result(self) -> BoxesAndVariances:
        return BoxesAndVariances(self.boxes, self.variances)


@dataclass(eq=False, kw_only=True)
class PriorBox(Call[BoxesAndVariances]):
    """Lay out one SSD level's priors, as PaddlePaddle's operator does."""

    name = "prior_box"
    response = PriorBoxResponse

    feature_size: Size
    """The level's grid, in cells."""
    image_size: Size
    min_sizes: tuple[Positive, ...]
    """The sides of square priors, in pixels. Each also gives a prior of the same area for every other ratio."""
    max_sizes: tuple[Positive, ...] = ()
    """None, or one for each of `min_sizes`. Each gives a square whose side is the geometric mean of the two."""
    aspect_ratios: tuple[Divisor, ...] = (1.0,)
    """Width over height. 1 is always included."""
    variance: tuple[Positive, Positive, Positive, Positive] = (0.1, 0.1, 0.2, 0.2)
    flip: bool = False
    """Follow each ratio with its inverse."""
    clip: bool = False
    steps: tuple[Step, Step] = (0.0, 0.0)
    """Pixels from cell to cell: across, then down. If either is 0, both follow from the sizes."""
    offset: float = 0.5
    """Where a prior's centre lies in its cell."""
    min_max_aspect_ratios_order: bool = False
    """Put the square from `max_sizes` second, as Caffe does, and not last."""

    def __post_init__(self) -> None:
        if not self.min_sizes:
            raise BadArgumentError("min_sizes must have at least one size.", "min_sizes")
        if len(self.max_sizes) not in (0, len(self.min_sizes)):
            raise BadArgumentError(
                f"max_sizes has {len(self.max_sizes)} sizes, but min_sizes has {len(self.min_sizes)}.", "max_sizes"
            )
        self.ratios = self._ratios()
        values = 4 * self.num_priors
        if values > MAX_NUMBER:
            raise OverLimitError(
                f"boxes would have {values:,} values, over the limit of {MAX_NUMBER:,}. "
                "Check feature_size, which counts cells.",
                "feature_size",
            )

    def _ratios(self) -> list[float]:
        if len(self.aspect_ratios) > _MAX_RATIOS:
            raise BadArgumentError(f"aspect_ratios may have at most {_MAX_RATIOS} ratios.", "aspect_ratios")
        ratios = [1.0]
        for ratio in self.aspect_ratios:
            if all(abs(ratio - listed) >= _SAME_RATIO for listed in ratios):
                ratios += [ratio, 1 / ratio] if self.flip else [ratio]
        return ratios

    @property
    def batch(self) -> int:
        return 1

    @property
    def num_priors(self) -> int:
        in_a_cell = len(self.min_sizes) * len(self.ratios) + len(self.max_sizes)
        return self.feature_size.height * self.feature_size.width * in_a_cell

    def compute(self, backend: Backend, budget: Budget) -> PriorBoxResponse:
        return _compute_in_numpy(self, budget)


def _compute_in_numpy(call: PriorBox, budget: Budget) -> PriorBoxResponse:
    grid, image, sizes = call.feature_size, call.image_size, _sizes(call)
    boxes = np.empty((grid.height, grid.width, len(sizes), 4), np.float32)
    for axis, (cells, pixels) in enumerate(((grid.width, image.width), (grid.height, image.height))):
        step = call.steps[axis] if all(call.steps) else pixels / cells
        centers = ((np.arange(cells) + call.offset) * step).reshape((-1, 1, 1) if axis else (-1, 1))
        boxes[..., axis] = (centers - sizes[:, axis] / 2) / pixels
        boxes[..., axis + 2] = (centers + sizes[:, axis] / 2) / pixels
    if call.clip:
        boxes.clip(0, 1, out=boxes)
    return PriorBoxResponse(boxes, np.full(boxes.shape, call.variance, np.float32))


def _sizes(call: PriorBox) -> Array:
    """Return `[K, 2]`: the width and height of each of a cell's priors."""
    least, roots = np.array(call.min_sizes)[:, None, None], np.sqrt(call.ratios)[:, None]
    sizes = np.concatenate([least * roots, least / roots], axis=2)  # [min_sizes, ratios, 2]
    if call.max_sizes:
        squares = np.sqrt(np.multiply(call.min_sizes, call.max_sizes))[:, None]
        sizes = np.insert(sizes, 1 if call.min_max_aspect_ratios_order else len(roots), squares, axis=1)
    return sizes.reshape(-1, 2)
