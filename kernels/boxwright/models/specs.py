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
from boxwright.models.inference import run_batch
from boxwright.models.second_inputs import list_unknown_inputs
from boxwright.postprocess.checks.findings import MAX_FRACTION
from boxwright.postprocess.plan import plan_detect
from boxwright.runtimes.model import ModelFile, find_batch_size, find_input_sides, has_channels_last
from boxwright.specs.options import DEFAULT_OPTIONS
from boxwright.specs.parsing import list_assumed, parse_spec, preset
from boxwright.specs.spec import Spec

_INPUT_DTYPES = ("float32", "float16", "uint8")
_TRIAL_SIZE = {"height": 640, "width": 640}
_OWN_MODELS = "If it is not in docs/models.md, describe it as docs/own-models.md shows."


def read_model_spec(model: ModelFile, overrides: Mapping[str, Any]) -> Spec:
    """Return the spec that a model implies. Each of `overrides` replaces what it would say, and counts as stated.

    Raises:
        MissingFieldError: If neither the model nor the overrides show some field.
    """
    fields = _read_facts(model, overrides)
    is_named = "preset" in overrides or "family" in overrides
    if "input_size" in overrides:
        _check_size(model, parse(Size, overrides["input_size"], "input_size"))
    can_run = not list_unknown_inputs(model)
    if ultralytics.is_ultralytics(model):
        has_size = "input_size" in fields
        if not (is_named or has_size):
            _ask_for(["input_size"], "its input takes any size")
        heads = make_trial_heads(model, fields["input_size"]) if can_run and has_size else None
        fields = ultralytics.complete_spec(model, fields, heads)
    elif not is_named:
        fields = _inspect(model, fields)
    fields["assumed"] = list_assumed(overrides)
    spec = parse_spec(fields)
    if "normalized" not in overrides and can_run and _gives_fractions(model, spec):
        return parse_spec({**fields, "normalized": True})
    return spec


def make_trial_heads(model: ModelFile, size: Mapping[str, int] | None, spec: Spec | None = None) -> list[Array]:
    """Return a model's outputs for soft blotches of color.

    With no spec to say otherwise, the input is RGB from 0 to 1, and of `size` or else 640 by 640.
    """
    if spec is None:
        fields = {"family": "yolov8_decoded", "num_classes": 1, "input_size": size or _TRIAL_SIZE, "resize": "stretch"}
        spec = parse_spec({**fields, "preprocessing": _read_preprocessing(model)})
    image = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    heads, _ = run_batch(model, spec, [image])
    return heads


def find_input_size(model: ModelFile) -> dict[str, Any] | None:
    """Return the input's fixed size, or else the one that the metadata gives."""
    sides: Any = find_input_sides(model)
    if not all(sides):
        sides = ultralytics.read_literal(model, "imgsz")
    if isinstance(sides, list | tuple) and len(sides) == 2:
        return {"height": sides[0], "width": sides[1]}
    return None if sides is None else {"height": sides, "width": sides}


def _read_facts(model: ModelFile, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the file states outright, under the overrides."""
    facts = ultralytics.read_classes(model, overrides)
    size = None if "input_size" in overrides else find_input_size(model)
    if size:
        facts["input_size"] = size
    facts |= overrides
    preprocessing = _read_preprocessing(model) | dict(parse_mapping(overrides.get("preprocessing"), "preprocessing"))
    if preprocessing:
        facts["preprocessing"] = preprocessing
    return facts


def _read_preprocessing(model: ModelFile) -> dict[str, str]:
    """Return the fields of `Preprocessing` that the model's input shows, where they are not the defaults."""
    channels = model.input_shape[3 if has_channels_last(model) else 1]
    if model.input_dtype not in _INPUT_DTYPES or channels not in (1, 3, None):
        given = f"{model.input_dtype} {_describe_input_shape(model)}"
        raise BadArgumentError(f"its input is {given}, and not gray or color in {' or '.join(_INPUT_DTYPES)}.")
    fields = {}
    if channels == 1:
        fields["color_order"] = "grey"
    if has_channels_last(model):
        fields["layout"] = "channels_last"
    if model.input_dtype != "float32":
        fields["dtype"] = model.input_dtype
    return fields


def _describe_input_shape(model: ModelFile) -> str:
    return shape_text([length or "any" for length in model.input_shape])


def _inspect(model: ModelFile, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that the outputs of a file with no metadata show, or ask for those that they cannot."""
    if list_unknown_inputs(model):
        raise BadArgumentError(
            f"it has no metadata, and also takes {', '.join(list_unknown_inputs(model))}, so Boxwright cannot run it. "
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
    """Raise `MissingFieldError` if the best guess needs something that `fields` does not have."""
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
        reason = "it could be YOLOX, which takes BGR from 0 to 255, or a model that takes RGB from 0 to 1"
        _ask_for(["preprocessing"], reason)
    has_size = "input_size" in fields or "preset" in guess.fields
    if not has_size and "input_size" not in missing:
        missing.append("input_size")
    if missing:
        _ask_for(missing, f"it has no metadata, and its outputs fit {family}")


def _list_published_specs(guesses: Sequence[Guess], heads: Sequence[Array], size: Size) -> Iterator[dict[str, Any]]:
    """Yield each preset that decodes the heads with no warning, with the fields in which they differ from it."""
    for guess in guesses:
        if not guess.is_valid:
            continue
        for name in guess.presets:
            published = as_mapping(preset(name))
            differences = {
                key: value for key, value in guess.fields.items() if not np.array_equal(value, published.get(key, ()))
            }
            differences.pop("input_size", None)
            if decodes({"preset": name, "input_size": vars(size), **differences}, heads):
                yield {"preset": name, **differences}


def _ask_for(names: Sequence[str], reason: str) -> NoReturn:
    raise MissingFieldError(f"{reason}. Give its {' and '.join(names)}.", names[0])


def _check_size(model: ModelFile, size: Size) -> None:
    height, width = find_input_sides(model)
    if height not in (None, size.height) or width not in (None, size.width):
        given = _describe_input_shape(model)
        raise BadShapeError(f"its input is {given}, but input_size is {size_text(size)}.", "input_size")


def _gives_fractions(model: ModelFile, spec: Spec) -> bool:
    """Some files give their boxes as fractions of the input size, and do not say so."""
    if not any(layout.normalized is False for layout in spec.layouts):
        return False
    with suppress(InputError):  # `detect` will say what is wrong, and more.
        heads = make_trial_heads(model, None, spec)
        plan, arrays = plan_detect(spec, heads, DEFAULT_OPTIONS, [None] * find_batch_size(model))
        span = plan.layout.levels[0].box
        head = plan.heads[span.head]
        boxes = head.dequantize(head.view(arrays[span.head], 0, span), np.float64)
        are_fractions = bool(boxes.any() and np.abs(boxes).max() <= MAX_FRACTION)
        return are_fractions and plan.layout.normalized is False
    return False
