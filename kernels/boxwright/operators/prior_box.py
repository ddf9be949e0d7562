"""`prior_box`: lay out one SSD level's priors. It reads no tensor, so every back end uses the NumPy version."""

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

_RATIO_TOLERANCE = 1e-6  # Closer ratios count as one.
_MAX_RATIOS = 256


class BoxesAndVariances(NamedTuple):
    """What `prior_box` returns in Python: `boxes` as x1, y1, x2, y2, and `variances`. Each is `[H, W, K, 4]`."""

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
    """The network's input, in pixels."""
    min_sizes: tuple[Positive, ...]
    """The sides of square priors, in pixels. Each also gives a prior of the same area for every other ratio."""
    max_sizes: tuple[Positive, ...] = ()
    """One size for each of `min_sizes`, or none. Each gives a square whose side is the geometric mean of the two."""
    aspect_ratios: tuple[Divisor, ...] = (1.0,)
    """Width over height. 1 is always included."""
    variance: tuple[Positive, Positive, Positive, Positive] = (0.1, 0.1, 0.2, 0.2)
    flip: bool = False
    """Follow each ratio with its inverse."""
    clip: bool = False
    """Clip the priors to the image."""
    steps: tuple[Step, Step] = (0.0, 0.0)
    """Pixels from cell to cell: across, then down. If either is 0, both follow from the sizes."""
    offset: float = 0.5
    """Where a prior's center lies in its cell."""
    min_max_aspect_ratios_order: bool = False
    """Put the square from `max_sizes` second, as Caffe does, and not last."""

    def __post_init__(self) -> None:
        if not self.min_sizes:
            raise BadArgumentError("min_sizes must have at least one size.", "min_sizes")
        if len(self.max_sizes) not in (0, len(self.min_sizes)):
            raise BadArgumentError(
                f"max_sizes has {len(self.max_sizes)} sizes, but min_sizes has {len(self.min_sizes)}.", "max_sizes"
            )
        if len(self.aspect_ratios) > _MAX_RATIOS:
            raise BadArgumentError(f"aspect_ratios may have at most {_MAX_RATIOS} ratios.", "aspect_ratios")
        self.ratios = _list_distinct_ratios(self.aspect_ratios, self.flip)
        num_values = 4 * self.num_priors
        if num_values > MAX_NUMBER:
            raise OverLimitError(
                f"boxes would have {num_values:,} values, over the limit of {MAX_NUMBER:,}. "
                "Check feature_size, which counts cells.",
                "feature_size",
            )

    @property
    def batch(self) -> int:
        return 1

    @property
    def num_priors(self) -> int:
        """The number of priors in all the cells, which is `H*W*K`."""
        priors_per_cell = len(self.min_sizes) * len(self.ratios) + len(self.max_sizes)
        return self.feature_size.height * self.feature_size.width * priors_per_cell

    def compute(self, backend: Backend, budget: Budget) -> PriorBoxResponse:
        return _compute_in_numpy(self)


def _list_distinct_ratios(aspect_ratios: tuple[float, ...], flip: bool) -> list[float]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        is_new = all(abs(ratio - listed) >= _RATIO_TOLERANCE for listed in ratios)
        if is_new:
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios


def _compute_in_numpy(call: PriorBox) -> PriorBoxResponse:
    grid = call.feature_size
    image = call.image_size
    step_x, step_y = call.steps if all(call.steps) else (image.width / grid.width, image.height / grid.height)
    centers_x = ((np.arange(grid.width) + call.offset) * step_x)[:, None]
    centers_y = ((np.arange(grid.height) + call.offset) * step_y)[:, None, None]
    half_widths, half_heights = _list_sizes(call).T / 2
    boxes = np.empty((grid.height, grid.width, len(half_widths), 4), np.float32)
    boxes[..., 0] = (centers_x - half_widths) / image.width
    boxes[..., 1] = (centers_y - half_heights) / image.height
    boxes[..., 2] = (centers_x + half_widths) / image.width
    boxes[..., 3] = (centers_y + half_heights) / image.height
    if call.clip:
        boxes.clip(0, 1, out=boxes)
    return PriorBoxResponse(boxes, np.full(boxes.shape, call.variance, np.float32))


def _list_sizes(call: PriorBox) -> Array:
    """Return `[K, 2]`: the width and height of each of a cell's priors."""
    sides = np.array(call.min_sizes)[:, None, None]
    roots = np.sqrt(call.ratios)[:, None]
    sizes = np.concatenate([sides * roots, sides / roots], axis=2)  # [min_sizes, ratios, 2]
    if call.max_sizes:
        squares = np.sqrt(np.multiply(call.min_sizes, call.max_sizes))[:, None]
        position = 1 if call.min_max_aspect_ratios_order else len(roots)
        sizes = np.insert(sizes, position, squares, axis=1)
    return sizes.reshape(-1, 2)
