"""The values of the inputs that some models take beside their images.

Each is chosen so that the boxes come out in the pixels of the network's input, where `detect` expects them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from boxwright.core.errors import BadArgumentError, describe_value
from boxwright.core.images import ImageTransform, Size
from boxwright.core.tensors import Array
from boxwright.runtimes.model import ModelFile, Shape

PIXEL_MASK = "pixel_mask"

_DTYPES = ("bool", "uint8", "int32", "int64", "float16", "float32", "float64")


def _make_pixel_mask(size: Size, image: ImageTransform, shape: Shape) -> Array:
    """Return `[H, W]`: 1 on the image, and 0 on its padding. Some exports fix a coarser size for the mask."""
    height, width = shape[1:] if len(shape) == 3 else (None, None)
    rows = _mark_span(image.pad_top, image.height * image.scale_y, size.height, height or size.height)
    columns = _mark_span(image.pad_left, image.width * image.scale_x, size.width, width or size.width)
    return np.outer(rows, columns)


def _mark_span(start: float, length: float, side: int, cells: int) -> Array:
    """Divide a side of the input into cells, and return whether each one's center is in a span of pixels."""
    centers = (np.arange(cells) + 0.5) * side / cells
    return (centers >= start) & (centers < start + length)


_MAKERS: dict[str, Callable[[Size, ImageTransform, Shape], Array]] = {
    PIXEL_MASK: _make_pixel_mask,
    "orig_target_sizes": lambda size, image, shape: np.array([size.width, size.height]),
    "im_shape": lambda size, image, shape: np.array([size.height, size.width]),
    "scale_factor": lambda size, image, shape: np.ones(2),
}


def list_unknown_inputs(model: ModelFile) -> list[str]:
    """Return the names of the inputs that Boxwright has no value for. A model that has some cannot be run."""
    inputs = model.other_inputs
    return [name for name in inputs if name not in _MAKERS or inputs[name].dtype not in _DTYPES]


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


def stretch_over_input(entry: Mapping[str, Any], size: Size) -> dict[str, Any]:
    """Return an entry for `images` that takes the whole input of `size` back to the image, however it was padded.

    A model that is given a mask does not see the padding, so its boxes are fractions of the image alone.
    """
    scale_x = size.width / entry["width"]
    scale_y = size.height / entry["height"]
    return {**entry, "scale_x": scale_x, "scale_y": scale_y, "pad_left": 0, "pad_top": 0}
