"""Work out a model file's spec: from Ultralytics' metadata, or else from what the model gives for a made-up picture."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from boxwright.base.arrays import Array, shape_text
from boxwright.base.fields import read, read_mapping
from boxwright.diagnosis.evidence import size_text
from boxwright.diagnosis.guesses import rank_guesses
from boxwright.errors import BadArgumentError, BadShapeError, InputError, describe_value
from boxwright.models.onnx_file import OnnxFile
from boxwright.plan import plan_detect
from boxwright.preprocess import fit_pictures
from boxwright.results.images import Size
from boxwright.specs.layout import Layout
from boxwright.specs.matching import find_match
from boxwright.specs.options import DEFAULT_OPTIONS
from boxwright.specs.presets import PRESETS
from boxwright.specs.reading import read_spec
from boxwright.specs.spec import Spec

_SUFFIXES = {"detect": "", "segment": "-seg", "pose": "-pose", "obb": "-obb"}
_ULTRALYTICS_IOU = 0.7
_TRIAL_SIZE = {"height": 640, "width": 640}
_LARGEST_FRACTION = 4  # a box may reach far outside the input, but never as far as pixels do
_MANY = 1009  # stands for an output's length that may be any


def read_model_spec(model: OnnxFile, overrides: Mapping[str, Any]) -> Spec:
    """Return the spec that the file implies. Each of `overrides` replaces what it would say."""
    fields, is_named = _read_facts(model, overrides), "preset" in overrides or "family" in overrides
    if "input_size" in overrides:
        _check_size(model, read(Size, overrides["input_size"], "input_size"))
    if not is_named and "names" in model.metadata:
        fields = _name_ultralytics_model(model, fields)
    elif not is_named:
        fields = _inspect(model, fields)
    spec = read_spec(fields)
    if "normalized" not in overrides and model.can_be_tried and _gives_fractions(model, spec):
        return read_spec({**fields, "normalized": True})
    return spec


def make_trial_heads(model: OnnxFile, size: Mapping[str, int] | None, spec: Spec | None = None) -> list[Array]:
    """Run the model on soft blotches of colour. With no spec to say otherwise, they are RGB from 0 to 1."""
    if spec is None:
        usual = {"family": "yolov8_decoded", "num_classes": 1, "input_size": size or _TRIAL_SIZE, "resize": "stretch"}
        spec = read_spec({**usual, "preprocessing": model.describe_pixels()})
    picture = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    return model.run(fit_pictures(spec, [picture] * model.batch)[0])


def find_input_size(model: OnnxFile) -> dict[str, Any] | None:
    """Return the input's fixed size, or else the one that the metadata gives."""
    sides = model.sides if all(model.sides) else model.read_literal("imgsz")
    if isinstance(sides, list | tuple) and len(sides) == 2:
        return {"height": sides[0], "width": sides[1]}
    return None if sides is None else {"height": sides, "width": sides}


def _read_facts(model: OnnxFile, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the file states outright, under the overrides."""
    facts: dict[str, Any] = {}
    if "input_size" not in overrides and (size := find_input_size(model)):
        facts["input_size"] = size
    if overrides.get("labels") is None and "names" in model.metadata:
        names = model.read_literal("names")
        if isinstance(names, dict | list) and overrides.get("num_classes", len(names)) == len(names):
            labels = {key: str(name) for key, name in (names.items() if isinstance(names, dict) else enumerate(names))}
            facts |= {"labels": labels, "num_classes": len(names)}  # YAML makes numbers of some names
    if "keypoint_shape" not in overrides and "kpt_shape" in model.metadata and model.metadata.get("task") == "pose":
        facts["keypoint_shape"] = model.read_literal("kpt_shape")
    pixels = model.describe_pixels() | dict(read_mapping(overrides.get("preprocessing"), "preprocessing"))
    return {**facts, **overrides, **({"preprocessing": pixels} if pixels else {})}


def _name_ultralytics_model(model: OnnxFile, fields: dict[str, Any]) -> dict[str, Any]:
    """Its `task` can be trusted, but only the shapes say which export this is. YOLOv5's own files have no task."""
    grids = [shape for shape in model.output_shapes if len(shape) == 4]
    task = model.metadata.get("task", "segment" if len(grids) == 1 else "detect")
    if task not in _SUFFIXES:
        raise BadArgumentError(f"its task is {describe_value(task)}, and not one of {', '.join(_SUFFIXES)}.")
    if task == "segment" and len(grids) == 1 and (channels := grids[0][1 + 2 * model.has_channels_last]):
        fields = {"mask_channels": channels, **fields}
    if "input_size" not in fields:
        _ask_for(["input_size"], "its input takes any size")
    words = re.sub("[^a-z0-9]", "", model.metadata.get("description", "").lower())
    names = ["yolov5"] * ("task" not in model.metadata) + ["rtdetr"] * ("rtdetr" in words)
    names += [name for name in ("yolo26", "yolo11") if name in words] + ["yolov8", "yolo26", "rtdetr"]
    shapes = [tuple(length or (_MANY if axis else 1) for axis, length in enumerate(own)) for own in model.output_shapes]
    if model.can_be_tried:
        shapes = [head.shape for head in make_trial_heads(model, fields["input_size"])]
    if fitting := _list_fitting([name + _SUFFIXES[task] for name in names], fields, shapes):
        name = max(fitting, key=lambda one: _is_as_exported(*one[1:]) or one[0].startswith("yolov5"))[0]
    elif any(_MANY in shape for shape in shapes):  # then only a request can show its shapes, and this takes them all
        name = f"{names[0] if names[0] in ('yolov5', 'rtdetr') else 'yolo26'}{_SUFFIXES[task]}"
    else:
        given = " and ".join(map(shape_text, shapes))
        raise BadShapeError(
            f"its outputs, {given}, do not fit its metadata's task and names. Give it a preset or a family."
        )
    options = {} if name.startswith(("yolov5", "rtdetr")) else {"iou_threshold": _ULTRALYTICS_IOU}
    return {**fields, "preset": name, "options": options | dict(read_mapping(fields.get("options"), "options"))}


def _list_fitting(
    names: Sequence[str], fields: Mapping[str, Any], shapes: Sequence[tuple[int, ...]]
) -> list[tuple[str, Layout, bool]]:
    """Return each preset that takes the shapes, with the layout, and whether the first head has channels last."""
    fitting, refusals = [], []
    for name in (name for name in names if name in PRESETS):
        try:
            match = find_match(read_spec({**fields, "preset": name}).layouts, shapes)
        except BadShapeError:
            continue
        except InputError as error:  # a field is wrong, or only not this preset's
            refusals.append(error)
            continue
        fitting += [(name, match[0], match[1][0].channels_last)] if match else []
    if refusals and len(refusals) == len([name for name in names if name in PRESETS]):
        raise refusals[0]
    return fitting


def _is_as_exported(layout: Layout, channels_last: bool) -> bool:
    """Ultralytics' rows have channels last if they need no NMS, and first if they do."""
    return bool(layout.priors) or channels_last == bool(layout.duplicates_remedy)


def _inspect(model: OnnxFile, fields: dict[str, Any]) -> dict[str, Any]:
    if not model.can_be_tried:
        why = (
            "the server runs no model to find out"
            if not model.may_run
            else f"it also takes {', '.join(model.other_inputs)}"
        )
        _ask_for(["preset"], f"it has no metadata, and {why}")
    size = read(Size, fields.get("input_size", _TRIAL_SIZE), "input_size")
    heads = make_trial_heads(model, vars(size))
    if not (guesses := rank_guesses(heads, size)) or not guesses[0].is_sound:
        given = " and ".join(shape_text(head.shape) for head in heads)
        _ask_for(["preset"], f"it has no metadata, and its outputs, {given}, are not clearly any family's")
    best = guesses[0]
    guessed = {name: value for name, value in best.fields.items() if name != "input_size"}
    missing = [
        name for name in best.missing if name not in fields and not (name == "num_classes" and "labels" in fields)
    ]
    if best.presets and {"anchors", "priors"} & set(missing):
        _ask_for(["preset"], f"it could be {' or '.join(best.presets)}, whose anchors no tensor shows")
    if best.fields["family"] == "yolov5_decoded" and best.anchors == 1 and "preprocessing" not in fields:
        _ask_for(
            ["preprocessing"], "it could be YOLOX, which takes BGR from 0 to 255, or a model that takes RGB from 0 to 1"
        )
    if missing := missing + ["input_size"] * ("input_size" not in fields and "preset" not in guessed):
        _ask_for(missing, f"it has no metadata, and its outputs fit {best.fields['family']}")
    return guessed | fields


def _ask_for(names: Sequence[str], why: str) -> NoReturn:
    raise BadArgumentError(f"{why}. Give its {' and '.join(names)}.", names[0])


def _check_size(model: OnnxFile, size: Size) -> None:
    if any(fixed not in (None, side) for fixed, side in zip(model.sides, (size.height, size.width), strict=True)):
        given = shape_text([length or "any" for length in model.input_shape])
        raise BadShapeError(f"its input is {given}, but input_size is {size_text(size)}.", "input_size")


def _gives_fractions(model: OnnxFile, spec: Spec) -> bool:
    """Some files give their boxes as fractions of the input size, and do not say so."""
    if any(layout.normalized is False for layout in spec.layouts):
        with suppress(InputError):  # `detect` will say what is wrong, and more
            plan, arrays = plan_detect(spec, make_trial_heads(model, None, spec), DEFAULT_OPTIONS, [None] * model.batch)
            head = plan.heads[(span := plan.layout.levels[0].box).head]
            boxes = head.widen(head.view(arrays[span.head], 0, span), np.float64)
            return plan.layout.normalized is False and bool(boxes.any() and np.abs(boxes).max() <= _LARGEST_FRACTION)
    return False
