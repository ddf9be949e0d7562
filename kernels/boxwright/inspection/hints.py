"""Say what would make a spec fit the heads that it does not."""

from contextlib import suppress
from typing import Any

import numpy as np

from boxwright.errors import InputError
from boxwright.families import suited
from boxwright.families.anchored import Anchored
from boxwright.families.spec import Spec
from boxwright.fields import as_mapping
from boxwright.images import Size
from boxwright.inspection import Tensors, ranked
from boxwright.inspection.evidence import Guess, classes_text, size_text
from boxwright.quantized import plain


def likely_fix(spec: Spec, tensors: Tensors) -> str:
    """A sentence to follow the news that `tensors` do not fit `spec`, or nothing."""
    if _lacks_batch(spec, tensors):
        return " Add the batch axis, of length 1, in front."
    guesses = [*ranked(tensors, spec.input_size), *ranked(tensors, None)]
    if not guesses:
        return ""
    best = max(guesses, key=lambda one: (one.points + 0.4 * (one.fields["family"] == spec.family), bool(one.presets)))
    changes = _changes(best, spec)
    details = [classes_text(best.fields["num_classes"])] if "num_classes" in best.fields else []
    details += [_in_words(name, value) for name, value in changes.items() if name not in ("family", "num_classes")]
    fix = f" This fits {best.fields['family']}{' with ' * bool(details)}{' and '.join(details)}"
    if best.fields["family"] == "ssd" and best.presets and spec.preset not in best.presets:
        return f"{fix}, such as the preset {best.presets[0]!r}."
    return f"{fix}." if changes else ""


def _lacks_batch(spec: Spec, tensors: Tensors) -> bool:
    arrays = list(map(plain, tensors))
    if all(isinstance(array, np.ndarray) for array in arrays):
        with suppress(InputError):
            batched = [np.broadcast_to(np.float32(0), (1, *array.shape)) for array in arrays]
            suited(spec, batched).match(batched)
            return True
    return False


def _changes(guess: Guess, spec: Spec) -> dict[str, Any]:
    """The fields in which they differ, but for those that no shape can show."""
    given = as_mapping(spec)
    changes = {
        name: value
        for name, value in guess.fields.items()
        if name not in ("score_activation", "layout") and not _same(value, given.get(name))
    }
    if guess.anchors and isinstance(spec, Anchored) and guess.anchors != len(spec.anchors[0]):
        changes["anchors"] = guess.anchors
    return changes


def _same(guessed: object, given: object) -> bool:
    if isinstance(guessed, list) and isinstance(given, tuple):
        return sorted(guessed) == sorted(given)  # the order of strides does not decide whether heads fit
    return guessed == given


def _in_words(name: str, value: Any) -> str:
    if name == "input_size":
        return f"an input_size {size_text(Size(**value))}"
    if name == "anchors":
        return f"{value} anchor{'s' * (value != 1)} a level"
    return f"{name} {str(value).lower()}"
