"""Refuse a call whose heads prove its spec wrong, or else warn of what makes it doubtful.

| The heads | The field at fault | The call |
|---|---|---|
| Prove it wrong | Came from a preset, a default or a model's file | Is refused |
| Prove it wrong | Was stated by the user | Runs as stated, with a warning |
| Make it doubtful | Any | Runs, with a warning |
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from boxwright.base.gpu_tensors import GpuTensor, fetch_to_host
from boxwright.base.quantized import Quantized
from boxwright.diagnosis.mends import advise
from boxwright.diagnosis.notices import Finding, Notice
from boxwright.diagnosis.result_checks import check_results
from boxwright.diagnosis.warnings import check_heads
from boxwright.errors import SpecMismatchError
from boxwright.plan import Plan, plan_detect
from boxwright.results.detections import Detections
from boxwright.specs.heads import Stored
from boxwright.specs.layout import Layout
from boxwright.specs.options import Options
from boxwright.specs.reading import NMS_FIELD
from boxwright.specs.spec import Spec
from boxwright.wire.sparse import HeadTensor, Sparse

_FIELDS_AT_FAULT = {
    "already_activated": ("activated", "score_activation", "family"),
    "background": ("score_activation", "family"),
    "no_objectness": ("columns", "family"),
    "class_ids": ("columns", "family"),
    "already_normalized": ("normalized",),
    "not_normalized": ("normalized",),
    "already_decoded": ("box_coding", "family"),
    "not_decoded": ("box_format", "family"),
    "box_format": ("box_format", "family"),
    "input_size": ("input_size",),
    "not_activated": (),
    "coarse_scores": (),
    "heads_swapped": (),
}
"""For each code, the field at fault is the first of these that the family has. With none, no spec excuses a proof."""

_MAX_CHECKED_SHAPES = 8
_checked_on_gpu: WeakKeyDictionary[Layout, set[Any]] = WeakKeyDictionary()
"""For each layout, the shapes of the heads on a GPU that have passed."""


class Request(NamedTuple):
    """What the caller gave to `detect`, from which a mended spec is tried."""

    spec: Spec
    heads: Sequence[HeadTensor]
    options: Options
    images: object


def judge(
    plan: Plan, arrays: Sequence[Stored], results: Sequence[Detections], request: tuple[Spec, Any, Options, object]
) -> tuple[Notice, ...]:
    """Return the warnings for a call, or raise `SpecMismatchError`. `request` has the fields of a `Request`."""
    for array in arrays:
        if type(array) is GpuTensor:
            return _judge_on_gpu(plan, arrays, results, Request(*request))
    findings = check_heads(plan, arrays, results)
    return _decide(findings, arrays, Request(*request)) if findings else ()


def _decide(findings: Sequence[Finding], arrays: Sequence[Stored], request: Request) -> tuple[Notice, ...]:
    """Turn what was found in a call's heads into its warnings, or refuse it."""

    def try_spec(spec: Spec) -> list[Finding]:
        heads = [_fetch_head(head) for head in request.heads]
        return check_heads(*plan_detect(spec, heads, request.options, request.images), ())

    refusing = [finding for finding in findings if _must_refuse(finding, arrays, request)]
    if refusing:
        others = [finding for finding in findings if finding not in refusing]
        evidence = " ".join(finding.message for finding in refusing)
        advice = advise(request.spec, refusing + others, try_spec)
        raise SpecMismatchError(f"{evidence} {advice}", _name_field(refusing[0], request.spec))
    notices = []
    for finding in findings:
        others = [other for other in findings if other is not finding and finding.code != "coarse_scores"]
        notices.append(Notice(finding.code, f"{finding.message} {advise(request.spec, [finding, *others], try_spec)}"))
    return tuple(notices)


def _judge_on_gpu(
    plan: Plan, arrays: Sequence[Stored], results: Sequence[Detections], request: Request
) -> tuple[Notice, ...]:
    """Heads on a GPU must be fetched to be read, so only the first of each shape are: the rest come from that graph."""
    passed = _checked_on_gpu.setdefault(plan.layout, set())
    shapes = tuple(array.shape[1:] for array in arrays)
    if shapes in passed or len(passed) >= _MAX_CHECKED_SHAPES:
        finding = check_results(plan, arrays, results)
        return _decide([finding], (), request) if finding else ()
    fetched = [fetch_to_host(array) for array in arrays]
    notices = judge(plan, fetched, results, request)
    if not _are_blank(fetched):
        passed.add(shapes)
    return notices


def _must_refuse(finding: Finding, arrays: Sequence[Stored], request: Request) -> bool:
    if not finding.is_proof:
        return False
    if finding.code == "not_suppressed":
        is_assumed = NMS_FIELD in (request.spec.assumed or ())
        return not request.options.states_nms(None if is_assumed else request.spec.options)
    name = _find_field_at_fault(finding, request.spec)
    return name is None or not (request.spec.is_stated(name) or _are_blank(arrays))


def _find_field_at_fault(finding: Finding, spec: Spec) -> str | None:
    names = _FIELDS_AT_FAULT[finding.code]
    return next((name for name in names if hasattr(spec, name)), names[-1] if names else None)


def _name_field(finding: Finding, spec: Spec) -> str:
    """Return where the fault lies in the request."""
    if finding.code == "not_suppressed":
        return NMS_FIELD
    name = _find_field_at_fault(finding, spec)
    return f"detector.{name}" if name else "heads"


def _are_blank(arrays: Sequence[Stored]) -> bool:
    """Return whether each head holds one value throughout, as in a warm-up call. That says nothing of any model."""
    return all(type(array) is not Sparse and (not array.size or array.min() == array.max()) for array in arrays)


def _fetch_head(head: HeadTensor) -> Any:
    return replace(head, array=fetch_to_host(head.array)) if isinstance(head, Quantized) else fetch_to_host(head)
