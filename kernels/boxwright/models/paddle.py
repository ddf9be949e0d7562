"""Turn PaddleDetection's `infer_cfg.yml` into a spec."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boxwright.core.errors import BadArgumentError, BadShapeError, import_extra, naming_source
from boxwright.core.sizing import Side
from boxwright.core.validation import Count, Fraction, parse_mapping, parser_for
from boxwright.models.descriptions import (
    MAX_PIXEL,
    Fields,
    describe_shapes,
    look_up_setting,
    parse_channels,
    read_description,
    reject_setting,
    reject_unknown_settings,
)
from boxwright.runtimes.metadata import PADDLE_CONFIG as _CONFIG
from boxwright.runtimes.model import ModelFile, Shape

PRESETS = ("picodet",)
"""The presets that a description may imply."""

_ARCHITECTURES = (
    "YOLO", "PPYOLOE", "YOLOX", "YOLOF", "YOLOv5", "YOLOv6", "YOLOv7", "YOLOv8", "RTMDet", "PicoDet", "GFL", "SSD",
    "Face", "RCNN", "RetinaNet", "EfficientDet", "FCOS", "TOOD", "TTFNet", "DETR",
)  # fmt: skip
"""Those that give plain boxes. The others track objects, or find poses, masks or rotated boxes."""
_READ_SETTINGS = ("arch", "Preprocess", "label_list", "NMS", "fpn_stride")
_HARMLESS_SETTINGS = (
    "mode", "draw_threshold", "metric", "use_dynamic_shape", "min_subgraph_size", "use_python_inference",
    "export_onnx", "export_eb", "Global", "Hpi",
)  # fmt: skip
"""These concern Paddle's own runtime, its drawings or its evaluation."""
_STEP_SETTINGS = {
    "Resize": ("target_size", "keep_ratio", "interp"),
    "NormalizeImage": ("mean", "std", "is_scale", "norm_type"),
    "Pad": ("size", "fill_value"),
    "PadStride": ("stride",),
    "Permute": (),
}
_FILTER_OF_INTERP = {0: "nearest", 1: "linear", 2: "cubic", 3: "area"}
_USUAL_FILL = 114
_ROW_WIDTH = 6

_parse_bool = parser_for(bool)
_parse_count = parser_for(Count)
_parse_fraction = parser_for(Fraction)
_parse_int = parser_for(int)
_parse_names = parser_for(tuple[str, ...])
_parse_sides = parser_for(tuple[Side, Side])
_parse_text = parser_for(str)


def recognizes(model: ModelFile) -> bool:
    """Return whether PaddleDetection's description lies beside the model."""
    return model.path.with_name(_CONFIG).is_file()


def describe(model: ModelFile, shapes: Sequence[Shape]) -> Fields:
    """Return the fields that the description gives, for a model whose outputs have these shapes."""
    with naming_source(_CONFIG):
        config = _load(model.path.with_name(_CONFIG))
        settings = _convert_values(config)
        reject_unknown_settings(settings, (*_READ_SETTINGS, *_HARMLESS_SETTINGS))
        if settings.get("arch") not in _ARCHITECTURES:
            reject_setting("arch", settings.get("arch"))
        labels = _parse_names(config.get("label_list"), "label_list")
        fields = {"labels": labels, "num_classes": len(labels), **_describe_input(_parse_steps(config))}
        return fields | _describe_outputs(settings, shapes, len(labels))


def _load(path: Path) -> Mapping[str, Any]:
    """Read YAML as text alone: this loader builds no objects, and a label such as `no` or `007` stays a name."""
    yaml = import_extra("yaml", "onnx")
    try:
        return parse_mapping(yaml.load(read_description(path), yaml.BaseLoader), "it")
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def _convert_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the text of numbers, `true`, `false` and `null` into values. Nothing deeper than a list is followed."""
    return {
        name: list(map(_convert_text, value)) if isinstance(value, list) else _convert_text(value)
        for name, value in settings.items()
    }


def _convert_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    for convert in (int, float, json.loads):
        try:
            return convert(value.lower())
        except ValueError:
            continue
    return value


def _parse_steps(config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the settings of each step of `Preprocess` by its type, in order. There must be one `Resize`, first."""
    listed = config.get("Preprocess")
    if not isinstance(listed, list):
        reject_setting("Preprocess", listed)
    steps: dict[str, dict[str, Any]] = {}
    for index, step in enumerate(listed):
        place = f"Preprocess[{index}]"
        settings = _convert_values(parse_mapping(step, place))
        kind = _parse_text(settings.pop("type", None), f"{place}.type")
        is_misplaced = kind in steps or (kind == "Resize") != (index == 0)
        if kind not in _STEP_SETTINGS or is_misplaced:
            reject_setting(f"{place}.type", kind)
        reject_unknown_settings(settings, _STEP_SETTINGS[kind], f"{kind}.")
        steps[kind] = settings
    if not steps:
        raise BadArgumentError("Preprocess has no Resize.")
    return steps


def _describe_input(steps: Mapping[str, Mapping[str, Any]]) -> Fields:
    """Return the fields for the input's size and its pixels, which are always RGB."""
    interp = _parse_int(steps["Resize"].get("interp", 1), "Resize.interp")
    interpolation = look_up_setting(_FILTER_OF_INTERP, "Resize.interp", interp)
    pixels = {"color_order": "rgb", "interpolation": interpolation, **_describe_normalization(steps)}
    pixels["pad_value"] = _find_pad_value(steps, pixels)
    return {**_describe_size(steps), "preprocessing": pixels}


def _describe_normalization(steps: Mapping[str, Mapping[str, Any]]) -> Fields:
    step = steps.get("NormalizeImage")
    if step is None:  # The graph does it.
        return {"mean": 0, "std": 1}
    unit = MAX_PIXEL if _parse_bool(step.get("is_scale", True), "NormalizeImage.is_scale") else 1
    norm_type = step.get("norm_type", "mean_std")
    if norm_type == "none":
        return {"mean": 0, "std": unit}
    if norm_type != "mean_std":
        reject_setting("NormalizeImage.norm_type", norm_type)
    return {name: parse_channels(step.get(name), f"NormalizeImage.{name}", unit) for name in ("mean", "std")}


def _find_pad_value(steps: Mapping[str, Mapping[str, Any]], pixels: Mapping[str, Any]) -> Any:
    """Return the padding's color as pixels from 0 to 255. A step that follows `NormalizeImage` fills in its units."""
    kind = "Pad" if "Pad" in steps else "PadStride"
    fill: Any = 0
    if kind == "Pad":
        fill = parse_channels(steps[kind].get("fill_value", _USUAL_FILL), "Pad.fill_value", 1)
    order = [name for name in steps if name in (kind, "NormalizeImage")]
    if order[:1] == [kind]:
        return fill
    return (np.multiply(fill, pixels["std"]) + pixels["mean"]).tolist()


def _describe_size(steps: Mapping[str, Mapping[str, Any]]) -> Fields:
    """Return the fields for `Resize`, and for any `Pad` or `PadStride`, both of which pad the right and the bottom."""
    target = _parse_height_and_width(steps["Resize"].get("target_size"), "Resize.target_size")
    keeps_ratio = _parse_bool(steps["Resize"].get("keep_ratio", True), "Resize.keep_ratio")
    stride = max(_parse_int(steps.get("PadStride", {}).get("stride", 0), "PadStride.stride"), 1)
    padded = _parse_height_and_width(steps["Pad"].get("size"), "Pad.size") if "Pad" in steps else target
    if padded != target:
        reject_setting("Pad.size", steps["Pad"]["size"])
    is_dynamic = keeps_ratio and "Pad" not in steps
    if not is_dynamic and any(side % stride for side in target):
        reject_setting("PadStride.stride", stride)

    input_size = {"height": target[0], "width": target[1]}
    if not keeps_ratio:
        return {"input_size": input_size, "resize": "stretch"}
    sizing = {"short_side": min(target), "long_side": max(target), "multiple": max(target)}
    if is_dynamic:
        sizing |= {"multiple": stride, "dynamic": True}
        input_size = {name: side + -side % stride for name, side in input_size.items()}
    return {"input_size": input_size, "resize": "letterbox_top_left", "sizing": sizing}


def _parse_height_and_width(value: object, field: str) -> tuple[int, int]:
    sides: tuple[int, int] = _parse_sides(value if isinstance(value, list) else [value, value], field)
    return sides


def _describe_outputs(settings: Mapping[str, Any], shapes: Sequence[Shape], num_classes: int) -> Fields:
    """Return the fields for finished rows, for boxes and scores that await NMS, or for PicoDet's raw levels."""
    ranks = [len(shape) for shape in shapes]
    row = ["class_id", "score", "box"]
    is_one_table = sorted(ranks) in ([2], [0, 2], [1, 2])  # A count may come beside it.
    if is_one_table and shapes[ranks.index(2)][1] == _ROW_WIDTH:
        columns = [row if rank == 2 else ["count"] for rank in ranks]
        return {"family": "table", "columns": columns, "options": {"nms": "none"}}
    options = _describe_nms(settings.get("NMS"))
    are_boxes_and_scores = ranks == [3, 3] and shapes[0][2] == 4 and shapes[1][1] == num_classes
    if are_boxes_and_scores:
        return {"family": "table", "columns": [["box"], ["class_scores"]], "options": options}
    strides = settings.get("fpn_stride")
    if isinstance(strides, list) and ranks == [3, 3] * len(strides):
        return {"preset": "picodet", "strides": strides, "options": options}
    given = describe_shapes(shapes)
    raise BadShapeError(f"the model's outputs, {given}, are not those of an export with {num_classes} labels.")


def _describe_nms(nms: object) -> Fields:
    """Return the options for the NMS that the graph leaves out. The caller's threshold replaces the file's."""
    settings = _convert_values(parse_mapping(nms, "NMS"))
    reject_unknown_settings(settings, ("name", "nms_threshold", "keep_top_k", "nms_top_k", "score_threshold"), "NMS.")
    if settings.get("name", "MultiClassNMS") != "MultiClassNMS":
        reject_setting("NMS.name", settings["name"])
    options: Fields = {"multi_label": True}
    if "nms_threshold" in settings:
        options["iou_threshold"] = _parse_fraction(settings["nms_threshold"], "NMS.nms_threshold")
    if "keep_top_k" in settings:
        options["max_detections"] = _parse_count(settings["keep_top_k"], "NMS.keep_top_k")
    return options
