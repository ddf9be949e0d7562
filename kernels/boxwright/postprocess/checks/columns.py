"""Check that heads and columns hold what the spec says, where another model's have the very same shapes."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from boxwright.core.tensors import Array
from boxwright.postprocess.checks.findings import (
    MAX_FINISHED_ROWS,
    MIN_ROWS,
    Check,
    Finding,
    find_positions,
    read_rows,
    spread_rows,
)
from boxwright.postprocess.heads import Head, Stored
from boxwright.postprocess.plan import Plan
from boxwright.specs.layout import Activation, Coding, Span
from boxwright.specs.priors import Grid

_EMPTY_LOGIT = -2  # A logit under this says that a row holds nothing.
_SATURATED_LOGIT = 4.6  # This is a probability of 0.99, which detectors give to few rows if any.
_MIN_ORDERED_BOXES = 20
_MAX_USUAL_OFFSET = 0.7  # In cells. Offsets lie around 0 from a cell's middle, and around a half from its corner.


def list_column_checks(plan: Plan, arrays: Sequence[Stored]) -> Iterator[Check]:
    """Yield the checks that suit this layout. Each needs a dense head with its background rows."""
    if plan.has_sparse_heads or plan.count_rows(arrays)[0] < MIN_ROWS:
        return
    yield from _list_order_checks(plan, arrays)
    yield from _list_size_order_checks(plan, arrays)
    yield from _list_background_checks(plan, arrays)
    yield from _list_objectness_checks(plan)
    yield from _list_class_id_checks(plan, arrays)


def _sample(head: Head, array: Array, span: Span) -> Array:
    return read_rows(head, array, span, spread_rows(head.count_rows(array)))


def _list_order_checks(plan: Plan, arrays: Sequence[Stored]) -> Iterator[Check]:
    """Only their order tells logits from codes of the same shape. Probabilities would show it by their range."""
    layout = plan.layout
    level = layout.levels[0]
    boxes = plan.heads[level.box.head]
    scores = plan.heads[level.classes.head]
    background = layout.background if layout.activation == Activation.SOFTMAX else None
    look_alike = boxes is not scores and boxes.shape.depth == scores.shape.depth == level.classes.length
    are_logits = layout.activation == Activation.SIGMOID or background is not None
    if look_alike and are_logits and not level.objectness:
        columns = np.array([0 if background is None else background - 1, background or 0]) % level.classes.length
        probe = find_positions(scores, arrays[level.classes.head], 0, columns).tolist()
        yield partial(_check_order, boxes, scores, level.box.head, level.classes, background, probe)


def _check_order(
    boxes: Head,
    scores: Head,
    box_position: int,
    span: Span,
    background: int | None,
    probe: list[int],
    arrays: Sequence[Any],
) -> Finding | None:
    """Most rows of logits hold nothing. `probe` has the positions of the first row's class and background."""

    def is_mostly_empty(head: Head, array: Array) -> bool:
        logits = _sample(head, array, span)
        if background is not None:
            logits = np.delete(logits, background, axis=1) - logits[:, background, None]
        return bool(np.median(logits.max(axis=1)) < _EMPTY_LOGIT)

    array = arrays[span.head]
    floor = 0 if background is None else scores.dequantize_one(array.item(probe[1]))
    if scores.dequantize_one(array.item(probe[0])) - floor < _EMPTY_LOGIT:
        return None
    with np.errstate(all="ignore"):
        if is_mostly_empty(scores, array) or not is_mostly_empty(boxes, arrays[box_position]):
            return None
    message = (
        f"{boxes.field} is read as boxes and {scores.field} as scores, since they have one shape, but their values "
        "are the other way round."
    )
    return Finding("heads_swapped", message, is_proof=True)


def _list_size_order_checks(plan: Plan, arrays: Sequence[Stored]) -> Iterator[Check]:
    """Only their order tells a head of centers' offsets from one of sizes."""
    layout = plan.layout
    center = layout.levels[0].box
    size = layout.levels[0].box_size
    are_plain_offsets = layout.coding in (Coding.OFFSET_EXP, Coding.OFFSET_LINEAR) and center.length == 2
    if size is None or size.head == center.head or not are_plain_offsets:
        return
    grid = cast(Grid, layout.priors[0])
    head = plan.heads[center.head]
    is_in_cells = grid.unit == "stride" and grid.step * layout.code_scales[0] == 1
    if is_in_cells and head.shape.depth == plan.heads[size.head].shape.depth:
        probe = int(find_positions(head, arrays[center.head], head.shape.rows // 2, center.first))
        yield partial(_check_size_order, plan.heads, center, size, probe)


def _check_size_order(
    heads: Sequence[Head], center: Span, size: Span, probe: int, arrays: Sequence[Any]
) -> Finding | None:
    """A center lies in its own cell, or near it, and most boxes are several cells wide."""
    center_head = heads[center.head]
    size_head = heads[size.head]
    if center_head.dequantize_one(arrays[center.head].item(probe)) < _MAX_USUAL_OFFSET:
        return None
    offsets = _sample(center_head, arrays[center.head], center)
    sizes = _sample(size_head, arrays[size.head], size)
    are_swapped = np.median(offsets) > _MAX_USUAL_OFFSET and np.median(np.abs(sizes)) < _MAX_USUAL_OFFSET
    if not are_swapped:
        return None
    message = (
        f"{center_head.field} is read as centers and {size_head.field} as sizes, since they have one shape, but their "
        "values are the other way round."
    )
    return Finding("heads_swapped", message, is_proof=True)


def _list_background_checks(plan: Plan, arrays: Sequence[Stored]) -> Iterator[Check]:
    """The DETRs' heads look alike, but some have a last class for the background under a softmax, and some do not."""
    layout = plan.layout
    span = layout.levels[0].classes
    last = span.length - 1
    is_like_a_detr = (layout.activation, layout.background) in ((Activation.SOFTMAX, last), (Activation.SIGMOID, None))
    if is_like_a_detr and last and not layout.priors and not layout.levels[0].objectness:
        head = plan.heads[span.head]
        end_rows = np.array([0, head.count_rows(arrays[span.head]) - 1])
        probe = find_positions(head, arrays[span.head], end_rows, span.first + last).tolist()
        yield partial(_check_background, head, span, probe, layout.background is not None)


def _check_background(
    head: Head, span: Span, probe: list[int], has_background: bool, arrays: Sequence[Any]
) -> Finding | None:
    array = arrays[span.head]
    if all((head.dequantize_one(array.item(position)) > 0) == has_background for position in probe):
        return None
    logits = _sample(head, array, span)
    last_wins = (logits.argmax(axis=1) == span.length - 1) & (logits[:, -1] > 0)
    if has_background and not last_wins.any() and (logits.max(axis=1) < 0).mean() > 0.5:
        message = f"The last class in {head.field} is read as a background, but wins no row."
        return Finding("background", message, is_proof=True)
    if not has_background and last_wins.mean() > 0.5:
        # In a crowd, a real class may win most rows too, but it is never so sure of them all.
        is_saturated = bool(np.median(logits[:, -1]) > _SATURATED_LOGIT)
        message = f"The last class in {head.field} wins most rows, as a background does."
        return Finding("background", message, is_proof=is_saturated)
    return None


def _list_objectness_checks(plan: Plan) -> Iterator[Check]:
    """Decoded rows that have channels first seldom have an objectness."""
    level = plan.layout.levels[0]
    if plan.layout.rows_per_cell and level.objectness and level.classes.length > 2 and not plan.heads[0].channels_last:
        yield partial(_check_objectness, plan.heads, level.objectness, level.classes)


def _check_objectness(heads: Sequence[Head], objectness: Span, classes: Span, arrays: Sequence[Any]) -> Finding | None:
    """Beside a real objectness, even an empty row has a favorite class."""
    head = heads[classes.head]
    but_the_last = classes._replace(length=classes.length - 1)  # The last may be an angle.
    scores = _sample(head, arrays[classes.head], but_the_last)
    if not 0 < np.median(scores.max(axis=1)) < 0.02:
        return None
    if np.median(_sample(heads[objectness.head], arrays[objectness.head], objectness)) > 0.5:
        return None  # YOLOv6 fills that column with ones.
    message = f"{head.field} is read with an objectness, but most rows score no class at all, as they do with none."
    return Finding("no_objectness", message, is_proof=bool(np.median(scores.sum(axis=1)) < 0.01))


def _list_class_id_checks(plan: Plan, arrays: Sequence[Stored]) -> Iterator[Check]:
    """A row with a box and two class scores is as long as one with a box, a score and a class id."""
    layout = plan.layout
    head = plan.heads[0]
    is_as_long = len(plan.heads) == 1 and layout.levels[0].classes == Span(0, 4, 2) and not layout.priors
    if is_as_long and head.channels_last and head.count_rows(arrays[0]) <= MAX_FINISHED_ROWS:
        yield partial(_check_class_ids, head)


def _check_class_ids(head: Head, arrays: Sequence[Any]) -> Finding | None:
    array = arrays[0]
    if head.dequantize_one(array.item(0, 0, 5)) not in (0, 1):
        return None
    rows = head.dequantize(array[0, :, :6], np.float64)
    rows = rows[rows[:, 4] > 0]
    scores = rows[:, 4]
    class_ids = rows[:, 5]
    is_ranked = len(rows) and (scores[1:] <= scores[:-1]).all() and scores[-1] < 1
    if not is_ranked or not np.isin(class_ids, (0, 1)).all():
        return None
    # If every id is 0, the second class may only never score. The boxes must then show that they are corners.
    are_corners = len(rows) >= _MIN_ORDERED_BOXES and (rows[:, 2:4] > rows[:, :2]).all()
    if not class_ids.any() and not are_corners:
        return None
    message = (
        f"The rows of {head.field} are read with a score for each of two classes, but the first falls from row to row "
        "and the second is always 0 or 1, as a score and a class id are."
    )
    return Finding("class_ids", message, is_proof=True)
