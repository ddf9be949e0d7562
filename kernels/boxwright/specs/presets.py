"""The published models' specs. docs/models.md says where each one's numbers come from."""

import math
from collections.abc import Mapping, Sized
from numbers import Real
from typing import Any

from boxwright.core.errors import BadArgumentError, describe_value, suggest_name
from boxwright.core.images import Size
from boxwright.core.validation import Count, parse, parser_for
from boxwright.specs import ssd_priors as priors

COCO = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow",
    "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee",
    "skis", "snowboard", "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard",
    "tennis racket", "bottle", "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple",
    "sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch",
    "potted plant", "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard", "cell phone",
    "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase", "scissors", "teddy bear",
    "hair drier", "toothbrush",
)  # fmt: skip

COCO_CATEGORY_IDS = tuple(sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}))
"""The category id that COCO's annotation files give each of its 80 classes."""

_NAME_OF_ID = {0: "background", **dict(zip(COCO_CATEGORY_IDS, COCO, strict=True))}
COCO_BY_ID = tuple(_NAME_OF_ID.get(category, "unused") for category in range(91))

VOC = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip

DOTA = (
    "plane", "ship", "storage tank", "baseball diamond", "tennis court", "basketball court", "ground track field",
    "harbor", "bridge", "large vehicle", "small vehicle", "helicopter", "roundabout", "soccer ball field",
    "swimming pool",
)  # fmt: skip


# From the finest level to the coarsest.
_V3_ANCHORS = [[10, 13], [16, 30], [33, 23]], [[30, 61], [62, 45], [59, 119]], [[116, 90], [156, 198], [373, 326]]
_V4_ANCHORS = [[12, 16], [19, 36], [40, 28]], [[36, 75], [76, 55], [72, 146]], [[142, 110], [192, 243], [459, 401]]
_TINY_ANCHORS = [10, 14], [23, 27], [37, 58], [81, 82], [135, 169], [344, 319]
_RETINAFACE_ANCHORS = [[[side, side], [2 * side, 2 * side]] for side in (16, 64, 256)]
_RETINANET_ANCHORS = [
    [
        [2 * round(size / math.sqrt(ratio) / 2), 2 * round(size * math.sqrt(ratio) / 2)]
        for ratio in (0.5, 1, 2)
        for size in (int(32 * 2**level * 2 ** (third / 3)) for third in range(3))
    ]
    for level in range(5)
]


def _model(family: str, height: int, width: int, labels: tuple[str, ...], **own: Any) -> dict[str, Any]:
    size = {"height": height, "width": width}
    return {"family": family, "input_size": size, "num_classes": len(labels), "labels": labels, **own}


def _yolo(family: str, side: int, **own: Any) -> dict[str, Any]:
    return _model(family, side, side, COCO, **own)


def _distributions(side: int, strides: list[int], **own: Any) -> dict[str, Any]:
    usual = {"columns": [["class_scores"], ["box"]], "box_coding": "distances", "reg_max": 8}
    return _model("grid", side, side, COCO, strides=strides, **usual | own)


def _faces(columns: list[list[str]], **own: Any) -> dict[str, Any]:
    return _model("grid", 640, 640, ("face",), columns=[*columns, ["keypoints"]], keypoint_shape=[5, 2], **own)


def _torchvision(**own: Any) -> dict[str, Any]:
    cells = {"strides": [8, 16, 32, 64, 128], "levels_joined": True, "cell_offset": 0, "cell_spacing": "floor"}
    return _model("grid", 800, 800, COCO_BY_ID, resize="letterbox_top_left", score_activation="sigmoid", **cells, **own)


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
    "yolo26": _yolo("yolo26", 640),
    "nanodet": _distributions(320, [8, 16, 32]),
    "picodet": _distributions(320, [8, 16, 32, 64]),
    "nanodet-plus": _distributions(
        416, [8, 16, 32, 64], columns=[["class_scores", "box"]], levels_joined=True, cell_offset=0
    ),
    "detr": _model(
        "table", 800, 800, ("unused", *COCO_BY_ID[1:], "background"),
        columns=[["class_scores"], ["box"]], box_format="cxcywh", normalized=True, resize="stretch",
        score_activation="softmax", background_class=-1, options={"nms": "none"},
    ),
    "rtdetr": _yolo("rtdetr", 640, options={"nms": "none", "multi_label": True}),
    "ssd300": _model("ssd", 300, 300, VOC, priors=priors.ssd300, prior_format="cxcywh"),
    "ssd-mobilenet-v1": _model(
        "ssd", 300, 300, COCO_BY_ID,
        priors=priors.mobilenet_v1, prior_format="cxcywh", box_order="yxhw", score_activation="sigmoid",
    ),
    "ultraface": _model("ssd", 240, 320, ("background", "face"), priors=priors.ultraface, prior_format="cxcywh"),
    "ssdlite320": _model("ssd", 320, 320, COCO_BY_ID, priors=priors.ssdlite320, prior_format="cxcywh"),
    "ssd300-torchvision": _model("ssd", 300, 300, COCO_BY_ID, priors=priors.torchvision_ssd300, prior_format="cxcywh"),
    "retinanet": _torchvision(
        columns=[["box"], ["class_scores"]], anchors=_RETINANET_ANCHORS, box_coding="offset_exp", box_unit="anchor"
    ),
    "fcos": _torchvision(
        columns=[["box"], ["class_scores"], ["objectness"]], box_coding="distances", geometric_mean=True
    ),
    "yunet": _faces(
        [["class_scores"], ["objectness"], ["box"]],
        cell_offset=0, box_coding="offset_exp", geometric_mean=True, resize="letterbox_top_left",
    ),
    "scrfd": _faces(
        [["class_scores"], ["box"]], rows_per_cell=2, cell_offset=0, box_coding="distances", resize="letterbox_top_left"
    ),
    "retinaface": _faces(
        [["box"], ["skip", "class_scores"]], strides=[8, 16, 32], levels_joined=True,
        anchors=_RETINAFACE_ANCHORS, box_coding="offset_exp", box_unit="anchor", variances=[0.1, 0.1, 0.2, 0.2],
    ),
}  # fmt: skip

_TASKS: dict[str, dict[str, Any]] = {
    "seg": {"mask_channels": 32},
    "pose": {"keypoint_shape": [17, 3], "num_classes": 1, "labels": ("person",)},
    "obb": {"rotated": True, "input_size": {"height": 1024, "width": 1024}, "num_classes": len(DOTA), "labels": DOTA},
}
_PRESETS |= {
    f"{name}-{task}": _PRESETS[name] | _TASKS[task] for task in _TASKS for name in ("yolov8", "yolo11", "yolo26")
}
_PRESETS["yolov5-seg"] = _PRESETS["yolov5"] | _TASKS["seg"]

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
    labels: Any = overrides.get("labels")
    if isinstance(labels, Sized) and getattr(labels, "ndim", None) != 0 and "num_classes" in added:
        added["num_classes"] = len(labels) or added["num_classes"]
    if (
        name == "yolov7"
        and "objectness_only" not in overrides
        and _same_count({**overrides, **added}.get("num_classes"), 1)
    ):
        added["objectness_only"] = True  # its training has no class loss for one class
    if isinstance(options := overrides.get("options"), Mapping) and "options" in _PRESETS[name]:
        added["options"] = {**_PRESETS[name]["options"], **options}
    if "anchors" in added and "strides" in overrides:
        added |= _reordered(name, added, parser_for(tuple[Count, ...])(overrides["strides"], f"{prefix}strides"))
    if "priors" in added:
        field = f"{prefix}input_size"
        size = parse(Size, overrides.get("input_size", added.get("input_size")), field)
        if max(size.height, size.width) > priors.MAX_SIDE:
            raise BadArgumentError(f"{field} may be at most {priors.MAX_SIDE} a side for a preset's priors.", field)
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
