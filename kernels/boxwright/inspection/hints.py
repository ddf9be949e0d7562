"""Say which spec would decode heads whose shapes do not fit the one that was given.

The hint is a whole spec, so that nothing of the wrong one lingers, and it has been tried on those very heads.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from boxwright.core.errors import BadShapeError, ShapeMismatchError
from boxwright.core.images import size_text
from boxwright.core.tensor_forms import Sparse
from boxwright.core.tensors import fetch_to_host, shape_text, stored_values
from boxwright.core.validation import as_mapping
from boxwright.inspection.evidence import Guess, Tensors, classes_text, list_shapes
from boxwright.inspection.inspect import rank_guesses, spell_out
from boxwright.inspection.rows import USUAL_MASK_CHANNELS, guess_rows_with_extras
from boxwright.inspection.trials import confirm_guess, decodes, passes_trial
from boxwright.specs.families.common import WithExtras
from boxwright.specs.layout import MAX_HEADS
from boxwright.specs.matching import fits_layouts, join_words
from boxwright.specs.parsing import FAMILIES, preset
from boxwright.specs.presets import PRESET_TABLE
from boxwright.specs.spec import Spec

_MIN_POINTS = 1
"""A guess with fewer points rests on too little to be a hint."""
_MIN_LEAD = 0.5
"""A guess is a hint only if it has at least this many more points than any other."""
_ANCHORED = ("yolov3", "yolov5")
"""The heads of these two families look alike, so a hint may leave the choice between them to the user."""
_MIXED_FAMILIES = {"grid", "table", "rtdetr"}
"""These families hold unrelated models, so having the family right does not show that the preset is."""
_MANUAL = "docs/models.md lists the heads that each preset takes, and docs/own-models.md shows how to describe others."


def add_advice(error: ShapeMismatchError, spec: Spec, heads: Sequence[Any]) -> BadShapeError:
    """Return the error for heads that do not fit their spec, followed by the spec that they would fit."""
    hint = "" if Sparse in map(type, heads) else _write_hint(spec, heads)
    return BadShapeError(f"{error}{hint}", error.field)


def _write_hint(spec: Spec, tensors: Tensors) -> str:
    """Return the sentences that follow the error for `tensors` that do not fit `spec`, with a space before them."""
    fix = _find_fix(spec, tensors) if tensors else None
    if fix:
        return f" {_describe_fix(fix)}"
    if not 1 <= len(tensors) <= MAX_HEADS:
        return ""
    arrays = list(map(stored_values, tensors))
    if spec.channel_order == "auto" and fits_layouts(replace(spec, layout="channels_last").layouts, arrays):
        return ""  # They match in both channel orders, and the error says so.
    shapes = [shape_text(array.shape) for array in arrays]
    return f" No known spec clearly decodes {join_words(shapes, 'and')} with these values. {_MANUAL}"


def _find_fix(spec: Spec, tensors: Tensors) -> Guess | None:
    """Return the spec that clearly decodes tensors that do not fit `spec`, with all that a user must add to it."""
    tensors = [fetch_to_host(tensor) for tensor in tensors]
    guesses = _list_convincing(rank_guesses(tensors, None))
    if not guesses or "input_size" in guesses[0].missing:
        at_given_size = _list_convincing(rank_guesses(tensors, spec.input_size))
        if at_given_size and _shows_size(at_given_size[0], tensors):
            guesses = at_given_size
    if not guesses:
        return _find_fix_with_prototypes(spec, tensors)
    best, *others = guesses
    ties = [other for other in others if other.points > best.points - _MIN_LEAD]
    if ties and all(map(_has_one_size, [best, *ties])):
        return _choose_by_size([best, *ties], spec, tensors)
    fix = _keep_what_holds(spell_out(best, tensors), spec, tensors)
    if not ties:
        return fix
    if len(ties) == 1 and _differ_only_in_anchored_family(best, ties[0]):
        return _leave_family_open(fix, ties[0], spec)
    return None


def _has_one_size(guess: Guess) -> bool:
    return "preset" in guess.fields and PRESET_TABLE[guess.fields["preset"]].has_one_size


def _choose_by_size(guesses: list[Guess], spec: Spec, tensors: Tensors) -> Guess:
    """Of presets that only their input sizes tell apart, return the one of the spec's size, and name the others."""
    best, *others = sorted(guesses, key=lambda guess: guess.fields["input_size"] != vars(spec.input_size))
    fix = _keep_what_holds(spell_out(best, tensors), spec, tensors)
    for other in others:
        name = other.fields["preset"]
        fix.caveats.insert(0, f"If the input is {size_text(preset(name).input_size)}, use the preset {name!r} instead.")
    return fix


def _list_convincing(guesses: list[Guess]) -> list[Guess]:
    return [guess for guess in guesses if guess.is_valid and guess.points >= _MIN_POINTS]


def _shows_size(guess: Guess, tensors: Tensors) -> bool:
    """Return whether the tensors bear out the input size that a guess was given, by not also fitting twice that."""
    doubled = {side: 2 * length for side, length in guess.fields["input_size"].items()}
    fields = guess.fields | {"input_size": doubled}
    if "priors" in guess.missing:
        return any(not decodes({**fields, "preset": name}, tensors) for name in guess.presets)
    return not passes_trial(replace(guess, fields=fields), tensors)


def _find_fix_with_prototypes(spec: Spec, tensors: Tensors) -> Guess | None:
    """Return the spec whose rows one tensor has, if those need a second tensor of prototypes beside them."""
    shape = list_shapes(tensors)[0]
    if len(tensors) != 1 or not shape or spec.head_layout.prototypes:
        return None
    batch = shape[0] if len(shape) > 2 else 1
    stand_in_prototypes = np.broadcast_to(np.float32(0), (batch, USUAL_MASK_CHANNELS, 2, 3))
    completed = [tensors[0], stand_in_prototypes]
    with np.errstate(all="ignore"):
        guesses = _list_convincing(list(guess_rows_with_extras(completed, None, has_real_prototypes=False)))
    for guess in guesses:
        if confirm_guess(guess, completed):
            guess.caveats.append("It needs the prototypes as well, which are the model's other output.")
            return spell_out(guess, tensors)
    return None


def _keep_what_holds(fix: Guess, spec: Spec, tensors: Tensors) -> Guess:
    """Carry over what the given spec says of the model's input, and its preset if the fix is an export of that."""
    family = FAMILIES[fix.fields["family"]]
    kept: dict[str, Any] = {}
    if spec.family == "yolox" and "resize" in fix.missing:
        kept = {"resize": spec.resize, "preprocessing": dict(spec.family_preprocessing)}
    kept |= _list_stated_input_fields(spec)
    is_same_model = family in (type(spec), spec.decoded_family) and not fix.missing and "preset" not in fix.fields
    has_extras = isinstance(spec, WithExtras) and bool(spec.extra_columns)
    if spec.preset and is_same_model and not has_extras and spec.family not in _MIXED_FAMILIES:
        kept["preset"] = spec.preset
    missing = [name for name in fix.missing if name not in kept]
    merged = replace(fix, fields=fix.fields | kept, missing=missing)
    return merged if kept and passes_trial(merged, tensors) else fix


def _list_stated_input_fields(spec: Spec) -> dict[str, Any]:
    """Return the fields that say how the model is fed, where they are the user's and not a preset's or a default."""
    defaults = preset(spec.preset) if spec.preset else type(spec)
    stated: dict[str, Any] = {}
    if spec.resize != defaults.resize:
        stated["resize"] = spec.resize
    if spec.preprocessing:
        stated["preprocessing"] = as_mapping(spec.preprocessing)
    return stated


def _differ_only_in_anchored_family(first: Guess, second: Guess) -> bool:
    are_anchored = {first.fields["family"], second.fields["family"]} == set(_ANCHORED)
    return are_anchored and first.fields | {"family": None} == second.fields | {"family": None}


def _leave_family_open(fix: Guess, other: Guess, spec: Spec) -> Guess:
    """Leave out the family, and the usual `resize` that goes with it."""
    fields = {name: value for name, value in fix.fields.items() if name not in ("family", "resize")}
    fields |= _list_stated_input_fields(spec)
    return replace(fix, fields=fields, missing=["family", *fix.missing], presets=sorted(fix.presets + other.presets))


def _describe_fix(fix: Guess) -> str:
    fields = fix.fields
    name = f"the preset {fields['preset']!r}" if "preset" in fields else fields.get("family", " or ".join(_ANCHORED))
    classes = f" with {classes_text(fields['num_classes'])}" if "num_classes" in fields else ""
    sentences = [f"This fits {name}{classes}."]
    if fix.missing:
        sentences.append(f"Start a new spec from {json.dumps(fields)}.")
        sentences.append(f"Add the model's own {join_words(fix.missing, 'and')}, which these heads do not show.")
    else:
        sentences.append(f"Use this spec in place of yours: {json.dumps(fields)}.")
    if fix.presets:
        names = join_words(list(map(repr, fix.presets)), "or")
        constants = "anchors" if "anchors" in fix.missing else "priors"
        sentences.append(f"If you know that it has the {constants} of the preset {names}, add that preset for them.")
    return " ".join([*sentences, *fix.caveats])
