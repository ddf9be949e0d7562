"""`prior_box`. It reads no tensor, so every back end uses this."""

import numpy as np

from boxwright.arrays import Array
from boxwright.calls.prior_box import PriorBox, PriorBoxResponse


def prior_box(call: PriorBox) -> PriorBoxResponse:
    grid, image, sizes = call.feature_size, call.image_size, _sizes(call)
    boxes = np.empty((grid.height, grid.width, len(sizes), 4), np.float32)
    for axis, (cells, pixels) in enumerate(((grid.width, image.width), (grid.height, image.height))):
        step = call.steps[axis] if all(call.steps) else pixels / cells
        centres = ((np.arange(cells) + call.offset) * step).reshape((-1, 1, 1) if axis else (-1, 1))
        boxes[..., axis] = (centres - sizes[:, axis] / 2) / pixels
        boxes[..., axis + 2] = (centres + sizes[:, axis] / 2) / pixels
    if call.clip:
        boxes.clip(0, 1, out=boxes)
    return PriorBoxResponse(boxes, np.full(boxes.shape, call.variance, np.float32))


def _sizes(call: PriorBox) -> Array:
    """`[K, 2]`: the width and height of each of a cell's priors."""
    least, roots = np.array(call.min_sizes)[:, None, None], np.sqrt(call.ratios)[:, None]
    sizes = np.concatenate([least * roots, least / roots], axis=2)  # [min_sizes, ratios, 2]
    if call.max_sizes:
        squares = np.sqrt(np.multiply(call.min_sizes, call.max_sizes))[:, None]
        sizes = np.insert(sizes, 1 if call.min_max_aspect_ratios_order else len(roots), squares, axis=1)
    return sizes.reshape(-1, 2)
