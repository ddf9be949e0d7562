"""Tell which export of a known model a file is, where exports have the same shapes and the file does not say.

The evidence is the model's output for a made-up image, and only a proof counts.
"""

from collections.abc import Sequence

import numpy as np

from boxwright.core.tensor_forms import HeadTensor
from boxwright.models.descriptions import Fields
from boxwright.postprocess.checks.findings import MAX_FRACTION
from boxwright.postprocess.checks.verdict import check_heads
from boxwright.postprocess.heads import Stored
from boxwright.postprocess.plan import Plan, plan_detect
from boxwright.specs.options import DEFAULT_OPTIONS
from boxwright.specs.parsing import parse_spec
from boxwright.specs.presets import PRESET_TABLE
from boxwright.specs.spec import Spec


def has_lookalike_exports(spec: Spec) -> bool:
    """Return whether only the values in a spec's heads can show some of its fields."""
    return _has_decoded_export(spec) or any(layout.normalized is not None for layout in spec.layouts)


def complete_export(fields: Fields, heads: Sequence[HeadTensor], batch: int) -> Fields:
    """Return a whole spec's fields, with those that the heads prove and that were left out.

    They are `normalized`, `keypoints_normalized` and, for a preset such as `ultraface`, `score_activation`.

    Raises:
        InputError: If the heads do not fit the spec.
    """

    def plan_with(fields: Fields) -> tuple[Plan, list[Stored]]:
        return plan_detect(parse_spec(fields), heads, DEFAULT_OPTIONS, [None] * batch)

    plan, arrays = plan_with(fields)
    proofs = _list_proofs(plan, arrays)
    may_be_decoded = _has_decoded_export(parse_spec(fields)) and "family" not in fields
    is_decoded = may_be_decoded and "already_decoded" in proofs
    if "normalized" not in fields and (is_decoded or _are_fractions(plan, arrays)):
        fields = {**fields, "normalized": True}
        plan, arrays = plan_with(fields)
        proofs = _list_proofs(plan, arrays)
    if may_be_decoded and "already_activated" in proofs:
        fields = {"score_activation": "none", **fields}
    if "keypoint_units" in proofs:
        fields = {"keypoints_normalized": not plan.layout.keypoints_normalized, **fields}
    return fields


def _has_decoded_export(spec: Spec) -> bool:
    return spec.preset is not None and PRESET_TABLE[spec.preset].decoded is not None


def _list_proofs(plan: Plan, arrays: Sequence[Stored]) -> set[str]:
    return {finding.code for finding in check_heads(plan, arrays, ()) if finding.is_proof}


def _are_fractions(plan: Plan, arrays: Sequence[Stored]) -> bool:
    """Return whether boxes that are read as pixels are fractions of the input size."""
    if plan.layout.normalized is not False:
        return False
    span = plan.layout.levels[0].box
    head = plan.heads[span.head]
    boxes = head.dequantize(head.view(arrays[span.head], 0, span), np.float64)
    return bool(boxes.any() and np.abs(boxes).max() <= MAX_FRACTION)
