"""From a batch's heads to its kept rows: filter, score, threshold, suppress, cap, and go back to the image."""

import numpy as np

from boxwright.core.budget import UNLIMITED, Budget
from boxwright.core.images import to_image
from boxwright.core.tensors import Array
from boxwright.postprocess.heads import Stored
from boxwright.postprocess.job import KeptRows
from boxwright.postprocess.numpy.decoder import FilteredRows, filter_level, list_candidates
from boxwright.postprocess.numpy.suppression import Suppressor
from boxwright.postprocess.plan import Plan
from boxwright.postprocess.statuses import Status, StatusError

# Both are measured upper bounds.
_COPIES_PER_VALUE = 4
_BYTES_PER_CANDIDATE = 88


def select_rows(plan: Plan, arrays: list[Stored], transforms: Array | None, budget: Budget) -> list[KeptRows]:
    """Run a plan in NumPy, and return each image's kept rows. `transforms` is `[N, 6]`, or None for input pixels."""
    with np.errstate(all="ignore"):  # Overflow is routine, as in sigmoid(-100), and the results are checked.
        return [_select_image(plan, arrays, image, transforms, budget) for image in range(len(arrays[0]))]


def _select_image(plan: Plan, arrays: list[Stored], image: int, transforms: Array | None, budget: Budget) -> KeptRows:
    options = plan.options
    passing = [filter_level(plan, arrays, level, image) for level in plan.layout.levels]
    if budget is not UNLIMITED:
        _check_budget(plan, sum(map(len, passing)), budget)
    rows = FilteredRows(plan, arrays, image, passing)
    invalid_row = rows.first_invalid_row()
    if invalid_row is not None:
        raise StatusError(Status.NON_FINITE_ROW, image, invalid_row)

    kept, shapes = Suppressor(plan, rows, image, budget).run(list_candidates(plan, rows))
    truncated = len(kept.scores) > options.max_detections
    if truncated:
        kept = kept.take(np.arange(options.max_detections))
    boxes = shapes[:4, : options.max_detections].T.copy()

    if transforms is not None:
        boxes = to_image(boxes, transforms[image])
        if not np.isfinite(boxes).all():
            raise StatusError(Status.TINY_SCALE, image)
    if plan.canvas and plan.clips:
        size = plan.canvas[:2] if transforms is None else transforms[image, 4:]
        boxes = boxes.clip(0, np.tile(size, 2).astype(plan.real))
        has_sides = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        kept = kept.take(has_sides)
        boxes = boxes[has_sides]
    class_scores = rows.class_scores(kept.filtered_rows) if options.return_class_scores else None
    return KeptRows(boxes, kept.scores, kept.class_ids, truncated, class_scores, rows.numbers[kept.filtered_rows])


def _check_budget(plan: Plan, num_rows: int, budget: Budget) -> None:
    """Reject a request that cannot afford to decode `num_rows` filtered rows."""
    level = plan.layout.levels[0]
    candidates = num_rows * (level.classes.length if plan.options.multi_label else 1)
    value_bytes = num_rows * sum(span.length for span in level if span) * np.dtype(plan.real).itemsize
    budget.check_candidates(candidates)
    budget.check_memory(value_bytes * _COPIES_PER_VALUE + candidates * _BYTES_PER_CANDIDATE)
    budget.check_time()
