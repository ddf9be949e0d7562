"""Work out a model file's spec: from Ultralytics' metadata, or else from what the model gives for a made-up image."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from boxwright.core.errors import BadArgumentError, BadShapeError, InputError, MissingFieldError
from boxwright.core.images import Size, size_text
from boxwright.core.tensors import Array, shape_text
from boxwright.core.validation import as_mapping, parse, parse_mapping
from boxwright.inspection.evidence import Guess
from boxwright.inspection.inspect import rank_guesses
from boxwright.inspection.trials import decodes
from boxwright.models import ultralytics
from boxwright.models.inference import preprocess_images
from boxwright.postprocess.checks.findings import MAX_FRACTION
from boxwright.postprocess.plan import plan_detect
from boxwright.runtimes.onnx import OnnxFile
from boxwright.specs.options import DEFAULT_OPTIONS
from boxwright.specs.parsing import list_assumed, parse_spec, preset
from boxwright.specs.spec import Spec

_TRIAL_SIZE = {"height": 640, "width": 640}
_OWN_MODELS = "If it is not in docs/models.md, describe it as docs/own-models.md shows."


def read_model_spec(model: OnnxFile, overrides: Mapping[str, Any]) -> Spec:
    """Return the spec that the file implies. Each of `overrides` replaces what it would say, and counts as stated."""
    fields = _read_facts(model, overrides)
    is_named = "preset" in overrides or "family" in overrides
    if "input_size" in overrides:
        _check_size(model, parse(Size, overrides["input_size"], "input_size"))
    if ultralytics.is_ultralytics(model) and (is_named or "input_size" in fields):
        can_try = model.can_be_tried and "input_size" in fields
        heads = make_trial_heads(model, fields["input_size"]) if can_try else None
        fields = ultralytics.complete_spec(model, fields, heads)
    elif ultralytics.is_ultralytics(model):
        _ask_for(["input_size"], "its input takes any size")
    elif not is_named:
        fields = _inspect(model, fields)
    fields["assumed"] = list_assumed(overrides)
    spec = parse_spec(fields)
    if "normalized" not in overrides and model.can_be_tried and _gives_fractions(model, spec):
        return parse_spec({**fields, "normalized": True})
    return spec


def make_trial_heads(model: OnnxFile, size: Mapping[str, int] | None, spec: Spec | None = None) -> list[Array]:
    """Run the model on soft blotches of color. With no spec to say otherwise, they are RGB from 0 to 1."""
    if spec is None:
        usual = {"family": "yolov8_decoded", "num_classes": 1, "input_size": size or _TRIAL_SIZE, "resize": "stretch"}
        spec = parse_spec({**usual, "preprocessing": model.describe_pixels()})
    image = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    batch, _ = preprocess_images(spec, [image] * model.batch)
    return model.run(batch)


def find_input_size(model: OnnxFile) -> dict[str, Any] | None:
    """Return the input's fixed size, or else the one that the metadata gives."""
    sides = model.sides if all(model.sides) else model.read_literal("imgsz")
    if isinstance(sides, list | tuple) and len(sides) == 2:
        return {"height": sides[0], "width": sides[1]}
    return None if sides is None else {"height": sides, "width": sides}


def _read_facts(model: OnnxFile, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the file states outright, under the overrides."""
    facts = ultralytics.read_classes(model, overrides)
    size = None if "input_size" in overrides else find_input_size(model)
    if size:
        facts["input_size"] = size
    facts |= overrides
    pixels = model.describe_pixels() | dict(parse_mapping(overrides.get("preprocessing"), "preprocessing"))
    if pixels:
        facts["preprocessing"] = pixels
    return facts


def _inspect(model: OnnxFile, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that the outputs of a file with no metadata show, or ask for those that they cannot."""
    if not model.can_be_tried:
        raise BadArgumentError(
            f"it has no metadata, and also takes {', '.join(model.other_inputs)}, so Boxwright cannot run it. "
            "Run it yourself, and give its outputs to `boxwright inspect`."
        )
    size = parse(Size, fields.get("input_size", _TRIAL_SIZE), "input_size")
    heads = make_trial_heads(model, vars(size))
    guesses = rank_guesses(heads, size)
    if not guesses or not guesses[0].is_valid:
        given = " and ".join(shape_text(head.shape) for head in heads)
        raise BadArgumentError(
            f"it has no metadata, and its outputs, {given}, are not clearly any family's. {_OWN_MODELS}"
        )
    guessed = {name: value for name, value in guesses[0].fields.items() if name != "input_size"}
    _ask_for_what_is_missing(guesses, fields, heads, size)
    return guessed | fields


def _ask_for_what_is_missing(
    guesses: Sequence[Guess], fields: Mapping[str, Any], heads: Sequence[Array], size: Size
) -> None:
    guess = guesses[0]
    given = {*fields, "num_classes"} if "labels" in fields else set(fields)
    missing = [name for name in guess.missing if name not in given]
    family = guess.fields["family"]
    constants = [name for name in missing if name in ("anchors", "priors")]
    specs = list(_list_published_specs(guesses, heads, size)) if constants else []
    if specs:
        are_bare = all(list(spec) == ["preset"] for spec in specs)
        choice = " or ".join(spec["preset"] if are_bare else json.dumps(spec) for spec in specs)
        _ask_for(["preset" if are_bare else "spec"], f"it could be {choice}, whose {constants[0]} no tensor shows")
    if family == "yolov5_decoded" and guess.anchors == 1 and "preprocessing" not in fields:
        why = "it could be YOLOX, which takes BGR from 0 to 255, or a model that takes RGB from 0 to 1"
        _ask_for(["preprocessing"], why)
    if "input_size" not in fields and "preset" not in guess.fields and "input_size" not in missing:
        missing.append("input_size")
    if missing:
        _ask_for(missing, f"it has no metadata, and its outputs fit {family}")


def _list_published_specs(guesses: Sequence[Guess], heads: Sequence[Array], size: Size) -> Iterator[dict[str, Any]]:
    """Yield each preset that decodes the heads with no warning, with the fields in which they differ from it."""
    for guess in guesses:
        for name in guess.presets if guess.is_valid else ():
            usual = as_mapping(preset(name))
            differences = {
                key: value for key, value in guess.fields.items() if not np.array_equal(value, usual.get(key, ()))
            }
            differences.pop("input_size", None)
            if decodes({"preset": name, "input_size": vars(size), **differences}, heads):
                yield {"preset": name, **differences}


def _ask_for(names: Sequence[str], why: str) -> NoReturn:
    raise MissingFieldError(f"{why}. Give its {' and '.join(names)}.", names[0])


def _check_size(model: OnnxFile, size: Size) -> None:
    if any(fixed not in (None, side) for fixed, side in zip(model.sides, (size.height, size.width), strict=True)):
        given = shape_text([length or "any" for length in model.input_shape])
        raise BadShapeError(f"its input is {given}, but input_size is {size_text(size)}.", "input_size")


def _gives_fractions(model: OnnxFile, spec: Spec) -> bool:
    """Some files give their boxes as fractions of the input size, and do not say so."""
    if not any(layout.normalized is False for layout in spec.layouts):
        return False
    with suppress(InputError):  # `detect` will say what is wrong, and more.
        plan, arrays = plan_detect(spec, make_trial_heads(model, None, spec), DEFAULT_OPTIONS, [None] * model.batch)
        span = plan.layout.levels[0].box
        head = plan.heads[span.head]
        boxes = head.dequantize(head.view(arrays[span.head], 0, span), np.float64)
        return plan.layout.normalized is False and bool(boxes.any() and np.abs(boxes).max() <= MAX_FRACTION)
    return False
