"""Notice many boxes on one object, from a model that should need no NMS."""

from collections.abc import Sequence

import numpy as np

from boxwright.diagnosis.notices import Notice
from boxwright.results.detections import Detections

_CONFIDENT, _SAME_OBJECT = 0.25, 0.7  # a score, and an IoU
_FEWEST_DUPLICATES, _PROBED, _MOST_COMPARED = 3, 24, 256


def check_duplicates(results: Sequence[Detections], remedy: str) -> tuple[Notice, ...]:
    """Judge by the first image that has a few confident detections. Even a sound model repeats its doubtful ones."""
    for found in results:
        scores = found.scores
        if len(scores) > _FEWEST_DUPLICATES and scores.item(_FEWEST_DUPLICATES) >= _CONFIDENT:
            return _compare_all(found, remedy) if _may_have_duplicates(found) else ()
    return ()


def _may_have_duplicates(found: Detections) -> bool:
    """Duplicates are neighbours when boxes are sorted by their left edges."""
    count = min(len(found.scores), _PROBED)
    while found.scores.item(count - 1) < _CONFIDENT:
        count = max(count * 2 // 3, _FEWEST_DUPLICATES + 1)
    left = top = -np.inf
    near = 0
    for x1, y1, x2, y2 in sorted(found.boxes[:count].tolist()):
        near += x1 - left < 0.15 * (x2 - x1) and abs(y1 - top) < 0.15 * (y2 - y1)
        left, top = x1, y1
    return near > 1


def _compare_all(found: Detections, remedy: str) -> tuple[Notice, ...]:
    count = min(int((found.scores >= _CONFIDENT).sum()), _MOST_COMPARED)
    boxes, class_ids = found.boxes[:count].astype(np.float64), found.class_ids[:count]
    with np.errstate(all="ignore"):
        sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
        shared, areas = sides.clip(0).prod(axis=2), (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        are_same = (shared > _SAME_OBJECT * (areas[:, None] + areas - shared)) & (class_ids[:, None] == class_ids)
    duplicates = int(np.tril(are_same & (shared > 0), -1).any(axis=1).sum())
    if duplicates < max(_FEWEST_DUPLICATES, count / 2):
        return ()
    message = f"{duplicates} of the best {count} detections repeat a better one, as they do before NMS."
    return (Notice("not_suppressed", f"{message} {remedy}"),)
