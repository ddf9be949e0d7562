"""Notice heads that fit their spec's shapes, but whose values say that the spec is wrong.

Each check has a probe, which reads a few values and clears nearly all right input, so that pays almost nothing.
"""

from collections.abc import Sequence
from weakref import WeakSet

from boxwright.base.gpu_tensors import GpuTensor, fetch_to_host
from boxwright.diagnosis.box_checks import list_box_checks
from boxwright.diagnosis.duplicates import check_duplicates
from boxwright.diagnosis.notices import Check, Notice
from boxwright.diagnosis.score_checks import list_score_checks
from boxwright.diagnosis.size_checks import list_size_checks
from boxwright.plan import Plan
from boxwright.results.detections import Detections
from boxwright.specs.heads import Stored
from boxwright.specs.layout import Layout

CODES = frozenset(
    {"already_activated", "not_activated", "coarse_scores", "heads_swapped", "already_normalized", "not_normalized"}
    | {"already_decoded", "not_decoded", "input_size", "not_suppressed", "background"}
)
"""Of the warnings that `check_heads` can give."""

_FEWEST_ROWS = 16  # a head with fewer is not full of anything
_checked_on_gpu: WeakSet[Layout] = WeakSet()


def check_heads(plan: Plan, arrays: Sequence[Stored], results: Sequence[Detections]) -> tuple[Notice, ...]:
    """Return at most one warning each about the scores, the boxes, the input size and duplicates.

    Heads on a GPU must be fetched for this, so only a spec's first are: the rest come from the same graph.
    """
    found: tuple[Notice, ...] = ()
    if (remedy := plan.layout.duplicates_remedy) and plan.heads[0].count_rows(arrays[0]) >= _FEWEST_ROWS:
        found = check_duplicates(results, remedy)
    for array in arrays:
        if type(array) is GpuTensor:
            if plan.layout in _checked_on_gpu:
                return found
            _checked_on_gpu.add(plan.layout)
            return check_heads(plan, list(map(fetch_to_host, arrays)), results)
    for checks in plan.prepared.get(_prepare_checks) or plan.prepare(_prepare_checks, arrays):
        for check in checks:
            if notice := check(arrays):
                found += (notice,) if all(notice.code != other.code for other in found) else ()
                break
    return found


def _prepare_checks(plan: Plan, arrays: Sequence[Stored]) -> list[list[Check]]:
    """Return the checks by subject. Of each subject's, the first to object is heard."""
    if not (plan.has_sparse_heads or arrays[0].size):
        return [[]]
    return [list(find(plan, arrays)) for find in (list_score_checks, list_size_checks, list_box_checks)]
