"""The values of the inputs that some models take beside their images.

Each is chosen so that the boxes come out in the pixels of the network's input, where `detect` expects them.
"""

from collections.abc import Callable, Sequence

import numpy as np

from boxwright.core.errors import BadArgumentError, describe_value
from boxwright.core.images import ImageTransform, Size
from boxwright.core.tensors import Array
from boxwright.runtimes.model import ModelFile, Shape


def _make_pixel_mask(size: Size, image: ImageTransform, shape: Shape) -> Array:
    """Return `[H, W]`: 1 on the image, and 0 on its padding. Some exports fix a coarser size for the mask."""
    rows = _mark_span(image.pad_top, image.height * image.scale_y, size.height, shape[-2] or size.height)
    columns = _mark_span(image.pad_left, image.width * image.scale_x, size.width, shape[-1] or size.width)
    return np.outer(rows, columns)


def _mark_span(start: float, length: float, side: int, cells: int) -> Array:
    """Divide a side of the input into cells, and return whether each one's center is in a span of pixels."""
    centers = (np.arange(cells) + 0.5) * side / cells
    return (centers >= start) & (centers < start + length)


_MAKERS: dict[str, Callable[[Size, ImageTransform, Shape], Array]] = {
    "pixel_mask": _make_pixel_mask,
    "orig_target_sizes": lambda size, image, shape: np.array([size.width, size.height]),
    "im_shape": lambda size, image, shape: np.array([size.height, size.width]),
    "scale_factor": lambda size, image, shape: np.ones(2),
}


def list_unknown_inputs(model: ModelFile) -> list[str]:
    """Return the names of the inputs that Boxwright has no value for. A model that has some cannot be run."""
    return [name for name in model.other_inputs if name not in _MAKERS]


def make_second_inputs(model: ModelFile, size: Size, images: Sequence[ImageTransform]) -> dict[str, Array]:
    """Return a value for each of a model's other inputs, for a batch of `size` in which the images lie as given."""
    unknown = ", ".join(map(describe_value, list_unknown_inputs(model)))
    if unknown:
        raise BadArgumentError(f"it also takes {unknown}, so run it yourself, and call detect.")
    values = {}
    for name, declared in model.other_inputs.items():
        rows = [_MAKERS[name](size, image, declared.shape) for image in images]
        values[name] = np.stack(rows).astype(declared.dtype)
    return values
