"""How an image's pixels become a network's input, and the conventions that several models share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from boxwright.core.validation import Positive

Color = float | tuple[float, ...]
Pixels = Mapping[str, Any]
"""Some of the fields of `Preprocessing`."""

DEFAULT_PIXELS: Pixels = {
    "mean": 0,
    "pad_value": 0,
    "interpolation": "linear",
    "layout": "channels_first",
    "dtype": "float32",
}
"""What holds unless a model says otherwise. `color_order` and `std` have no default, since a guess would go unseen."""

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)

YOLO_PIXELS: Pixels = {"color_order": "rgb", "std": 255, "pad_value": 114}
DARKNET_PIXELS: Pixels = {"color_order": "rgb", "std": 255, "pad_value": 128}
YOLOX_PIXELS: Pixels = {"color_order": "bgr", "std": 1, "pad_value": 114}
IMAGENET_PIXELS: Pixels = {"color_order": "rgb", "mean": IMAGENET_MEAN, "std": IMAGENET_STD, "pad_value": IMAGENET_MEAN}
PADDLE_PIXELS: Pixels = {**IMAGENET_PIXELS, "interpolation": "cubic"}
NANODET_PIXELS: Pixels = {"color_order": "bgr", "mean": IMAGENET_MEAN[::-1], "std": IMAGENET_STD[::-1]}
CAFFE_PIXELS: Pixels = {"color_order": "bgr", "mean": (104, 117, 123), "std": 1}
MOBILENET_PIXELS: Pixels = {"color_order": "rgb", "mean": 127.5, "std": 127.5}


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """An input value is `(pixel - mean) / std`, for pixels from 0 to 255. What is left out is the preset's.

    `mean`, `std` and `pad_value` are each one number, or one for each channel in `color_order`.
    """

    color_order: Literal["rgb", "bgr", "grey"] | None = None
    mean: Color | None = None
    std: Positive | tuple[Positive, ...] | None = None
    pad_value: Color | None = None
    """The color of a letterbox's padding."""
    interpolation: Literal["linear", "cubic", "area", "nearest", "pillow_linear", "pillow_cubic"] | None = None
    """A filter of OpenCV's `resize`, or one of Pillow's, which smooth an image as they shrink it."""
    layout: Literal["channels_first", "channels_last"] | None = None
    """The input's channel order."""
    dtype: Literal["float32", "float16", "uint8"] | None = None
    """With `uint8`, pixels go in as they are."""
