"""Try a guess on the heads before it is suggested, so that following it gives no error and no warning.

A trial plans the call and runs its checks as `detect` does. It runs no back end, since an error must be quick to make,
so it looks itself for the few bad values that only a back end would report.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxwright.core.detections import Detections
from boxwright.core.errors import InputError
from boxwright.core.numerics import sigmoid
from boxwright.core.tensors import Array, stored_values
from boxwright.inspection.evidence import MAX_VALUE, Guess, Tensors, are_blank, is_unscaled, match_samples
from boxwright.postprocess.checks.verdict import check_heads
from boxwright.postprocess.heads import Stored
from boxwright.postprocess.plan import Plan, plan_detect
from boxwright.specs.families.decoded import MAX_NAMED_CLASSES
from boxwright.specs.layout import PADDING_CLASS, Activation, Coding, Layout, Span
from boxwright.specs.options import DEFAULT_OPTIONS
from boxwright.specs.parsing import parse_spec

_STAND_INS = {"input_size": {"height": 640, "width": 640}, "num_classes": MAX_NAMED_CLASSES}
"""Made-up values for the missing fields of a guess that has none of its own."""
_MAX_SCANNED_IMAGES = 16
_MAX_SCANNED_VALUES = 2**22
"""Of a large batch only the first images are scanned, and of a huge head only its first rows."""
_IMAGES = range(1024)
"""Stands for a call's `images`, of which a table with an `image` column needs only the number."""


class _Trial(NamedTuple):
    """How a spec read the heads, and the codes of the warnings that they gave."""

    layout: Layout
    warnings: frozenset[str]


def confirm_guess(guess: Guess, tensors: Tensors) -> bool:
    """Try a guess, and return whether it decodes the tensors with no warning, if need be after one correction.

    The guess gains that correction, and keeps only those of its presets that pass too.
    """
    trial = _try_guess(guess, tensors)
    if trial and _correct(guess, trial, tensors):
        trial = _try_guess(guess, tensors)
    if trial is None or trial.warnings:
        return False
    if _needs_scales(trial.layout, tensors):
        guess.missing.append("quantization")
    guess.presets = [name for name in guess.presets if decodes({**guess.fields, "preset": name}, tensors)]
    return True


def passes_trial(guess: Guess, tensors: Tensors) -> bool:
    """Return whether a guess decodes the tensors with no warning just as it is. The guess is left unchanged."""
    trial = _try_guess(guess, tensors)
    return trial is not None and not trial.warnings


def decodes(fields: Mapping[str, Any], tensors: Tensors) -> bool:
    """Return whether a whole spec decodes the tensors with no warning."""
    trial = _try_spec(fields, tensors)
    return trial is not None and not trial.warnings


def _try_guess(guess: Guess, tensors: Tensors) -> _Trial | None:
    """Try a guess with stand-ins for its missing fields. A warning about a stand-in is not held against it."""
    stand_ins = {name: value for name, value in (_STAND_INS | guess.stand_ins).items() if name in guess.missing}
    trial = _try_spec(guess.fields | stand_ins, tensors)
    if trial is None:
        return None
    return _Trial(trial.layout, trial.warnings - stand_ins.keys())


def _correct(guess: Guess, trial: _Trial, tensors: Tensors) -> bool:
    """Change the guess if the one warning concerns something that it had no evidence for. Return whether it did."""
    family = guess.fields["family"]
    if trial.warnings == {"not_suppressed"} and family == "end_to_end":
        guess.weigh(0, "Many rows repeat a better one, so they still need NMS, which a table runs.")
        extras = [name for name in ("mask_coefficients", "keypoints") if getattr(trial.layout.levels[0], name)]
        guess.fields |= {"family": "table", "columns": [["box", "score", "class_id", *extras]]}
        return True
    if trial.warnings == {"keypoint_units"}:
        guess.weigh(0, "The keypoints and the boxes differ in their unit.")
        guess.fields["keypoints_normalized"] = not trial.layout.keypoints_normalized
        return True
    if trial.warnings == {"already_activated"} and are_blank(tensors):
        guess.fields |= {"score_activation": "none"} if family in ("ssd", "grid") else {"activated": True}
        return True
    return False


def _try_spec(fields: Mapping[str, Any], tensors: Tensors) -> _Trial | None:
    """Return what `detect` would make of the tensors under that spec, or None if it would reject them.

    Integers with no scale stand for unknown values, so only their shapes are tried.
    """
    try:
        spec = parse_spec(fields)
        layout = spec.head_layout
        if not layout.is_by_class:  # Such rows may come as a list, which only planning can match.
            found = match_samples(spec, tensors)
            if found is None:
                return None
            layout, _ = found
            if _needs_scales(layout, tensors):
                return _Trial(layout, frozenset())
        plan, arrays = plan_detect(spec, tensors, DEFAULT_OPTIONS, _IMAGES)
    except InputError:
        return None
    with np.errstate(all="ignore"):
        for image in range(_count_scanned_images(tensors, len(arrays[0]))):
            if not (_are_finite(plan, arrays, image) and _are_class_ids_valid(plan, arrays, image)):
                return None
        warnings = check_heads(plan, arrays, _list_finished_rows(plan, arrays))
    return _Trial(layout, frozenset(warning.code for warning in warnings))


def _needs_scales(layout: Layout, tensors: Tensors) -> bool:
    """Return whether more of the tensors are integers with no scale than the layout has heads of ids and counts."""
    heads_without_scales = len(layout.heads) - len(layout.heads_to_scale)
    return sum(map(is_unscaled, tensors)) > heads_without_scales


def _count_scanned_images(tensors: Tensors, batch: int) -> int:
    values = sum(stored_values(tensor).size for tensor in tensors)
    affordable = max(batch * _MAX_SCANNED_VALUES // max(values, 1), 1)
    return min(batch, affordable, _MAX_SCANNED_IMAGES)


def _are_finite(plan: Plan, arrays: Sequence[Stored], image: int) -> bool:
    """Return whether every value that may be read is a number of ordinary size. Minus infinity may mask a score."""
    for level in plan.layout.levels:
        for span in filter(None, level):
            values = _read_rows(plan, arrays, span, image)
            is_score = span in (level.classes, level.objectness)
            lowest = -np.inf if is_score else -MAX_VALUE
            is_in_range = values.size == 0 or (values.min() >= lowest and values.max() < MAX_VALUE)  # NaN is not.
            if not is_in_range:
                return False
    return True


def _are_class_ids_valid(plan: Plan, arrays: Sequence[Stored], image: int) -> bool:
    """Return whether each row that names its class names one of the spec's, or is padding."""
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
        centers, sizes = np.hsplit(boxes, 2)
        boxes = np.hstack([centers - sizes / 2, centers + sizes / 2])
    kept_ids = class_ids[kept].round().astype(np.int64)
    return [Detections(boxes=boxes, scores=scores[kept], class_ids=kept_ids, truncated=len(kept) < len(candidates))]


def _read_rows(plan: Plan, arrays: Sequence[Stored], span: Span, image: int = 0) -> Array:
    """Return one image's real numbers in `span`, which is their last axis. Of a huge head, they are only the first."""
    head = plan.heads[span.head]
    values = head.view(arrays[span.head], image, span)
    share = _MAX_SCANNED_VALUES / (head.count_rows(arrays[span.head]) * head.shape.depth or 1)
    if share < 1:
        axis = max(values.ndim - 3, 0)  # It counts the rows, or a grid's lines.
        length = math.ceil(share * values.shape[axis])
        values = values.swapaxes(0, axis)[:length].swapaxes(0, axis)
    return head.dequantize(values, np.float32)
