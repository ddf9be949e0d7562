"""From one image's survivors to its detections: threshold, order, suppress and cap."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from boxwright.arrays import Array, blame, first_not_finite
from boxwright.cpu.suppression import Suppressor
from boxwright.cpu.survivors import Survivors
from boxwright.detections import Detections
from boxwright.families.spec import RowPlaces
from boxwright.options import Options

_SMALLEST_BLOCK, _LARGEST_BLOCK = 128, 1024
_LARGEST_COORDINATE = {np.dtype(np.float32): 1e18, np.dtype(np.float64): 1e150}
"""Beyond these, the sum of two areas may overflow."""


class _Candidates(NamedTuple):
    """Ordered by row and then by class, which is how ties are broken."""

    at: Array  # positions among the survivors
    class_ids: Array
    scores: Array


def select(
    survivors: Survivors, options: Options, background: int | None, locate: Callable[[int], RowPlaces]
) -> Detections:
    """Return the detections, with their rows as `indices`. `locate` finds a row's inputs, to refuse them."""
    rows, scores = survivors.rows, survivors.scores
    if scores.size and not scores.max() < np.inf:
        places = locate(int(rows[(scores < np.inf).all(axis=1).argmin()]))
        raise blame([place for place in places.scores if place.value != -np.inf], places.box)

    def boxes_of(at: Array) -> Array:
        boxes = survivors.boxes(at)
        sound = np.abs(boxes) < _LARGEST_COORDINATE[boxes.dtype]
        if not sound.all():
            raise blame(locate(int(rows[at[sound.all(axis=0).argmin()]])).box)
        return boxes

    candidates = _candidates(survivors, options, background)
    kept, boxes = _keep(candidates, boxes_of, options)
    truncated = len(kept) > options.max_detections
    kept, boxes = kept[: options.max_detections], boxes[:, : options.max_detections]
    at = candidates.at[kept]
    class_scores = np.ascontiguousarray(scores[at]) if options.return_class_scores else None
    if class_scores is not None and (position := first_not_finite(class_scores)):
        raise blame(locate(int(rows[at[position[0]]])).scores)
    class_ids, kept_scores = candidates.class_ids[kept], candidates.scores[kept]
    return Detections(boxes.T.copy(), kept_scores, class_ids, truncated, None, class_scores, rows[at])


def _candidates(survivors: Survivors, options: Options, background: int | None) -> _Candidates:
    scores = survivors.scores
    if not scores.size:
        return _Candidates(survivors.rows, survivors.rows, scores.reshape(0))
    count, num_classes = scores.shape
    thresholds = _thresholds(options, num_classes, background, scores.dtype)
    if options.multi_label:
        at, class_ids = np.divmod((scores >= thresholds).ravel().nonzero()[0], num_classes)
        return _Candidates(at, class_ids, scores[at, class_ids])
    best = survivors.best_classes()
    best_scores = scores[np.arange(count), best]
    at = (best_scores >= thresholds[best]).nonzero()[0]
    return _Candidates(at, best[at], best_scores[at])


def _thresholds(options: Options, num_classes: int, background: int | None, dtype: np.dtype[np.floating]) -> Array:
    """`[C]`: each class's threshold, or infinity if it is not wanted."""
    thresholds = np.full(num_classes, options.score_threshold, dtype)
    for class_id, threshold in options.class_thresholds.items():
        thresholds[class_id] = threshold
    if options.classes is not None:
        unwanted = np.ones(num_classes, bool)
        unwanted[list(options.classes)] = False
        thresholds[unwanted] = np.inf
    if background is not None:
        thresholds[background] = np.inf
    return thresholds


def _keep(candidates: _Candidates, boxes_of: Callable[[Array], Array], options: Options) -> tuple[Array, Array]:
    """The candidates that survive NMS, best first, and their `[4, K]` boxes.

    A candidate's fate depends only on better ones, so the rest need not be sorted or decoded once there
    is one survivor more than `max_detections`.
    """
    if not len(candidates.at):
        return candidates.at, boxes_of(candidates.at)
    suppressor = Suppressor(options.iou_threshold) if options.nms == "greedy" else None
    missing = options.max_detections + 1
    kept, kept_boxes = [], []
    for block in _best_first(candidates.scores, 2 * missing):
        boxes = boxes_of(candidates.at[block])
        if suppressor:
            winners = suppressor.admit(boxes, 0 if options.class_agnostic else candidates.class_ids[block])
            block, boxes = block[winners], boxes.take(winners, axis=1)
        kept.append(block)
        kept_boxes.append(boxes)
        missing -= len(block)
        if missing <= 0:
            break
    return np.concatenate(kept), np.concatenate(kept_boxes, axis=1)


def _best_first(scores: Array, expected: int) -> Iterator[Array]:
    """Yield blocks of positions by descending score, and in their own order on a tie.

    `expected` is how many the caller is likely to want. Scores are sorted only a little ahead of need.
    """
    size = min(max(expected, _SMALLEST_BLOCK), _LARGEST_BLOCK)
    waiting, ahead = np.arange(len(scores)), max(expected, size)
    while len(waiting):
        values = scores[waiting]
        if len(waiting) > 2 * ahead:
            best = values >= np.partition(values, -ahead)[-ahead]
            tranche, values, waiting = waiting[best], values[best], waiting[~best]
        else:
            tranche, waiting = waiting, waiting[:0]
        tranche = tranche[np.argsort(-values, kind="stable")]
        while len(tranche):
            yield tranche[:size]
            tranche, size = tranche[size:], min(2 * size, _LARGEST_BLOCK)
        ahead *= 4
