"""From a batch's heads to its kept rows: gate, score, threshold, order, suppress, cap, and go back to the image."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from boxwright.core.budget import UNLIMITED, Budget
from boxwright.core.images import to_image
from boxwright.core.sweep_index import SweepIndex
from boxwright.core.tensors import Array
from boxwright.postprocess.heads import Stored
from boxwright.postprocess.job import KeptRows
from boxwright.postprocess.numpy.decoder import FilteredRows, filter_level
from boxwright.postprocess.numpy.suppression import find_decay_factors, suppress, suppress_fast
from boxwright.postprocess.plan import MAX_MATRIX_CANDIDATES, Plan
from boxwright.postprocess.statuses import Status, StatusError

_SMALLEST_BLOCK = 512
_MAX_BLOCK = 2**16  # NMS takes some 200 bytes for each box of a block
_COPIES_OF_A_VALUE, _BYTES_FOR_A_CANDIDATE = 4, 88  # at most, by measurement


class Candidates(NamedTuple):
    """Pairs of a survivor and a class, as parallel arrays, in the order of their rows and then of their classes."""

    survivors: Array
    """Positions among the survivors."""
    class_ids: Array
    scores: Array

    def take(self, positions: Array) -> "Candidates":
        return Candidates(self.survivors[positions], self.class_ids[positions], self.scores[positions])


def select_rows(plan: Plan, arrays: list[Stored], fits: Array | None, budget: Budget) -> list[KeptRows]:
    with np.errstate(all="ignore"):  # overflow is routine, as in sigmoid(-100), and the results are checked
        return [_select_image(plan, arrays, image, fits, budget) for image in range(len(arrays[0]))]


def _select_image(plan: Plan, arrays: list[Stored], image: int, fits: Array | None, budget: Budget) -> KeptRows:
    options, levels = plan.options, plan.layout.levels
    passing = [filter_level(plan, arrays, level, image) for level in levels]
    if budget is not UNLIMITED:
        _check_room(plan, sum(map(len, passing)), budget)
    survivors = FilteredRows(plan, arrays, image, passing)
    if (row := survivors.first_faulty_row()) is not None:
        raise StatusError(Status.NON_FINITE_ROW, image, row)

    candidates = _list_candidates(plan, survivors)
    if options.nms == "matrix":
        candidates = _decay_scores(plan, survivors, candidates, image, budget)
    kept, boxes = _keep_best(plan, survivors, candidates, image, budget)
    truncated = len(kept) > options.max_detections
    candidates, boxes = candidates.take(kept[: options.max_detections]), boxes[:4, : options.max_detections].T.copy()

    if fits is not None:
        boxes = to_image(boxes, fits[image])
        if not np.isfinite(boxes).all():
            raise StatusError(Status.TINY_SCALE, image)
    if plan.canvas and plan.clips:
        size = plan.canvas[:2] if fits is None else fits[image, 4:]
        boxes = boxes.clip(0, np.tile(size, 2).astype(plan.real))
        has_sides = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        candidates, boxes = candidates.take(has_sides), boxes[has_sides]
    positions, class_ids, scores = candidates
    class_scores = survivors.class_scores(positions) if options.return_class_scores else None
    return KeptRows(boxes, scores, class_ids, truncated, class_scores, survivors.rows[positions])


def _check_room(plan: Plan, survivors: int, budget: Budget) -> None:
    candidates = survivors * (plan.layout.levels[0].classes.length if plan.options.multi_label else 1)
    values = survivors * sum(span.length for span in plan.layout.levels[0] if span)
    budget.check_candidates(candidates)
    budget.check_memory(
        values * _COPIES_OF_A_VALUE * np.dtype(plan.real).itemsize + candidates * _BYTES_FOR_A_CANDIDATE
    )
    budget.check_time()


def _list_candidates(plan: Plan, survivors: FilteredRows) -> Candidates:
    """Pair each row with the class that it names, or with all classes, or with that of its highest raw value."""
    scores, background = survivors.scores, plan.layout.background
    if survivors.class_ids is not None:
        positions = np.flatnonzero(survivors.class_ids >= 0)
        return _apply_thresholds(
            plan, Candidates(positions, survivors.class_ids[positions].astype(np.int64), scores[positions, 0])
        )
    if plan.options.multi_label:
        reaching = (scores >= plan.score_type(plan.lowest_threshold)).ravel().nonzero()[0]
        return _apply_thresholds(plan, Candidates(*np.divmod(reaching, scores.shape[1]), scores.take(reaching)))
    if background is None:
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
    return candidates if passes.all() else candidates.take(passes.nonzero()[0])


def _groups_of(plan: Plan, candidates: Candidates) -> Array:
    return np.zeros_like(candidates.class_ids) if plan.options.class_agnostic else candidates.class_ids


def _are_huge(plan: Plan, boxes: Array) -> Array:
    are_huge: Array = ~(np.abs(boxes[:4]).max(axis=0) < plan.largest_coordinate)
    return are_huge


def _rank(scores: Array) -> Array:
    """Return the scores' positions, best first. A tie goes to the lower position."""
    return (-scores).argsort(kind="stable")


def _rank_in_blocks(scores: Array, size: int) -> Iterator[Array]:
    """Yield `_rank(scores)` in blocks that double from `size` up to a limit, sorting no further than is asked for."""
    done, largest = 0, max(size, _MAX_BLOCK)
    while done < len(scores):
        if done + size < len(scores):
            least = np.partition(scores, -done - size)[-done - size]
            best = (scores >= least).nonzero()[0]
            ranked = best[_rank(scores[best])[done : done + size]]
        else:
            ranked = _rank(scores)[done:]
        for start in range(0, len(ranked), largest):
            yield ranked[start : start + largest]
        done, size = done + size, 2 * size


def _decay_scores(
    plan: Plan, survivors: FilteredRows, candidates: Candidates, image: int, budget: Budget
) -> Candidates:
    """Return the candidates that still reach their thresholds after Matrix NMS, with their new scores."""
    groups, boxes = _groups_of(plan, candidates), survivors.boxes(candidates.survivors)
    if (is_crowded := np.bincount(groups) > MAX_MATRIX_CANDIDATES).any():
        raise StatusError(Status.CROWDED_CLASS, image, int(is_crowded.argmax()))
    if (are_huge := _are_huge(plan, boxes)).any():
        raise StatusError(Status.HUGE_BOX, image, int(survivors.rows[candidates.survivors[are_huge.argmax()]]))
    order, scores = _rank(candidates.scores), candidates.scores.copy()
    scene = SweepIndex(boxes.take(order, axis=1), groups[order], plan.options.overlap, 0, budget)
    scores[order] *= find_decay_factors(scene, plan.real)
    return _apply_thresholds(plan, candidates._replace(scores=scores))


def _keep_best(
    plan: Plan, survivors: FilteredRows, candidates: Candidates, image: int, budget: Budget
) -> tuple[Array, Array]:
    """Return the positions, best first, of the candidates that NMS keeps, and their boxes.

    A candidate's fate depends only on better ones. So they are taken in growing blocks, and the rest are never sorted
    or decoded once one more than `max_detections` is kept.
    """
    options, groups = plan.options, _groups_of(plan, candidates)
    kept, boxes = seen, seen_boxes = np.empty(0, np.intp), np.empty((4 + (survivors.angles is not None), 0), plan.real)
    for block in _rank_in_blocks(candidates.scores, max(options.max_detections + 1, _SMALLEST_BLOCK)):
        budget.check_time()
        new_boxes, earlier = survivors.boxes(candidates.survivors[block]), len(seen)
        are_huge = _are_huge(plan, new_boxes)
        usable = int(are_huge.argmax()) if are_huge.any() else len(block)
        seen = np.concatenate([seen, block[:usable]])
        seen_boxes = np.concatenate([seen_boxes, new_boxes[:, :usable]], axis=1)
        if options.nms in ("greedy", "fast"):
            scene = SweepIndex(seen_boxes, groups[seen], options.overlap, options.iou_threshold, budget)
        if options.nms == "fast":  # whose losers stay among the rivals
            winners = suppress_fast(scene, earlier)
            kept, boxes = np.concatenate([kept, seen[winners]]), np.hstack([boxes, seen_boxes.take(winners, axis=1)])
        else:
            if options.nms == "greedy":
                winners = suppress(scene, earlier)
                seen, seen_boxes = seen[winners], seen_boxes.take(winners, axis=1)
            kept, boxes = seen, seen_boxes
        if len(kept) > options.max_detections:
            break
        if usable < len(block):  # the answer was not settled before its turn
            raise StatusError(Status.HUGE_BOX, image, int(survivors.rows[candidates.survivors[block[usable]]]))
    return kept, boxes
