"""Notice heads that fit their spec's shapes, but whose values say that the spec is wrong.

A check stops at the first value that clears the head, or reads a few dozen, so right input pays almost nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boxwright.arrays import Array
from boxwright.families.flat import SCORES, Decoded
from boxwright.families.gates import PROBABILITY_SLACK
from boxwright.families.heads import Head
from boxwright.families.spec import Spec
from boxwright.fields import Extensible

_LOW, _HIGH = -PROBABILITY_SLACK, 1 + PROBABILITY_SLACK
_SAMPLED = 32
_FEWEST_SCORES, _FEWEST_BOXES = 8, 100  # fewer could be anything by chance


@dataclass(frozen=True)
class Notice(Extensible):
    """Input that is legal, but almost surely a mistake."""

    code: str
    message: str


def notices(spec: Spec, heads: Sequence[Head]) -> tuple[Notice, ...]:
    """At most one about scores and one about boxes. The heads must be on the host, and hold an image."""
    check, notice = _as_logits if spec.takes_logits else _as_probabilities, None
    for at, head in enumerate(heads):
        if notice := check(spec, at, head):
            break
    units = _units(spec, heads[0]) if check is _as_probabilities and isinstance(spec, Decoded) else None
    return tuple(filter(None, (notice, units)))


def _as_logits(spec: Spec, at: int, head: Head) -> Notice | None:
    # In every layout the last value is a class's, and a real logit is seldom in the range.
    if not _LOW <= head.real_value(head.tensor.item(-1)) <= _HIGH:
        return None
    step = 0 if head.quantization is None else min(head.quantization.scale, PROBABILITY_SLACK)
    for image in range(len(head.tensor)):
        values = spec.score_values(at, head, image)
        if values.size < _FEWEST_SCORES:
            return None
        if not -step <= head.real_value(values.min().item()) <= head.real_value(values.max().item()) <= 1 + step:
            return None
    return Notice(
        "already_activated",
        f"The scores in {head.field} are read as logits, but all lie in [0, 1], as probabilities do. "
        + spec.other_activation,
    )


def _as_probabilities(spec: Spec, at: int, head: Head) -> Notice | None:
    values = _sample(head, spec.score_values(at, head, 0))
    if not values or _LOW <= min(values) <= max(values) <= _HIGH:
        return None
    strays = [value for value in values if not _LOW <= value <= _HIGH and math.isfinite(value)]  # -inf masks a class
    if not strays:
        return None
    return Notice(
        "not_activated",
        f"The scores in {head.field} are read as probabilities, but one is {max(strays, key=abs):.3g}, as a logit "
        f"might be. {spec.other_activation}",
    )


def _units(spec: Decoded, head: Head) -> Notice | None:
    boxes = head.planes(0)[:SCORES]
    if boxes.shape[1] < _FEWEST_BOXES or (head.real_value(boxes.item(0, -1)) <= _HIGH) == spec.normalized:
        return None
    values = _sample(head, boxes)
    if spec.normalized and np.median(values) > _HIGH:
        return Notice(
            "not_normalized",
            f"The boxes in {head.field} are read as fractions of the input size, but reach {max(values):.3g}, as "
            "pixels do. Set normalized to false.",
        )
    if not spec.normalized and np.median(values) > 0 and head.real_value(boxes.max().item()) <= _HIGH:
        return Notice(
            "already_normalized",
            f"The boxes in {head.field} are read as pixels, but all lie in about [0, 1], as fractions of the input "
            "size do. Set normalized to true.",
        )
    return None


def _sample(head: Head, values: Array) -> list[float]:
    stored: list[float] = values.flat[:: values.size // _SAMPLED | 1].tolist()
    return stored if head.quantization is None else list(map(head.real_value, stored))
