"""Move a score threshold to the raw value that a row's cheap upper bound must reach.

The bound is the row's objectness, if it has one. Otherwise it is its top class value but the background's, less the
background's under a softmax. The filter's bound lies slightly low, so that rounding loses no row, and the exact test
comes later.
"""

import math
from collections.abc import Sequence

from boxwright.postprocess.heads import Head
from boxwright.specs.layout import Activation, Layout

PROBABILITY_SLACK = 0.5
"""A probability that was once quantized may lie this far outside [0, 1]. Anything further out is a mistake."""

_TINY = 1e-30  # Nearer to 0, float32 loses the precision that the filter relies on.


def find_filter_bound(layout: Layout, heads: Sequence[Head], threshold: float) -> float:
    """Return the value under which a row's bound shows that none of its scores reaches `threshold`."""
    if layout.objectness_weight:
        threshold **= 1 / layout.score_power  # The product under the root must reach this.
    objectness_power = (1 - layout.iou_weight) * layout.objectness_power
    if layout.activation != Activation.SIGMOID and layout.levels[0].objectness:
        return _objectness_bound(threshold, heads, objectness_power, layout.iou_weight)
    if layout.activation == Activation.SOFTMAX and layout.background is None:
        return -math.inf
    return threshold if layout.activation == Activation.NONE else logit_bound(threshold, objectness_power)


def logit_bound(threshold: float, power: float = 1.0) -> float:
    """Return a logit slightly under the least `z` for which `sigmoid(z) ** power` reaches `threshold`."""
    probability = _loosen(threshold) ** (1 / power) if power > 0 else 0.0
    return math.log(probability / (1 - probability)) if probability > _TINY else -math.inf


def _objectness_bound(threshold: float, heads: Sequence[Head], power: float, iou_weight: float) -> float:
    """Return just under the least `objectness` for which `objectness^power * iou^weight * class` is `threshold`."""
    largest = 1 + PROBABILITY_SLACK
    for head in heads:
        if head.quantization is not None:
            largest = max(largest, head.quantization.largest(head.dtype))
    least = (_loosen(threshold) / largest ** (1 + iou_weight)) ** (1 / power) if power > 0 else 0.0
    return least if least > _TINY else -math.inf


def _loosen(threshold: float) -> float:
    """No score that rounds to `threshold` has a true value under what this returns."""
    return threshold * (1 - 1e-4) if threshold > _TINY else 0.0
