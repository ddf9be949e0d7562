"""The published models' specs. docs/models.md says where each one's numbers come from."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from boxwright.base.fields import Count, read, reader_for
from boxwright.errors import BadArgumentError, describe_value, suggest_name
from boxwright.results.images import Size
from boxwright.specs import priors
from boxwright.specs.labels import COCO, COCO_BY_ID, VOC

# From the finest level to the coarsest.
_V3_ANCHORS = [[10, 13], [16, 30], [33, 23]], [[30, 61], [62, 45], [59, 119]], [[116, 90], [156, 198], [373, 326]]
_V4_ANCHORS = [[12, 16], [19, 36], [40, 28]], [[36, 75], [76, 55], [72, 146]], [[142, 110], [192, 243], [459, 401]]
_TINY_ANCHORS = [10, 14], [23, 27], [37, 58], [81, 82], [135, 169], [344, 319]


def _model(family: str, height: int, width: int, labels: tuple[str, ...], **own: Any) -> dict[str, Any]:
    size = {"height": height, "width": width}
    return {"family": family, "input_size": size, "num_classes": len(labels), "labels": labels, **own}


def _yolo(family: str, side: int, **own: Any) -> dict[str, Any]:
    return _model(family, side, side, COCO, **own)


_PRESETS = {
    "yolov3": _yolo("yolov3", 416, strides=[32, 16, 8], anchors=_V3_ANCHORS[::-1]),
    "yolov3-tiny": _yolo("yolov3", 416, strides=[32, 16], anchors=[_TINY_ANCHORS[3:], _TINY_ANCHORS[:3]]),
    "yolov4": _yolo("yolov3", 608, strides=[8, 16, 32], anchors=_V4_ANCHORS, scale_x_y=[1.2, 1.1, 1.05]),
    "yolov4-tiny": _yolo(
        "yolov3", 416, strides=[32, 16], anchors=[_TINY_ANCHORS[3:], _TINY_ANCHORS[1:4]], scale_x_y=1.05
    ),
    "ppyolo": _yolo(
        "yolov3", 608, strides=[32, 16, 8], anchors=_V3_ANCHORS[::-1],
        scale_x_y=1.05, iou_aware=True, iou_aware_factor=0.4,
    ),
    "yolov5": _yolo("yolov5", 640, strides=[8, 16, 32], anchors=_V3_ANCHORS),
    "yolov7": _yolo("yolov5", 640, strides=[8, 16, 32], anchors=_V4_ANCHORS),
    "yolox": _yolo("yolox", 640, resize="letterbox_top_left"),
    "yolov8": _yolo("yolov8", 640),
    "yolo11": _yolo("yolov8", 640),
    "ssd300": _model("ssd", 300, 300, VOC, priors=priors.ssd300, prior_format="cxcywh"),
    "ssd-mobilenet-v1": _model(
        "ssd", 300, 300, COCO_BY_ID,
        priors=priors.mobilenet_v1, prior_format="cxcywh", box_order="yxhw", score_activation="sigmoid",
    ),
    "ultraface": _model("ssd", 240, 320, ("background", "face"), priors=priors.ultraface, prior_format="cxcywh"),
}  # fmt: skip

PRESETS = tuple(_PRESETS)
"""The presets' names."""


def preset_fields(overrides: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """What the preset that `overrides` names adds to it. `prefix` is where that lies in the request."""
    name, field = overrides["preset"], f"{prefix}preset"
    if not isinstance(name, str) or name not in _PRESETS:
        hint = (isinstance(name, str) and suggest_name(name, PRESETS)) or f" The presets are {', '.join(PRESETS)}."
        raise BadArgumentError(f"{field} is {describe_value(name)}, which is not a preset.{hint}", field)
    added = {key: value for key, value in _PRESETS[name].items() if key not in overrides}
    if not _same_count(overrides.get("num_classes"), _PRESETS[name]["num_classes"]):
        added.pop("labels", None)  # they name another set of classes
    if "anchors" in added and "strides" in overrides:
        added |= _reordered(name, added, reader_for(tuple[Count, ...])(overrides["strides"], f"{prefix}strides"))
    if "priors" in added:
        field = f"{prefix}input_size"
        size = read(Size, overrides.get("input_size", added.get("input_size")), field)
        if max(size.height, size.width) > priors.LONGEST_SIDE:
            raise BadArgumentError(f"{field} may be at most {priors.LONGEST_SIDE} a side for a preset's priors.", field)
        added["priors"] = added["priors"](size)
    return added


def _reordered(name: str, added: Mapping[str, Any], strides: tuple[int, ...]) -> dict[str, Any]:
    """What belongs to a level stays with its stride, if `strides` lists the preset's own in another order."""
    own = _PRESETS[name]["strides"]
    if not set(strides) <= set(own):
        return {}
    by_level = {key: added[key] for key in ("anchors", "scale_x_y") if isinstance(added.get(key), list | tuple)}
    return {key: [values[own.index(stride)] for stride in strides] for key, values in by_level.items()}


def _same_count(given: object, usual: int) -> bool:
    return given is None or (isinstance(given, Real) and given == usual)
