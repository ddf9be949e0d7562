"""Notice heads that fit their spec's shapes, but whose values say that the spec is wrong.

Each check has a probe, which reads a few values and clears nearly all right input, so that pays almost nothing.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.fields import Extensible
from boxwright.base.gpu_tensors import GpuTensor, fetch_to_host
from boxwright.plan import Plan
from boxwright.specs.gates import PROBABILITY_SLACK
from boxwright.specs.heads import Head, Stored
from boxwright.specs.layout import Activation, HeadShape, Layout, Span
from boxwright.wire.sparse import Sparse

CODES = frozenset({"already_activated", "not_activated", "already_normalized", "not_normalized"})
"""Of the warnings that `check_heads` can give."""

_LOW, _HIGH = -PROBABILITY_SLACK, 1 + PROBABILITY_SLACK
_SAMPLED = 32
_FEWEST_SCORES, _FEWEST_BOXES = 8, 100  # fewer could be anything by chance

_checked_on_gpu: WeakSet[Layout] = WeakSet()


@dataclass(frozen=True)
class Notice(Extensible):
    """A warning in a response: input that is legal, but almost surely a mistake."""

    code: str
    message: str


def check_heads(plan: Plan, arrays: Sequence[Stored]) -> tuple[Notice, ...]:
    """Return at most one warning about scores and one about boxes.

    Heads on a GPU must be fetched for this, so only a spec's first are: the rest come from the same graph.
    """
    for array in arrays:
        if type(array) is GpuTensor:
            if plan.layout in _checked_on_gpu:
                return ()
            _checked_on_gpu.add(plan.layout)
            return check_heads(plan, list(map(fetch_to_host, arrays)))
    found: tuple[Notice, ...] = ()
    for checks in plan.prepared.get(_prepare_checks) or plan.prepare(_prepare_checks, arrays):
        for at, check in checks:
            if notice := check(arrays[at]):
                found += (notice,)
                break
    return found


def _prepare_checks(plan: Plan, arrays: Sequence[Array]) -> tuple[list[tuple[int, Any]], list[tuple[int, Any]]]:
    """Return the checks of scores and those of boxes, each as a head's position and a function of its array."""
    layout, score_checks, box_checks = plan.layout, [], []
    check_scores = _check_probabilities if layout.activation == Activation.NONE else _check_logits
    for span in _list_score_spans(layout):
        head, array = plan.heads[span.head], arrays[span.head]
        if head.is_sparse:
            if sparse_check := _prepare_sparse_scores(head, span, layout):
                score_checks.append((span.head, sparse_check))
        elif array.size:
            probe: Array | int = _flat_position(head, array, -1, span.first + span.length - 1)
            if layout.activation == Activation.NONE:
                probe = _sample_positions(head, array, span)
            check = partial(check_scores, head, span, probe, *_stored_range(head), layout.activation_remedy)
            score_checks.append((span.head, check))
    span = layout.levels[0].box
    head, array = plan.heads[span.head], arrays[span.head]
    if layout.normalized is not None and len(array) and head.count_rows(array) >= _FEWEST_BOXES:
        rule = _stored_range(head)[1], layout.normalized
        if head.is_sparse:
            check = partial(
                _check_sent_rows, partial(_check_units, _as_rows(head), span, span.first, span.first + 2, *rule)
            )
        else:
            probes = _flat_position(head, array, -1, span.first), _flat_position(head, array, 0, span.first + 2)
            check = partial(_check_units, head, span, *probes, *rule)
        box_checks.append((span.head, check))
    return score_checks, box_checks


def _prepare_sparse_scores(head: Head, span: Span, layout: Layout) -> Callable[[Sparse], Notice | None] | None:
    """The rows that were sent are the high scorers. With few classes, their logits could well all lie in [0, 1]."""
    rule = *_stored_range(head), layout.activation_remedy
    if layout.activation == Activation.NONE:
        probe = slice(span.first, span.first + min(span.length, _SAMPLED))
        return partial(_check_sent_rows, partial(_check_probabilities, _as_rows(head), span, probe, *rule))
    if span.length < _FEWEST_SCORES:
        return None
    return partial(_check_sent_rows, partial(_check_logits, _as_rows(head), span, span.first + span.length - 1, *rule))


def _as_rows(head: Head) -> Head:
    """Describe a sparse head's values as a dense head with one image."""
    return head._replace(shape=HeadShape(head.shape.name, head.shape.depth, None), channels_last=True, is_sparse=False)


def _check_sent_rows(check: Callable[[Any], Notice | None], sparse: Any) -> Notice | None:
    return check(sparse.values[None]) if len(sparse.indices) else None


def _list_score_spans(layout: Layout) -> Iterator[Span]:
    """Yield the values that make each level's scores. An objectness and classes that lie together are one span."""
    for level in layout.levels:
        classes, objectness = level.classes, level.objectness
        if objectness == Span(classes.head, classes.first - 1):
            yield Span(classes.head, classes.first - 1, classes.length + 1)
        else:
            yield from filter(None, (objectness, classes))


def _stored_range(head: Head) -> tuple[float, float]:
    """Return the stored values between which a probability may lie."""
    if head.quantization is None:
        return _LOW, _HIGH
    scale, zero_point = head.quantization.scale, head.quantization.zero_point
    return _LOW / scale + zero_point, _HIGH / scale + zero_point


def _flat_position(head: Head, array: Array, row: int, within: int) -> int:
    index = head.index_of(array, row % head.count_rows(array), within)
    return int(np.ravel_multi_index(index, array.shape[1:]))


def _sample_positions(head: Head, array: Array, span: Span) -> Array:
    """Return the flat positions of a few dozen of the first image's values in `span`, evenly spread."""
    rows = head.count_rows(array)
    within, row = np.divmod(np.arange(0, rows * span.length, rows * span.length // _SAMPLED | 1), rows)
    return np.asarray(np.ravel_multi_index(head.index_of(array, row, span.first + within), array.shape[1:]))


def _check_logits(
    head: Head, span: Span, probe: Any, low: float, high: float, remedy: str, array: Array
) -> Notice | None:
    if not low <= array.item(probe) <= high:  # a real logit seldom is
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
    head: Head, span: Span, probe: Any, low: float, high: float, remedy: str, array: Array
) -> Notice | None:
    values: list[float] = array.flat[probe].tolist()
    values.sort()  # twice as quick as `min` and `max`
    if low <= values[0] and values[-1] <= high:
        return None
    strays = [head.widen_one(one) for one in values if not low <= one <= high and math.isfinite(one)]
    if not strays:  # minus infinity masks a class
        return None
    message = f"are read as probabilities, but one is {max(strays, key=abs):.3g}, as a logit might be."
    return Notice("not_activated", f"The scores in {head.field} {message} {remedy}")


def _check_units(
    head: Head, span: Span, probe: int, other_probe: int, high: float, normalized: bool, array: Array
) -> Notice | None:
    if (array.item(probe) <= high and array.item(other_probe) <= high) == normalized:
        return None
    values = list(map(head.widen_one, array.flat[_sample_positions(head, array, span)].tolist()))
    if normalized and np.median(values) > _HIGH:
        return Notice(
            "not_normalized",
            f"The boxes in {head.field} are read as fractions of the input size, but reach {max(values):.3g}, as "
            "pixels do. Set normalized to false.",
        )
    if not normalized and np.median(values) > 0 and head.view(array, 0, span).max().item() <= high:
        return Notice(
            "already_normalized",
            f"The boxes in {head.field} are read as pixels, but all lie in about [0, 1], as fractions of the input "
            "size do. Set normalized to true.",
        )
    return None
