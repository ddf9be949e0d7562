"""Move a score threshold to the raw value that a row's cheap upper bound must reach."""

import math
from collections.abc import Sequence

from boxwright.families.heads import Head

PROBABILITY_SLACK = 0.5
"""A probability that was once quantised may lie this far outside [0, 1]. Anything further out is a mistake."""

_TINY = 1e-30  # nearer to 0, float32 loses the precision that a gate relies on


def under(threshold: float) -> float:
    """A hair under `threshold`: no score that rounds to the threshold has a true value under this."""
    return threshold * (1 - 1e-4) if threshold > _TINY else 0.0


def logit_gate(threshold: float, power: float = 1.0) -> float:
    """A logit a hair under the least `z` for which `sigmoid(z) ** power` reaches `threshold`."""
    probability = under(threshold) ** (1 / power) if power > 0 else 0.0
    return math.log(probability / (1 - probability)) if probability > _TINY else -math.inf


def probability_gate(threshold: float, heads: Sequence[Head], iou_weight: float = 0.0) -> float:
    """A hair under the least `objectness` for which `objectness ** (1 - w) * iou ** w * class` reaches `threshold`."""
    largest = 1 + PROBABILITY_SLACK
    for head in heads:
        if head.quantization is not None:
            largest = max(largest, head.quantization.largest(head.tensor.dtype))
    least = (under(threshold) / largest ** (1 + iou_weight)) ** (1 / (1 - iou_weight)) if iou_weight < 1 else 0.0
    return least if least > _TINY else -math.inf
