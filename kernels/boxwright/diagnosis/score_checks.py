"""Check that scores are what the spec says: logits or probabilities, fine enough, and in the right place."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from boxwright.base.arrays import Array
from boxwright.diagnosis.notices import HIGH, LOW, Check, Notice, find_positions, read_rows, spread_rows
from boxwright.plan import Plan
from boxwright.specs.gates import PROBABILITY_SLACK
from boxwright.specs.heads import Head, Stored
from boxwright.specs.layout import Activation, HeadShape, Layout, Span

_SAMPLED = 12
_FEWEST_SCORES, _FEWEST_ROWS = 8, 100  # fewer could be anything by chance
_COARSEST_STEP = 0.1
_EMPTY = -2  # a logit under this says that a row holds nothing


def list_score_checks(plan: Plan, arrays: Sequence[Stored]) -> Iterator[Check]:
    layout, coarse = plan.layout, None
    for span, are_logits in _list_score_spans(layout):
        head, array = plan.heads[span.head], arrays[span.head]
        rule, last = (*_stored_range(head), layout.activation_remedy), span.first + span.length - 1
        if not are_logits and head.quantization and head.quantization.scale > _COARSEST_STEP:
            coarse = coarse or _describe_coarse_scores(head, head.quantization.scale)
        if not head.is_sparse:
            if rows := head.count_rows(array):
                probe = int(find_positions(head, array, rows - 1, last)) if are_logits else _sample(head, array, span)
                yield partial(_check_logits if are_logits else _check_probabilities, head, span, probe, *rule)
        elif not are_logits:
            first_row = slice(span.first, span.first + min(span.length, _SAMPLED))
            yield partial(_check_sent_rows, span, partial(_check_probabilities, _as_rows(head), span, first_row, *rule))
        elif span.length >= _FEWEST_SCORES:  # the rows that were sent score high, so a few could well lie in [0, 1]
            yield partial(_check_sent_rows, span, partial(_check_logits, _as_rows(head), span, last, *rule))
    if coarse:
        yield lambda _: coarse
    yield from _list_swap_checks(plan, arrays)
    yield from _list_background_checks(plan, arrays)
    level, head = layout.levels[0], plan.heads[0]
    if layout.rows_per_cell and level.objectness and level.classes.length > 2 and not head.channels_last:
        yield partial(_check_objectness, plan.heads[level.classes.head], level.classes)


def _list_score_spans(layout: Layout) -> Iterator[tuple[Span, bool]]:
    """Yield the values that make each level's scores, and whether they are logits. Neighbours are one span."""
    are_logits, is_softmax = layout.activation != Activation.NONE, layout.activation == Activation.SOFTMAX
    for level in layout.levels:
        classes, objectness = level.classes, level.objectness
        if objectness == Span(classes.head, classes.first - 1) and not is_softmax:
            yield Span(classes.head, classes.first - 1, classes.length + 1), are_logits
            continue
        if objectness:
            yield objectness, are_logits and not is_softmax
        yield classes, are_logits


def _as_rows(head: Head) -> Head:
    """Describe a sparse head's values as a dense head with one image."""
    return head._replace(shape=HeadShape(head.shape.name, head.shape.depth, None), channels_last=True, is_sparse=False)


def _check_sent_rows(span: Span, check: Callable[[Any], Notice | None], arrays: Sequence[Any]) -> Notice | None:
    values = arrays[span.head].values
    return check({span.head: values[None]}) if len(values) else None


def _stored_range(head: Head) -> tuple[float, float]:
    """Return the stored values between which a probability may lie."""
    if head.quantization is None:
        return LOW, HIGH
    scale, zero_point = head.quantization.scale, head.quantization.zero_point
    return LOW / scale + zero_point, max(HIGH / scale, 1) + zero_point


def _sample(head: Head, array: Array, span: Span) -> Array:
    """Return the flat positions of about a dozen of the first image's values in `span`, evenly spread."""
    rows = head.count_rows(array)
    if span.length == 1 and head.shape.grid is None:  # such rows are often sorted, with the extremes at the ends
        return find_positions(head, array, np.linspace(0, rows - 1, 4).astype(int), span.first)
    within, row = np.divmod(np.arange(0, rows * span.length, rows * span.length // _SAMPLED | 1), rows)
    return find_positions(head, array, row, span.first + within)


def _check_logits(
    head: Head, span: Span, probe: Any, low: float, high: float, remedy: str, arrays: Sequence[Array]
) -> Notice | None:
    if not low <= (array := arrays[span.head]).item(probe) <= high:  # a real logit seldom is
        return None
    step = 0 if head.quantization is None else min(head.quantization.scale, PROBABILITY_SLACK)
    for image in range(len(array)):
        values = head.view(array, image, span)
        if values.size < _FEWEST_SCORES:
            return None
        if not -step <= head.widen_one(values.min().item()) <= head.widen_one(values.max().item()) <= 1 + step:
            return None
    message = f"The scores in {head.field} are read as logits, but all lie in [0, 1], as probabilities do."
    return Notice("already_activated", f"{message} {remedy}")


def _check_probabilities(
    head: Head, span: Span, probe: Any, low: float, high: float, remedy: str, arrays: Sequence[Array]
) -> Notice | None:
    values: list[float] = arrays[span.head].flat[probe].tolist()
    values.sort()  # twice as quick as `min` and `max`
    if low <= values[0] and values[-1] <= high:
        return None
    strays = [head.widen_one(one) for one in values if not low <= one <= high and math.isfinite(one)]
    if not strays:  # minus infinity masks a class
        return None
    message = f"are read as probabilities, but one is {max(strays, key=abs):.3g}, as a logit might be."
    return Notice("not_activated", f"The scores in {head.field} {message} {remedy}")


def _describe_coarse_scores(head: Head, step: float) -> Notice:
    return Notice(
        "coarse_scores",
        f"The scores in {head.field} move in steps of {step:.3g}, so most are lost, as when they share a scale with "
        "pixels. Check the quantization's scale. If it is right, export the boxes and the scores apart, or the boxes "
        "as fractions with normalized set to true.",
    )


def _list_swap_checks(plan: Plan, arrays: Sequence[Stored]) -> Iterator[Check]:
    """Only their order tells logits from codes of the same shape. Probabilities would show it by their range."""
    level, layout = plan.layout.levels[0], plan.layout
    boxes, scores = plan.heads[level.box.head], plan.heads[level.classes.head]
    background = layout.background if layout.activation == Activation.SOFTMAX else None
    if (
        boxes is not scores
        and boxes.shape.depth == scores.shape.depth == level.classes.length
        and (layout.activation == Activation.SIGMOID or background is not None)
        and not (plan.has_sparse_heads or level.objectness)
        and boxes.count_rows(arrays[level.box.head]) >= _FEWEST_ROWS
    ):
        own = np.array([0 if background is None else background - 1, background or 0]) % level.classes.length
        probes = find_positions(scores, arrays[level.classes.head], 0, own).tolist()
        yield partial(_check_order, boxes, scores, level.box.head, level.classes, background, *probes)


def _check_order(
    boxes: Head,
    scores: Head,
    at: int,
    span: Span,
    background: int | None,
    probe: int,
    other: int,
    arrays: Sequence[Any],
) -> Notice | None:
    def holds_little(head: Head, array: Array) -> bool:
        logits = read_rows(head, array, span, spread_rows(head.count_rows(array)))
        if background is not None:
            logits = np.delete(logits, background, axis=1) - logits[:, background, None]
        return bool(np.median(logits.max(axis=1)) < _EMPTY)

    array = arrays[span.head]
    floor = 0 if background is None else scores.widen_one(array.item(other))
    if scores.widen_one(array.item(probe)) - floor < _EMPTY:
        return None
    with np.errstate(all="ignore"):
        if holds_little(scores, array) or not holds_little(boxes, arrays[at]):
            return None
    return Notice(
        "heads_swapped",
        f"{boxes.field} is read as boxes and {scores.field} as scores, since they have one shape, but their values "
        "are the other way round. Swap them in heads.",
    )


def _list_background_checks(plan: Plan, arrays: Sequence[Stored]) -> Iterator[Check]:
    """The DETRs' heads look alike, but some have a last class for the background under a softmax, and some do not."""
    layout, level = plan.layout, plan.layout.levels[0]
    head, span, last = plan.heads[level.classes.head], level.classes, level.classes.length - 1
    rule = layout.activation, layout.background
    if (
        rule in ((Activation.SOFTMAX, last), (Activation.SIGMOID, None))
        and last
        and not (layout.priors or head.is_sparse or level.objectness)
        and (rows := head.count_rows(arrays[span.head])) >= _FEWEST_ROWS
    ):
        probe = find_positions(head, arrays[span.head], np.array([0, rows - 1]), span.first + last).tolist()
        yield partial(_check_background, head, span, probe, layout.background is not None)


def _check_background(head: Head, span: Span, probe: list[int], has_one: bool, arrays: Sequence[Any]) -> Notice | None:
    array = arrays[span.head]
    if all((head.widen_one(array.item(position)) > 0) == has_one for position in probe):
        return None
    logits = read_rows(head, array, span, spread_rows(head.count_rows(array)))
    wins = (logits.argmax(axis=1) == span.length - 1) & (logits[:, -1] > 0)
    if has_one and not wins.any() and (logits.max(axis=1) < 0).mean() > 0.5:
        message = "is read as a background, but wins no row. Set preset to 'rtdetr', or score_activation to 'sigmoid'"
    elif not has_one and wins.mean() > 0.5:
        message = "wins most rows, as a background does. Set preset to 'detr', or score_activation to 'softmax'"
    else:
        return None
    return Notice("background", f"The last class in {head.field} {message} with the background_class to match.")


def _check_objectness(head: Head, span: Span, arrays: Sequence[Any]) -> Notice | None:
    """Beside an objectness even an empty row has a favourite class. Rows with channels first seldom have one."""
    if head.is_sparse or (rows := head.count_rows(array := arrays[span.head])) < _FEWEST_ROWS:
        return None
    scores = read_rows(
        head, array, span._replace(length=span.length - 1), spread_rows(rows)
    )  # the last may be an angle
    if not 0 < np.median(scores.max(axis=1)) < 0.02:
        return None
    message = f"{head.field} is read with an objectness, but most rows score no class at all, as they do with none."
    return Notice("no_objectness", f"{message} Set preset to 'yolov8', or to 'yolov8-obb' if its boxes are rotated.")
