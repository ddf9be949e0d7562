"""From a batch's heads to its kept rows: gate, score, threshold, order, suppress, cap, and go back to the image."""

from typing import NamedTuple

import numpy as np

from boxwright.backends.backend import KeptRows
from boxwright.backends.numpy.decoder import Survivors, gate_level
from boxwright.backends.numpy.suppression import find_decay_factors, suppress
from boxwright.base.arrays import Array
from boxwright.base.budget import Budget
from boxwright.diagnosis.faults import Fault, FaultError
from boxwright.plan import MOST_MATRIX_CANDIDATES, Plan
from boxwright.results.images import to_image
from boxwright.specs.heads import Stored

_FIRST_BLOCK, _GROWTH = 512, 4


class Candidates(NamedTuple):
    """Pairs of a survivor and a class, as parallel arrays."""

    survivors: Array
    """Positions among the survivors."""
    class_ids: Array
    scores: Array

    def take(self, positions: Array) -> "Candidates":
        return Candidates(*(column[positions] for column in self))

    def rank(self) -> "Candidates":
        """Return them best first. A tie goes to the lower row, and then to the lower class."""
        return self.take(np.lexsort((self.class_ids, self.survivors, -self.scores)))


def select_rows(plan: Plan, arrays: list[Stored], fits: Array | None, budget: Budget) -> list[KeptRows]:
    with np.errstate(all="ignore"):  # overflow is routine, as in sigmoid(-100), and the results are checked
        return [_select_image(plan, arrays, image, fits, budget) for image in range(len(arrays[0]))]


def _select_image(plan: Plan, arrays: list[Stored], image: int, fits: Array | None, budget: Budget) -> KeptRows:
    options, levels = plan.options, plan.layout.levels
    passing = [gate_level(plan, arrays, level, image) for level in levels]
    budget.check_candidates(sum(map(len, passing)) * (levels[0].classes.length if options.multi_label else 1))
    survivors = Survivors(plan, arrays, image, passing)
    if (row := survivors.first_faulty_row()) is not None:
        raise FaultError(Fault.NON_FINITE_ROW, image, row)

    candidates = _list_candidates(plan, survivors).rank()
    if options.nms == "matrix":
        candidates = _decay_scores(plan, survivors, candidates, image, budget).rank()
    kept, boxes = _keep_best(plan, survivors, candidates, image, budget)
    truncated = len(kept) > options.max_detections
    candidates, boxes = candidates.take(kept[: options.max_detections]), boxes[:, : options.max_detections].T.copy()

    if fits is not None:
        boxes = to_image(boxes, fits[image])
        if not np.isfinite(boxes).all():
            raise FaultError(Fault.TINY_SCALE, image)
    if plan.canvas and options.clip:
        size = plan.canvas[:2] if fits is None else fits[image, 4:]
        boxes = boxes.clip(0, np.tile(size, 2).astype(plan.real))
        has_sides = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        candidates, boxes = candidates.take(has_sides), boxes[has_sides]
    positions, class_ids, scores = candidates
    class_scores = survivors.class_scores(positions) if options.return_class_scores else None
    return KeptRows(boxes, scores, class_ids, truncated, class_scores, survivors.rows[positions])


def _list_candidates(plan: Plan, survivors: Survivors) -> Candidates:
    """Pair each row with the class that it names, or with all classes, or with that of its highest raw value."""
    scores, background = survivors.scores, plan.layout.background
    if survivors.class_ids is not None:
        positions = np.flatnonzero(survivors.class_ids >= 0)
        return _apply_thresholds(
            plan, Candidates(positions, survivors.class_ids[positions].astype(np.int64), scores[positions, 0])
        )
    if plan.options.multi_label:
        reaching = np.flatnonzero(scores >= plan.score_type(plan.lowest_threshold))
        positions, class_ids = np.divmod(reaching, scores.shape[1])
    elif background is None:
        positions, class_ids = np.arange(len(scores)), survivors.values.argmax(axis=1)
    else:
        positions, class_ids = np.arange(len(scores)), np.delete(survivors.values, background, axis=1).argmax(axis=1)
        class_ids += class_ids >= background
    return _apply_thresholds(plan, Candidates(positions, class_ids, scores[positions, class_ids]))


def _apply_thresholds(plan: Plan, candidates: Candidates) -> Candidates:
    _, class_ids, scores = candidates
    thresholds = plan.thresholds()[class_ids] if plan.options.by_class else plan.score_type(plan.lowest_threshold)
    passes = scores >= thresholds
    if plan.layout.background is not None:
        passes &= class_ids != plan.layout.background
    return candidates.take(passes)


def _groups_of(plan: Plan, candidates: Candidates) -> Array:
    return np.zeros_like(candidates.class_ids) if plan.options.class_agnostic else candidates.class_ids


def _are_huge(plan: Plan, boxes: Array) -> Array:
    are_huge: Array = ~(np.abs(boxes).max(axis=0) < plan.largest_coordinate)
    return are_huge


def _decay_scores(plan: Plan, survivors: Survivors, ranked: Candidates, image: int, budget: Budget) -> Candidates:
    """Return the candidates that still reach their thresholds after Matrix NMS, with their new scores."""
    groups = _groups_of(plan, ranked)
    if (is_crowded := np.bincount(groups) > MOST_MATRIX_CANDIDATES).any():
        raise FaultError(Fault.CROWDED_CLASS, image, int(is_crowded.argmax()))
    boxes = survivors.boxes(ranked.survivors)
    if (are_huge := _are_huge(plan, boxes)).any():
        raise FaultError(Fault.HUGE_BOX, image, int(survivors.rows[ranked.survivors[are_huge].min()]))
    return _apply_thresholds(plan, ranked._replace(scores=ranked.scores * find_decay_factors(boxes, groups, budget)))


def _keep_best(plan: Plan, survivors: Survivors, ranked: Candidates, image: int, budget: Budget) -> tuple[Array, Array]:
    """Return the positions of the candidates that NMS keeps, and their `[4, K]` boxes.

    A candidate's fate depends only on better ones. So they are taken in growing blocks, and the rest are never decoded
    once one more than `max_detections` is kept.
    """
    options, groups = plan.options, _groups_of(plan, ranked)
    kept, boxes, start, size = np.empty(0, np.intp), np.empty((4, 0), plan.real), 0, _FIRST_BLOCK
    while start < len(groups) and len(kept) <= options.max_detections:
        block = np.arange(start, min(start + size, len(groups)))
        new_boxes, already_kept = survivors.boxes(ranked.survivors[block]), len(kept)
        are_huge = _are_huge(plan, new_boxes)
        usable = int(are_huge.argmax()) if are_huge.any() else len(block)
        kept, boxes = np.concatenate([kept, block[:usable]]), np.concatenate([boxes, new_boxes[:, :usable]], axis=1)
        if options.nms == "greedy":
            winners = suppress(boxes, groups[kept], already_kept, options.iou_threshold, budget)
            kept, boxes = kept[winners], boxes.take(winners, axis=1)
        if usable < len(block) and len(kept) <= options.max_detections:  # the answer was not settled before its turn
            raise FaultError(Fault.HUGE_BOX, image, int(survivors.rows[ranked.survivors[block[usable]]]))
        start, size = start + size, size * _GROWTH
    return kept, boxes
