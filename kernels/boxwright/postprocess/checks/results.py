"""Check the detections themselves: for a score that no probability has, and for many boxes on one object."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from boxwright.core.detections import Detections
from boxwright.core.geometry import ious
from boxwright.core.images import Canvas
from boxwright.postprocess.checks.findings import HIGH, MAX_FINISHED_ROWS, Finding
from boxwright.postprocess.checks.sizes import PYRAMIDS, count_cells, list_yolo_sizes
from boxwright.postprocess.heads import Stored
from boxwright.postprocess.plan import Plan

_CONFIDENT_SCORE = 0.25
_SAME_OBJECT_IOU = 0.7
_MIN_ROWS = 16
_MIN_DUPLICATES = 3
_MAX_COMPARED = 256
_USUAL_FINISHED_ROWS = 300  # A head with more rows is more suspect, and is probed further.


def check_results(plan: Plan, arrays: Sequence[Stored], results: Sequence[Detections]) -> Finding | None:
    """Return what the results show against the spec. This reads no head, so it is as cheap for heads on a GPU."""
    crowded = None
    for found in results:
        scores = found.scores
        count = len(scores)
        if count and scores.item(0) > HIGH and _is_impossible(plan, scores.item(0)):
            message = f"The scores are read as probabilities, but one is {scores.item(0):.3g}."
            return Finding("not_activated", message, is_proof=True)
        # Even a sound model repeats its doubtful detections, so duplicates are sought among a few confident ones.
        may_repeat = crowded is None and plan.layout.is_nms_free and count > _MIN_DUPLICATES
        if may_repeat and scores.item(_MIN_DUPLICATES) >= _CONFIDENT_SCORE:
            crowded = found
    if crowded is None or plan.options.nms != "none":
        return None
    return _check_duplicates(plan, plan.heads[0].count_rows(arrays[0]), crowded)


def _is_impossible(plan: Plan, score: float) -> bool:
    """Return whether a score above `HIGH` is also too high for an objectness times a class's probability."""
    return score > HIGH * HIGH or not plan.layout.levels[0].objectness


def _check_duplicates(plan: Plan, rows: int, found: Detections) -> Finding | None:
    """Probe the best few boxes, among which duplicates are neighbors when they are sorted by their left edges."""
    if rows < _MIN_ROWS:
        return None
    left = top = -math.inf
    for x1, y1, x2, y2 in sorted(found.boxes[: 6 if rows <= _USUAL_FINISHED_ROWS else 24].tolist()):
        if x1 - left < 0.1 * (x2 - x1) and abs(y1 - top) < 0.1 * (y2 - y1):
            return _compare_all(plan, rows, found)
        left = x1
        top = y1
    return None


def _compare_all(plan: Plan, rows: int, found: Detections) -> Finding | None:
    if found.rotated_boxes is not None:  # The hulls of neighbors may be nearly the same.
        return None
    count = min(int((found.scores >= _CONFIDENT_SCORE).sum()), _MAX_COMPARED)
    boxes = found.boxes[:count].T.astype(np.float64)
    class_ids = found.class_ids[:count]
    with np.errstate(all="ignore"):
        overlap = ious(boxes[:, :, None], boxes[:, None]) > _SAME_OBJECT_IOU
    are_same = overlap & (class_ids[:, None] == class_ids)
    duplicates = int(np.tril(are_same, -1).any(axis=1).sum())
    if duplicates < max(_MIN_DUPLICATES, count / 2):
        return None
    message = f"{duplicates} of the best {count} detections repeat a better one, as they do before NMS."
    return Finding("not_suppressed", message, is_proof=_has_a_row_for_every_cell(plan, rows))


def _has_a_row_for_every_cell(plan: Plan, rows: int) -> bool:
    canvas = cast(Canvas, plan.canvas)
    size = canvas.size
    if any(rows == anchors * count_cells(size, strides) for anchors in (1, 3) for strides in PYRAMIDS):
        return True
    return rows > MAX_FINISHED_ROWS and bool(list_yolo_sizes(rows, (1, 3)))
