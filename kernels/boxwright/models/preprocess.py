"""Turn images into a model's input: resize, pad and normalize them as its spec says."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from boxwright.core.errors import BadArgumentError, import_extra
from boxwright.core.images import Canvas, Image
from boxwright.core.tensors import Array
from boxwright.core.validation import as_mapping
from boxwright.specs.spec import Spec

_ROUNDING_SLACK = 1e-6  # A side that should be whole may be computed as just under that.


def resolve_preprocessing(spec: Spec) -> dict[str, Any]:
    """Return every field of `Preprocessing`: the spec's own, or else its preset's or its family's."""
    rules = spec.default_preprocessing()
    if spec.preprocessing:
        rules |= as_mapping(spec.preprocessing)
    if rules["dtype"] == "uint8":
        rules |= {"mean": 0, "std": 1}
    missing = " and ".join(name for name in ("color_order", "std") if name not in rules)
    if missing:
        raise BadArgumentError(
            f"Nothing says what pixels this model takes. Give the spec a preprocessing with {missing}: "
            '{"color_order": "rgb", "std": 255} is RGB from 0 to 1.',
            "preprocessing",
        )
    channels = _count_channels(rules)
    for name in ("mean", "std", "pad_value"):
        if np.size(rules[name]) not in (1, channels):
            raise BadArgumentError(f"preprocessing.{name} must be one number, or {channels}.", f"preprocessing.{name}")
    return rules


def preprocess_images(spec: Spec, images: Sequence[Array]) -> tuple[Array, list[dict[str, Any]]]:
    """Return a model's batch for `[H, W, 3]` RGB images of uint8, and the `images` that take its boxes back to them.

    Each image is resized by the same transform that `detect` undoes.
    """
    rules = resolve_preprocessing(spec)
    canvas = Canvas(spec.input_size.width, spec.input_size.height, spec.resize)
    batch = np.empty((len(images), _count_channels(rules), canvas.height, canvas.width), np.float32)
    batch[:] = _by_channel(rules["pad_value"])
    entries = [_paste_image(planes, image, canvas, rules) for planes, image in zip(batch, images, strict=True)]
    batch -= _by_channel(rules["mean"])
    batch /= _by_channel(rules["std"])
    if rules["layout"] == "channels_last":
        batch = batch.transpose(0, 2, 3, 1)
    return np.ascontiguousarray(batch, rules["dtype"]), entries


def _count_channels(rules: Mapping[str, Any]) -> int:
    return 1 if rules["color_order"] == "grey" else 3


def _by_channel(values: Any) -> Array:
    """Shape one number, or one for each channel, to broadcast over `[C, H, W]`."""
    return np.reshape(values, (-1, 1, 1)).astype(np.float32)


def _paste_image(planes: Array, image: Array, canvas: Canvas, rules: Mapping[str, Any]) -> dict[str, Any]:
    """Resize an image into its place in `[C, H, W]` planes, and return its entry for `images`."""
    cv2 = import_extra("cv2", "onnx")
    entry: dict[str, Any] = {"height": image.shape[0], "width": image.shape[1]}
    transform = Image(**entry).transform(canvas)
    width = max(1, int(transform.width * transform.scale_x + _ROUNDING_SLACK))
    height = max(1, int(transform.height * transform.scale_y + _ROUNDING_SLACK))
    if canvas.resize == "letterbox_top_left":  # Its rule leaves out that an image has whole pixels.
        entry |= {"scale_x": width / transform.width, "scale_y": height / transform.height}

    interpolation = getattr(cv2, f"INTER_{rules['interpolation'].upper()}")
    resized = cv2.resize(image, (width, height), interpolation=interpolation)
    channels = [cv2.cvtColor(resized, cv2.COLOR_RGB2GRAY)] if rules["color_order"] == "grey" else cv2.split(resized)
    if rules["color_order"] == "bgr":
        channels = channels[::-1]
    left = int(transform.pad_left)
    top = int(transform.pad_top)
    for plane, values in zip(planes, channels, strict=True):
        plane[top : top + height, left : left + width] = values
    return entry
