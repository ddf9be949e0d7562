"""Say what would make a spec fit the heads that it does not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.fields import as_mapping
from boxwright.base.quantized import stored_values
from boxwright.diagnosis.evidence import Guess, classes_text, size_text
from boxwright.diagnosis.guesses import Tensors, rank_guesses
from boxwright.errors import BadShapeError
from boxwright.results.images import Size
from boxwright.specs.families import Anchored
from boxwright.specs.matching import match_shapes
from boxwright.specs.reading import spec_for_heads
from boxwright.specs.spec import Spec


def suggest_fix(spec: Spec, tensors: Tensors) -> str:
    """Return a sentence to follow the news that `tensors` do not fit `spec`, or nothing."""
    if _lacks_batch(spec, tensors):
        return " Add the batch axis, of length 1, in front."
    guesses = [*rank_guesses(tensors, spec.input_size), *rank_guesses(tensors, None)]
    if not guesses:
        return ""
    best = max(guesses, key=lambda one: (one.points + 0.4 * (one.fields["family"] == spec.family), bool(one.presets)))
    changes = _find_changes(best, spec)
    details = [classes_text(best.fields["num_classes"])] if "num_classes" in best.fields else []
    details += [_in_words(name, value) for name, value in changes.items() if name not in ("family", "num_classes")]
    fix = f" This fits {best.fields['family']}{' with ' * bool(details)}{' and '.join(details)}"
    if best.fields["family"] == "ssd" and best.presets and spec.preset not in best.presets:
        return f"{fix}, such as the preset {best.presets[0]!r}."
    return f"{fix}." if changes else ""


def fits_spec(spec: Spec, arrays: Sequence[Array]) -> bool:
    """Whether the arrays have the shapes of that spec's heads."""
    try:
        match_shapes(spec_for_heads(spec, arrays).head_layout, arrays)
    except BadShapeError:
        return False
    return True


def _lacks_batch(spec: Spec, tensors: Tensors) -> bool:
    return fits_spec(spec, [np.broadcast_to(np.float32(0), (1, *stored_values(one).shape)) for one in tensors])


def _find_changes(guess: Guess, spec: Spec) -> dict[str, Any]:
    """Return the fields in which a guess differs from the spec, but for those that no shape can show."""
    given = as_mapping(spec)
    changes = {
        name: value
        for name, value in guess.fields.items()
        if name not in ("score_activation", "layout") and not _is_same(value, given.get(name))
    }
    if guess.anchors and isinstance(spec, Anchored) and guess.anchors != len(spec.anchors[0]):
        changes["anchors"] = guess.anchors
    return changes


def _is_same(guessed: object, given: object) -> bool:
    if isinstance(guessed, list) and isinstance(given, tuple):
        return sorted(guessed) == sorted(given)  # the order of strides does not decide whether heads fit
    return guessed == given


def _in_words(name: str, value: Any) -> str:
    if name == "input_size":
        return f"an input_size {size_text(Size(**value))}"
    if name == "anchors":
        return f"{value} anchor{'s' * (value != 1)} a level"
    return f"{name} {str(value).lower()}"
