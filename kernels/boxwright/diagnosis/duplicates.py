"""Notice many boxes on one object, from a model that should need no NMS."""

import math
from collections.abc import Sequence

import numpy as np

from boxwright.base.maths import ious
from boxwright.diagnosis.notices import Notice
from boxwright.results.detections import Detections

_CONFIDENT, _SAME_OBJECT = 0.25, 0.7  # a score, and an IoU
_FEWEST_ROWS, _FEWEST_DUPLICATES, _MOST_COMPARED = 16, 3, 256
_MOST_FINISHED = 300  # a head with more rows is more suspect, and is probed further


def check_duplicates(results: Sequence[Detections], rows: int, remedy: str) -> tuple[Notice, ...]:
    """Judge by the first image that has a few confident detections. Even a sound model repeats its doubtful ones."""
    for found in results if rows >= _FEWEST_ROWS else ():
        if len(scores := found.scores) > _FEWEST_DUPLICATES and scores.item(_FEWEST_DUPLICATES) >= _CONFIDENT:
            # Duplicates are neighbours when boxes are sorted by their left edges.
            left = top = -math.inf
            for x1, y1, x2, y2 in sorted(found.boxes[: 6 if rows <= _MOST_FINISHED else 24].tolist()):
                if x1 - left < 0.1 * (x2 - x1) and abs(y1 - top) < 0.1 * (y2 - y1):
                    return _compare_all(found, remedy)
                left, top = x1, y1
            break
    return ()


def _compare_all(found: Detections, remedy: str) -> tuple[Notice, ...]:
    if found.rotated_boxes is not None:  # the hulls of neighbours may be nearly the same
        return ()
    count = min(int((found.scores >= _CONFIDENT).sum()), _MOST_COMPARED)
    boxes, class_ids = found.boxes[:count].T.astype(np.float64), found.class_ids[:count]
    with np.errstate(all="ignore"):
        are_same = (ious(boxes[:, :, None], boxes[:, None]) > _SAME_OBJECT) & (class_ids[:, None] == class_ids)
    duplicates = int(np.tril(are_same, -1).any(axis=1).sum())
    if duplicates < max(_FEWEST_DUPLICATES, count / 2):
        return ()
    message = f"{duplicates} of the best {count} detections repeat a better one, as they do before NMS."
    return (Notice("not_suppressed", f"{message} {remedy}"),)
