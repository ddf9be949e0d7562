"""Say what would make a spec fit the heads that it does not."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.fields import as_mapping
from boxwright.base.quantized import stored_values
from boxwright.diagnosis import extras
from boxwright.diagnosis.evidence import Guess, Tensors, classes_text, size_text
from boxwright.diagnosis.guesses import fetch_tensor, rank_guesses
from boxwright.errors import BadShapeError
from boxwright.results.images import Size
from boxwright.specs.families import Anchored
from boxwright.specs.matching import match_shapes
from boxwright.specs.spec import Spec

_FEWEST_POINTS = 1
_NAMING = ("preset", "family", "num_classes")


def find_fix(spec: Spec, tensors: Tensors) -> Guess | None:
    """Return the likeliest spec for tensors that do not fit `spec`, if nothing speaks against it.

    The tensors' own word on the input size goes before the spec's, which is suspect.
    """
    guesses = [*rank_guesses(tensors, None), *rank_guesses(tensors, spec.input_size)]

    def rate(guess: Guess) -> tuple[float, bool]:
        return guess.points + 0.4 * (guess.fields["family"] == spec.family), bool(guess.presets)

    best = max(guesses, key=rate, default=None)
    return best if best and best.is_sound and best.points >= _FEWEST_POINTS else None


def suggest_fix(spec: Spec, tensors: Tensors) -> str:
    """Return a sentence to follow the news that `tensors` do not fit `spec`, or nothing."""
    if (
        not (best := find_fix(spec, tensors))
        and not spec.head_layout.prototypes
        and (name := _lacks_prototypes(tensors))
    ):
        return f" This fits the preset {name!r}, which needs the prototypes as well."
    if not best or not (changes := _find_changes(best, spec)):
        return ""
    fields = best.fields
    if fields["family"] == "table" and "preset" not in fields:
        still = f", with its {' and '.join(best.missing)}" * bool(best.missing)
        return f" This fits {json.dumps(fields)}{still}. Check box_format and resize, which tensors cannot show."
    details = [classes_text(fields["num_classes"])] if "num_classes" in fields else []
    details += [_in_words(name, value, best) for name, value in changes.items() if name not in _NAMING]
    details += ["its own input_size"] * ("input_size" in best.missing and "preset" in fields)
    name = f"the preset {fields['preset']!r}" if "preset" in fields else fields["family"]
    fix = f" This fits {name}{' with ' * bool(details)}{' and '.join(details)}"
    if fields["family"] == "ssd" and best.presets and spec.preset not in best.presets:
        return f"{fix}, such as the preset {' or '.join(map(repr, best.presets))}."
    return f"{fix}."


def _lacks_prototypes(tensors: Tensors) -> str | None:
    """Return the preset whose rows one tensor has, if those need prototypes beside them."""
    if len(tensors) != 1 or not (shape := stored_values(tensors[0]).shape):
        return None
    stand_in = np.broadcast_to(np.float32(0), (shape[0] if len(shape) > 2 else 1, 32, 2, 3))
    with np.errstate(all="ignore"):
        guesses = [
            one for one in extras.guesses([fetch_tensor(tensors[0]), stand_in], None, has_size=False) if one.is_sound
        ]
    return str(guesses[0].fields["preset"]) if guesses else None


def fits_spec(spec: Spec, arrays: Sequence[Array]) -> bool:
    """Whether the arrays have the shapes of that spec's heads."""
    try:
        match_shapes(spec.layouts, [array.shape for array in arrays])
    except BadShapeError:
        return False
    return True


def _find_changes(guess: Guess, spec: Spec) -> dict[str, Any]:
    """Return the fields in which a guess differs from the spec, but for those that no shape can show."""
    given = as_mapping(spec)
    changes = {
        name: value
        for name, value in guess.fields.items()
        if name not in ("score_activation", "layout") and not _is_same(value, given.get(name))
    }
    if "anchors" in guess.missing and isinstance(spec, Anchored) and guess.anchors != len(spec.anchors[0]):
        changes["anchors"] = guess.anchors
    return changes


def _is_same(guessed: object, given: object) -> bool:
    if isinstance(guessed, list) and isinstance(given, tuple):
        return sorted(guessed) == sorted(given)  # the order of strides does not decide whether heads fit
    return guessed == given


def _in_words(name: str, value: Any, guess: Guess) -> str:
    if name == "input_size":
        return f"an input_size {'about ' * guess.is_size_rough}{size_text(Size(**value))}"
    if name == "anchors":
        return f"{value} anchor{'s' * (value != 1)} a level"
    return f"{name} {str(value).lower()}"
