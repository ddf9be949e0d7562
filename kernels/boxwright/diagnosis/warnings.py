"""Find what speaks against a spec in heads that have the shapes that it implies.

Each check has a probe, which reads a few values and clears nearly all right input, so that pays almost nothing.
"""

from collections.abc import Sequence

from boxwright.diagnosis.box_checks import list_box_checks
from boxwright.diagnosis.column_checks import list_column_checks
from boxwright.diagnosis.notices import Check, Finding
from boxwright.diagnosis.result_checks import check_results
from boxwright.diagnosis.score_checks import list_score_checks, list_step_checks
from boxwright.diagnosis.size_checks import list_size_checks
from boxwright.plan import Plan
from boxwright.results.detections import Detections
from boxwright.specs.heads import Stored

HEAD_CODES = frozenset(
    {
        "already_activated",
        "not_activated",
        "coarse_scores",
        "heads_swapped",
        "background",
        "no_objectness",
        "class_ids",
        "already_normalized",
        "not_normalized",
        "already_decoded",
        "not_decoded",
        "box_format",
        "input_size",
    }
)
"""The codes of the findings that the heads give alone, without their results."""
CODES = HEAD_CODES | {"not_suppressed"}
"""The codes of all findings."""


def check_heads(plan: Plan, arrays: Sequence[Stored], results: Sequence[Detections]) -> list[Finding]:
    """Return what the heads, which must be on the host, and any of their results show against the plan's spec.

    There is at most one finding of each code.
    """
    checks = plan.prepared.get(_list_checks)
    if checks is None:
        checks = plan.prepare(_list_checks, arrays)
    findings = []
    for check in checks:
        finding = check(arrays)
        if finding:
            findings.append(finding)
    finding = check_results(plan, arrays, results)
    if finding:
        findings.append(finding)
    return _keep_strongest(findings) if findings else findings


def _list_checks(plan: Plan, arrays: Sequence[Stored]) -> list[Check]:
    if not plan.has_sparse_heads and not arrays[0].size:
        return []
    subjects = list_step_checks, list_score_checks, list_column_checks, list_size_checks, list_box_checks
    return [check for list_checks in subjects for check in list_checks(plan, arrays)]


def _keep_strongest(findings: Sequence[Finding]) -> list[Finding]:
    """Keep the first finding of each code, unless a later one is a proof or shows an input size and it does not."""
    by_code: dict[str, list[Finding]] = {}
    for finding in findings:
        by_code.setdefault(finding.code, []).append(finding)
    return [max(group, key=lambda one: (one.is_proof, one.input_size is not None)) for group in by_code.values()]
