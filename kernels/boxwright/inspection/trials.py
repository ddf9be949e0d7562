"""Try a spec on heads before it is suggested, as `detect` would take them.

The back ends lie above this package, so the few faults that only they report are looked for here.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxwright.core.detections import Detections
from boxwright.core.errors import InputError
from boxwright.core.numerics import sigmoid
from boxwright.core.tensors import Array, stored_values
from boxwright.inspection.evidence import Tensors, is_unscaled, match_samples
from boxwright.postprocess.checks.verdict import check_heads
from boxwright.postprocess.heads import Stored
from boxwright.postprocess.plan import Plan, plan_detect
from boxwright.specs.layout import PADDING_CLASS, Activation, Coding, Layout, Span
from boxwright.specs.options import DEFAULT_OPTIONS
from boxwright.specs.parsing import parse_spec

_MAX_VALUE = 1e9
_MAX_IMAGES = 16
_MAX_SCANNED_VALUES = 2**22
"""A refusal must be quick, so of a large batch only the first images are scanned, and of a huge head its first rows."""
_IMAGES = range(1024)
"""Stands for a call's `images`, of which a table with an `image` column needs only the number."""


class Trial(NamedTuple):
    """How a spec read the heads, and the codes of the warnings that they gave."""

    layout: Layout
    warnings: frozenset[str]


def try_spec(fields: Mapping[str, Any], tensors: Tensors) -> Trial | None:
    """Return what `detect` would make of the tensors under that spec, or None if it would refuse them.

    Integers with no scale stand for unknown values, so only their shapes are tried.
    """
    match = match_samples(fields, tensors)
    if match is None:
        return None
    layout = match[0]
    if needs_scales(layout, tensors):
        return Trial(layout, frozenset())
    try:
        plan, arrays = plan_detect(parse_spec(fields), tensors, DEFAULT_OPTIONS, _IMAGES)
    except InputError:
        return None
    with np.errstate(all="ignore"):
        for image in range(_count_scanned_images(tensors, len(arrays[0]))):
            if not (_are_finite(plan, arrays, image) and _are_class_ids_valid(plan, arrays, image)):
                return None
        warnings = check_heads(plan, arrays, _list_finished_rows(plan, arrays))
    return Trial(layout, frozenset(warning.code for warning in warnings))


def needs_scales(layout: Layout, tensors: Tensors) -> bool:
    """Whether more of the tensors are integers with no scale than the layout has heads of ids and counts."""
    return sum(map(is_unscaled, tensors)) > len(layout.heads) - len(layout.heads_to_scale)


def _count_scanned_images(tensors: Tensors, batch: int) -> int:
    values = sum(stored_values(tensor).size for tensor in tensors)
    affordable = max(batch * _MAX_SCANNED_VALUES // values, 1)
    return min(batch, affordable, _MAX_IMAGES)


def _are_finite(plan: Plan, arrays: Sequence[Stored], image: int) -> bool:
    """Whether every value that may be read is a number of ordinary size. Minus infinity may mask a score."""
    for level in plan.layout.levels:
        for span in filter(None, level):
            values = _read_rows(plan, arrays, span, image)
            is_score = span in (level.classes, level.objectness)
            least = -np.inf if is_score else -_MAX_VALUE
            if values.size and not least <= values.min() <= values.max() < _MAX_VALUE:
                return False
    return True


def _are_class_ids_valid(plan: Plan, arrays: Sequence[Stored], image: int) -> bool:
    """Whether each row that names its class names one of the spec's, or is padding."""
    span = plan.layout.levels[0].class_id
    if span is None:
        return True
    class_ids = _read_rows(plan, arrays, span, image)
    are_whole = plan.heads[span.head].quantization is not None or np.array_equal(class_ids, class_ids.round())
    are_in_range = (class_ids.round() >= PADDING_CLASS) & (class_ids.round() < plan.layout.num_classes)
    return are_whole and bool(are_in_range.all())


def _list_finished_rows(plan: Plan, arrays: Sequence[Stored]) -> list[Detections]:
    """Return the first image's detections if each row is one, as it is with no NMS, so that duplicates can show."""
    layout = plan.layout
    level = layout.levels[0]
    is_plain = layout.coding in (Coding.CORNERS, Coding.CENTER_SIZE) and not layout.is_rotated
    is_short = plan.count_rows(arrays)[0] * max(head.depth for head in layout.heads) <= _MAX_SCANNED_VALUES
    if plan.options.nms != "none" or layout.activation == Activation.SOFTMAX or not (is_plain and is_short):
        return []
    class_scores = _read_rows(plan, arrays, level.classes)
    scores = class_scores.max(axis=1)
    if layout.activation == Activation.SIGMOID:
        scores = sigmoid(scores)
    class_ids = _read_rows(plan, arrays, level.class_id)[:, 0] if level.class_id else class_scores.argmax(axis=1)
    candidates = np.flatnonzero((scores >= plan.lowest_threshold) & (class_ids != PADDING_CLASS))
    kept = candidates[np.argsort(-scores[candidates], kind="stable")][: plan.options.max_detections]
    boxes = _read_rows(plan, arrays, level.box)[kept] * layout.code_scales
    if layout.coding == Coding.CENTER_SIZE:
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    kept_ids = class_ids[kept].round().astype(np.int64)
    return [Detections(boxes=boxes, scores=scores[kept], class_ids=kept_ids, truncated=len(kept) < len(candidates))]


def _read_rows(plan: Plan, arrays: Sequence[Stored], span: Span, image: int = 0) -> Array:
    """Return one image's real numbers in `span`, which is their last axis. Of a huge head, they are only the first."""
    head = plan.heads[span.head]
    values = head.view(arrays[span.head], image, span)
    share = _MAX_SCANNED_VALUES / (head.count_rows(arrays[span.head]) * head.shape.depth or 1)
    if share < 1:
        axis = max(values.ndim - 3, 0)  # of the rows, or of a grid's lines
        values = values[(slice(None),) * axis + (slice(math.ceil(share * values.shape[axis])),)]
    return head.dequantize(values, np.float32)
