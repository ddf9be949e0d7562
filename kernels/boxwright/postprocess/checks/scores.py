"""Check that scores are what the spec says: logits or probabilities, and quantized finely enough."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from boxwright.core.tensors import Array
from boxwright.postprocess.checks.findings import HIGH, LOW, Check, Finding, find_positions
from boxwright.postprocess.heads import Head, Stored
from boxwright.postprocess.plan import Plan
from boxwright.postprocess.score_filter import PROBABILITY_SLACK
from boxwright.specs.layout import PADDING_CLASS, Activation, HeadShape, Layout, Span

_PROBED_SCORES = 12
_MIN_LOGITS = 8  # Fewer could all lie in [0, 1] by chance.
_MIN_LOGITS_FOR_PROOF = 256
_COARSE_STEP = 0.1
_PADDING_SCORE = -1
_MASK = -1e4  # A score this low masks a class, as minus infinity does. No logit is so low.


def list_score_checks(plan: Plan, arrays: Sequence[Stored]) -> Iterator[Check]:
    """Yield a check for each run of values that goes into the scores."""
    for span, are_logits in _list_score_spans(plan.layout):
        head = plan.heads[span.head]
        if are_logits:
            yield from _list_logit_checks(head, arrays[span.head], span)
        elif head.count_rows(arrays[span.head]):
            yield _Probabilities(plan, arrays[span.head], span).check


def list_step_checks(plan: Plan, _: Sequence[Stored]) -> Iterator[Check]:
    """Yield a check that always objects, if probabilities are quantized in steps so large that most are lost."""
    heads = [plan.heads[span.head] for span, are_logits in _list_score_spans(plan.layout) if not are_logits]
    steps = [(head.quantization.scale, head.field) for head in heads if head.quantization]
    step, field = max(steps, default=(0.0, ""))
    if step > _COARSE_STEP:
        message = f"The scores in {field} move in steps of {step:.3g}, so most are lost."
        finding = Finding("coarse_scores", message, is_proof=step >= 1)
        yield lambda _: finding


def _list_score_spans(layout: Layout) -> Iterator[tuple[Span, bool]]:
    """Yield the values that make each level's scores, and whether they are logits. Neighbors are one span."""
    are_logits = layout.activation != Activation.NONE
    is_softmax = layout.activation == Activation.SOFTMAX
    for level in layout.levels:
        classes = level.classes
        if level.objectness == Span(classes.head, classes.first - 1) and not is_softmax:
            yield Span(classes.head, classes.first - 1, classes.length + 1), are_logits
            continue
        if level.objectness:
            yield level.objectness, are_logits and not is_softmax
        yield classes, are_logits


def _stored_range(head: Head) -> tuple[float, float]:
    """Return the stored values between which a probability may lie."""
    if head.quantization is None:
        return LOW, HIGH
    scale = head.quantization.scale
    zero_point = head.quantization.zero_point
    return LOW / scale + zero_point, max(HIGH / scale, 1) + zero_point


def _list_logit_checks(head: Head, array: Stored, span: Span) -> Iterator[Check]:
    last = span.first + span.length - 1
    if head.is_sparse:
        # The rows that were sent score high, so a few of their logits could well lie in [0, 1].
        if span.length >= _MIN_LOGITS:
            check = partial(_check_logits, _as_rows(head), span, last, *_stored_range(head))
            yield partial(_check_sent_rows, span, check)
    elif head.count_rows(array):
        probe = int(find_positions(head, array, head.count_rows(array) - 1, last))
        yield partial(_check_logits, head, span, probe, *_stored_range(head))


def _check_logits(head: Head, span: Span, probe: int, low: float, high: float, arrays: Any) -> Finding | None:
    """Object if every value lies in [0, 1]. One real logit seldom does, so the probe reads only one."""
    array = arrays[span.head]
    if not low <= array.item(probe) <= high:
        return None
    step = 0 if head.quantization is None else min(head.quantization.scale, PROBABILITY_SLACK)
    count = 0
    for image in range(len(array)):
        values = head.view(array, image, span)
        if values.size < _MIN_LOGITS:
            return None
        lowest = head.dequantize_one(values.min().item())
        highest = head.dequantize_one(values.max().item())
        if not (lowest >= -step and highest <= 1 + step):
            return None
        count += values.size
    message = f"The scores in {head.field} are read as logits, but all lie in [0, 1], as probabilities do."
    return Finding("already_activated", message, is_proof=count >= _MIN_LOGITS_FOR_PROOF)


def _as_rows(head: Head) -> Head:
    """Describe a sparse head's values as a dense head with one image."""
    return head._replace(shape=HeadShape(head.shape.depth, None), channels_last=True, is_sparse=False)


def _check_sent_rows(span: Span, check: Callable[[Any], Finding | None], arrays: Sequence[Any]) -> Finding | None:
    values = arrays[span.head].values
    return check({span.head: values[None]}) if len(values) else None


class _Probabilities:
    """Checks a span of values that are read as probabilities. The probe reads about a dozen of the first image's."""

    def __init__(self, plan: Plan, array: Stored, span: Span) -> None:
        self.heads = plan.heads
        self.head = plan.heads[span.head]
        self.span = span
        self.class_id = next((level.class_id for level in plan.layout.levels if level.classes == span), None)
        self.low, self.high = _stored_range(self.head)
        self.probe = self._place_probe(array)
        self.position = span.head
        self.is_sparse = self.head.is_sparse

    def _place_probe(self, array: Stored) -> Array | slice:
        """Return the flat positions of some values that are evenly spread, or of those in a sparse head's first row."""
        span = self.span
        if self.head.is_sparse:
            return slice(span.first, span.first + min(span.length, _PROBED_SCORES))
        rows = self.head.count_rows(array)
        if span.length == 1 and self.head.shape.grid is None:  # Such rows are often sorted, with extremes at the ends.
            return find_positions(self.head, array, np.linspace(0, rows - 1, 4).astype(int), span.first)
        count = rows * span.length
        within, row = np.divmod(np.arange(0, count, count // _PROBED_SCORES | 1), rows)
        return find_positions(self.head, array, row, span.first + within)

    def check(self, arrays: Sequence[Any]) -> Finding | None:
        array = arrays[self.position]
        values = (array.values if self.is_sparse else array).flat[self.probe].tolist()
        values.sort()  # This is twice as quick as `min` and `max`.
        if not values or (self.low <= values[0] and values[-1] <= self.high):
            return None
        if self.class_id:
            values = self._read_unpadded_rows(arrays, self.class_id)
        outside = [self.head.dequantize_one(value) for value in values if not self.low <= value <= self.high]
        strays = [value for value in outside if _MASK < value < math.inf and value != _PADDING_SCORE]
        if not strays:
            return None
        message = f"The scores in {self.head.field} are read as probabilities, but one is {max(strays, key=abs):.3g}."
        return Finding("not_activated", message, is_proof=True)

    def _read_unpadded_rows(self, arrays: Sequence[Any], class_id: Span) -> list[float]:
        """Return the first image's scores, without those of rows whose class id says that they hold nothing."""
        id_head = self.heads[class_id.head]
        class_ids = id_head.dequantize(id_head.view(arrays[class_id.head], 0, class_id), np.float64)
        scores = self.head.view(arrays[self.span.head], 0, self.span)
        values: list[float] = scores[class_ids > PADDING_CLASS / 2].tolist()
        return values
