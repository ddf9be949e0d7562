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
    | {"already_decoded", "not_decoded", "input_size", "not_suppressed", "background", "no_objectness"}
)
"""Of the warnings that `check_heads` can give."""

_checked_on_gpu: WeakSet[Layout] = WeakSet()


def check_heads(plan: Plan, arrays: Sequence[Stored], results: Sequence[Detections]) -> tuple[Notice, ...]:
    """Return at most one warning each about the scores, the boxes, the input size and duplicates.

    Heads on a GPU must be fetched for this, so only a spec's first are: the rest come from the same graph.
    """
    rows, subjects = plan.prepared.get(_prepare_checks) or plan.prepare(_prepare_checks, arrays)
    found = check_duplicates(results, rows, remedy) if (remedy := plan.layout.duplicates_remedy) else ()
    for array in arrays:
        if type(array) is GpuTensor:
            if plan.layout in _checked_on_gpu:
                return found
            _checked_on_gpu.add(plan.layout)
            return check_heads(plan, list(map(fetch_to_host, arrays)), results)
    for checks in subjects:
        for check in checks:
            if notice := check(arrays):
                found += (notice,) if all(notice.code != other.code for other in found) else ()
                break
    return found


def _prepare_checks(plan: Plan, arrays: Sequence[Stored]) -> tuple[int, list[list[Check]]]:
    """Return an image's rows, and the checks by subject. Of each subject's, the first to object is heard."""
    finders = (list_score_checks, list_size_checks, list_box_checks) if plan.has_sparse_heads or arrays[0].size else ()
    return sum(plan.count_rows(arrays)), [checks for find in finders if (checks := list(find(plan, arrays)))]
