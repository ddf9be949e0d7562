"""How a photo's pixels become a network's input."""

from dataclasses import dataclass
from typing import Any, Literal

from boxwright.core.validation import Positive

Color = float | tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """An input value is `(pixel - mean) / std`, for pixels from 0 to 255. What is left out is the preset's."""

    color_order: Literal["rgb", "bgr", "grey"] | None = None
    mean: Color | None = None
    std: Positive | tuple[Positive, ...] | None = None
    pad_value: Color | None = None
    """A letterbox's pixels. These three are each one number, or one for each channel in `color_order`."""
    interpolation: Literal["linear", "cubic", "area", "nearest"] | None = None
    """The filter of OpenCV's `resize`."""
    layout: Literal["channels_first", "channels_last"] | None = None
    dtype: Literal["float32", "float16", "uint8"] | None = None
    """With `uint8`, pixels go in as they are."""


USUAL: dict[str, Any] = {
    "mean": 0,
    "pad_value": 0,
    "interpolation": "linear",
    "layout": "channels_first",
    "dtype": "float32",
}
"""`color_order` and `std` have no usual value: a model must be known, or say."""

_YOLO = {"color_order": "rgb", "std": 255, "pad_value": 114}
_DARKNET = _YOLO | {"pad_value": 128}
_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_IMAGENET = {"color_order": "rgb", "mean": _MEAN, "std": _STD, "pad_value": _MEAN}
_CAFFE = {"color_order": "bgr", "mean": (104, 117, 123), "std": 1}
_SIGNED = {"color_order": "rgb", "mean": 127.5, "std": 127.5}

OF_MODEL: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("yolov5", "yolov7", "yolov8", "yolo11", "yolo26", "rtdetr"), _YOLO),
    **dict.fromkeys(("yolov5_decoded", "yolov8_decoded", "end_to_end"), _YOLO),
    **dict.fromkeys(("yolov3", "yolov4"), _DARKNET),
    **dict.fromkeys(("ppyolo", "picodet"), _IMAGENET | {"interpolation": "cubic"}),
    **dict.fromkeys(("detr", "retinanet", "fcos"), _IMAGENET),
    **dict.fromkeys(("ssd300", "retinaface"), _CAFFE),
    **dict.fromkeys(("ssd-mobilenet-v1", "ssdlite320"), _SIGNED),
    "yolox": {"color_order": "bgr", "std": 1, "pad_value": 114},
    "nanodet": {"color_order": "bgr", "mean": _MEAN[::-1], "std": _STD[::-1]},
    "ssd300-torchvision": {"color_order": "rgb", "mean": (123, 117, 104), "std": 1},
    "ultraface": {"color_order": "rgb", "mean": 127, "std": 128},
    "scrfd": {"color_order": "rgb", "mean": 127.5, "std": 128},
    "yunet": {"color_order": "bgr", "std": 1},
}
"""By a preset's name, or by its part before a hyphen, or else by a family's name."""
