"""Turn photos into a network's input, by the very fit that takes its boxes back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boxwright.core.errors import BadArgumentError, import_extra
from boxwright.core.images import Canvas, Image
from boxwright.core.tensors import Array
from boxwright.core.validation import as_mapping
from boxwright.specs.spec import Spec


def resolve_preprocessing(spec: Spec) -> dict[str, Any]:
    """Return every field of `Preprocessing`: the spec's own, or else its preset's or its family's."""
    rules = spec.default_preprocessing()
    rules |= as_mapping(spec.preprocessing) if spec.preprocessing else {}
    if rules["dtype"] == "uint8":
        rules |= {"mean": 0, "std": 1}
    if missing := [name for name in ("color_order", "std") if name not in rules]:
        example = '{"color_order": "rgb", "std": 255} is RGB from 0 to 1'
        message = (
            f"Nothing says what pixels this model takes. Give the spec a preprocessing with {' and '.join(missing)}"
        )
        raise BadArgumentError(f"{message}: {example}.", "preprocessing")
    channels = 1 if rules["color_order"] == "grey" else 3
    for name in ("mean", "std", "pad_value"):
        if np.size(rules[name]) not in (1, channels):
            raise BadArgumentError(f"preprocessing.{name} must be one number, or {channels}.", f"preprocessing.{name}")
    return rules


def preprocess_images(spec: Spec, pictures: Sequence[Array]) -> tuple[Array, list[dict[str, Any]]]:
    """Return the batch for `[H, W, 3]` RGB pictures of uint8, and the `images` that undo their fits."""
    cv2, rules = import_extra("cv2", "onnx"), resolve_preprocessing(spec)
    canvas, order = Canvas(spec.input_size.width, spec.input_size.height, spec.resize), rules["color_order"]
    pixels = np.empty((len(pictures), 1 if order == "grey" else 3, canvas.height, canvas.width), np.float32)
    mean, std, pad_value = (
        np.reshape(rules[name], (-1, 1, 1)).astype(np.float32) for name in ("mean", "std", "pad_value")
    )
    pixels[:], images = pad_value, []
    for planes, picture in zip(pixels, pictures, strict=True):
        image: dict[str, Any] = {"height": picture.shape[0], "width": picture.shape[1]}
        fit = Image(**image).transform(canvas)
        width, height = (max(1, int(side * scale + 1e-6)) for side, scale in zip(fit[4:], fit[:2], strict=True))
        if canvas.resize == "letterbox_top_left":  # whose rule leaves out that a picture has whole pixels
            image |= {"scale_x": width / fit.width, "scale_y": height / fit.height}
        resized = cv2.resize(
            picture, (width, height), interpolation=getattr(cv2, f"INTER_{rules['interpolation'].upper()}")
        )
        own = [cv2.cvtColor(resized, cv2.COLOR_RGB2GRAY)] if order == "grey" else cv2.split(resized)
        left, top = int(fit.pad_left), int(fit.pad_top)
        for plane, values in zip(planes[::-1] if order == "bgr" else planes, own, strict=True):
            plane[top : top + height, left : left + width] = values
        images.append(image)
    pixels -= mean
    pixels /= std
    batch = pixels.transpose(0, 2, 3, 1) if rules["layout"] == "channels_last" else pixels
    return np.ascontiguousarray(batch, rules["dtype"]), images
