"""From one image's survivors to its detections: threshold, order, suppress and cap."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boxwright.allowance import allowance
from boxwright.arrays import Array, blame
from boxwright.calls.selecting import MOST_MATRIX_CANDIDATES, crowding_refusal
from boxwright.cpu.matrix_nms import decay_factors
from boxwright.cpu.ranking import Ranking, descending
from boxwright.cpu.suppression import FEW, Suppressor, suppress_few
from boxwright.cpu.survivors import Candidates, HugeBoxError, Survivors
from boxwright.families.spec import RowPlaces
from boxwright.options import Options

_SMALLEST_BLOCK, _LARGEST_BLOCK = 256, 1024
_NOT_WORTH_A_BLOCK = 500  # so many more candidates in one block cost less than starting another


class Selected(NamedTuple):
    """One image's `K` detections, in the coordinates that they were decoded in."""

    at: Array
    """Positions among the survivors."""
    boxes: Array  # [4, K]
    scores: Array
    class_ids: Array
    class_scores: Array | None
    truncated: bool


def select(
    survivors: Survivors, options: Options, background: int | None, locate: Callable[[int], RowPlaces]
) -> Selected:
    """`locate` finds a row's inputs, in order to refuse them."""

    if (unsound := survivors.first_unsound()) is not None:
        raise locate(survivors.rows.item(unsound)).unsound()

    candidates = _candidates(survivors, options, background)
    try:
        if options.nms == "matrix":
            candidates = _decayed(candidates, survivors, options)
        kept, boxes = _keep(candidates, survivors.boxes, options)
    except HugeBoxError as error:
        refusal = blame(locate(survivors.rows.item(error.at)).box)
        if options.nms == "matrix":
            raise refusal from None
        candidates = _ahead_of(error.at, candidates)
        kept, boxes = _keep(candidates, survivors.boxes, options)
        if len(kept) <= options.max_detections:  # otherwise the answer was settled before the huge box's turn
            raise refusal from None
    truncated = len(kept) > options.max_detections
    if truncated:
        kept, boxes = kept[: options.max_detections], boxes[:, : options.max_detections]
    at = candidates.at[kept]
    class_scores = survivors.class_scores(at) if options.return_class_scores else None
    return Selected(at, boxes, candidates.scores[kept], candidates.class_ids[kept], class_scores, truncated)


def _candidates(survivors: Survivors, options: Options, background: int | None) -> Candidates:
    allowance().check_candidates(len(survivors.rows) * (survivors.num_classes if options.multi_label else 1))
    if not options.multi_label:
        return _passing(survivors.best(), options, survivors.num_classes, background)
    candidates = survivors.reaching(options.lowest_threshold(survivors.num_classes))
    if survivors.reaches_exactly and background is None and not options.by_class:
        return candidates
    return _passing(candidates, options, survivors.num_classes, background)


def _passing(candidates: Candidates, options: Options, num_classes: int, background: int | None = None) -> Candidates:
    at, class_ids, scores = candidates
    if len(at) and options.by_class:
        passes = scores >= options.thresholds(num_classes).astype(scores.dtype)[class_ids]
    else:
        passes = scores >= options.score_threshold
    if background is not None:
        passes &= class_ids != background
    chosen = passes.nonzero()[0]
    return Candidates(at[chosen], class_ids[chosen], scores[chosen]) if len(chosen) < len(at) else candidates


def _decayed(candidates: Candidates, survivors: Survivors, options: Options) -> Candidates:
    """The candidates that still reach their thresholds after Matrix NMS, with their new scores."""
    at, class_ids, scores = candidates
    groups = np.zeros_like(class_ids) if options.class_agnostic else class_ids
    if (crowded := np.bincount(groups) > MOST_MATRIX_CANDIDATES).any():
        raise crowding_refusal(options, int(crowded.argmax()))
    order, scores = descending(scores), scores.copy()
    scores[order] *= decay_factors(survivors.boxes(at).take(order, axis=1), groups[order])
    return _passing(Candidates(at, class_ids, scores), options, survivors.num_classes)


def _ahead_of(survivor: int, candidates: Candidates) -> Candidates:
    """The candidates that rank before every one of that survivor's."""
    order = descending(candidates.scores)
    ahead = np.sort(order[: (candidates.at[order] == survivor).argmax()])
    return Candidates(*(column[ahead] for column in candidates))


def _keep(candidates: Candidates, boxes_of: Callable[[Array], Array], options: Options) -> tuple[Array, Array]:
    """The candidates that NMS keeps, best first, and their `[4, K]` boxes.

    A candidate's fate depends only on better ones, so the rest need not be sorted or decoded once one more
    than `max_detections` is kept.
    """
    at, class_ids, scores = candidates
    groups = np.zeros_like(class_ids) if options.class_agnostic else class_ids
    wanted = options.max_detections + 1
    if options.nms != "greedy" or len(at) <= 1:
        order = descending(scores)[:wanted]
        return order, boxes_of(at[order])
    if len(at) <= FEW:
        order = descending(scores)
        boxes = boxes_of(at[order])
        winners = suppress_few(boxes, groups[order], options.iou_threshold)
        return order[winners], boxes.take(winners, axis=1)

    ranking, suppressor = Ranking(scores), Suppressor(options.iou_threshold)
    kept, kept_boxes, candidates_a_winner = [], [], 1.5
    while wanted > 0 and len(ranking):
        size = max(int(1.5 * candidates_a_winner * wanted), _SMALLEST_BLOCK)
        block = ranking.take(min(size if len(ranking) > size + _NOT_WORTH_A_BLOCK else len(ranking), _LARGEST_BLOCK))
        boxes = boxes_of(at[block])
        winners = suppressor.admit(boxes, groups[block])
        kept.append(block[winners])
        kept_boxes.append(boxes.take(winners, axis=1))
        wanted, candidates_a_winner = wanted - len(winners), len(block) / max(len(winners), 1)
    return np.concatenate(kept), np.concatenate(kept_boxes, axis=1)
