"""The SSD presets' priors for an input size: `[P, 4]` centres and sizes, in fractions of it."""

import math
from collections.abc import Sequence

import numpy as np

from boxwright.core.images import Size
from boxwright.core.tensors import Array
from boxwright.specs.priors import Grid

MAX_SIDE = 4096
"""The number of priors grows with the input's area, and they are made before any tensor is looked at."""

_Pair = tuple[float, float]


def ssd300(size: Size) -> Array:
    """The network takes one size only. Its steps overshoot the image a little, and nothing is clipped."""
    return _ssd300(np.divide((30, 60, 111, 162, 213, 264, 315), 300).tolist(), longest=math.inf)


def mobilenet_v1(size: Size) -> Array:
    """Scales are fractions of the input's shorter side. The finest level has three shapes, and the others six."""
    scales, levels = [*np.linspace(0.2, 0.95, 6), 1], []
    unit = min(size.height, size.width) / np.array([size.width, size.height])
    for at in range(6):
        if at == 0:
            shapes = [_shape(0.1), _shape(scales[0], 2), _shape(scales[0], 1 / 2)]
        else:
            shapes = [_shape(scales[at], ratio) for ratio in (1, 2, 1 / 2, 3, 0.3333)]
            shapes.append(_shape(math.sqrt(scales[at] * scales[at + 1])))
        levels.append(_level(*Grid(size, 16 << at).shape, shapes * unit))
    return np.concatenate(levels)


def torchvision_ssd300(size: Size) -> Array:
    """They are Caffe's, but for their scales, and none is larger than the input."""
    return _ssd300((0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05), longest=1)


def ssdlite320(size: Size) -> Array:
    """The network takes one size only. No prior is larger than the input."""
    scales = [*np.linspace(0.2, 0.95, 6), 1]
    return np.concatenate(
        [
            _level(cells, cells, np.minimum(_six_shapes(*scales[at : at + 2]), 1))
            for at, cells in enumerate((20, 10, 5, 3, 2, 1))
        ]
    )


def ultraface(size: Size) -> Array:
    """UltraFace's priors are squares of fixed sizes in pixels, and none is larger than the input."""
    levels = [
        _level(*Grid(size, stride).shape, [(side / size.width, side / size.height) for side in sides])
        for stride, sides in ((8, (10, 16, 24)), (16, (32, 48)), (32, (64, 96)), (64, (128, 192, 256)))
    ]
    return np.concatenate(levels).clip(max=1)


def _ssd300(scales: Sequence[float], longest: float) -> Array:
    levels = []
    for at, (cells, step) in enumerate(((38, 8), (19, 16), (10, 32), (5, 64), (3, 100), (1, 300))):
        shapes = _six_shapes(scales[at], scales[at + 1])[: 6 if 1 <= at <= 3 else 4]
        levels.append(_level(cells, cells, np.minimum(shapes, longest), (step / 300, step / 300)))
    return np.concatenate(levels)


def _six_shapes(scale: float, next_scale: float) -> list[_Pair]:
    squares = _shape(scale), _shape(math.sqrt(scale * next_scale))
    return [*squares, *(_shape(scale, ratio) for ratio in (2, 1 / 2, 3, 1 / 3))]


def _shape(side: float, ratio: float = 1) -> _Pair:
    return side * math.sqrt(ratio), side / math.sqrt(ratio)


def _level(height: int, width: int, shapes: Sequence[_Pair] | Array, steps: _Pair | None = None) -> Array:
    """Rows run down the grid, then across, then by shape. Without `steps`, the cells divide the input equally."""
    across, down = steps or (1 / width, 1 / height)
    priors = np.empty((height, width, len(shapes), 4), np.float32)
    priors[..., 0] = (np.arange(width)[:, None] + 0.5) * across
    priors[..., 1] = (np.arange(height)[:, None, None] + 0.5) * down
    priors[..., 2:] = shapes
    return priors.reshape(-1, 4)
