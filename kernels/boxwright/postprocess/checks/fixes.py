"""Find the fields that fix a spec whose heads speak against it. A fix is tried on those heads before it is given."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from itertools import islice
from typing import Any

import numpy as np

from boxwright.core.errors import InputError
from boxwright.core.validation import as_mapping
from boxwright.postprocess.checks.findings import Finding
from boxwright.specs.families import Ssd
from boxwright.specs.families.decoded import RTDETR_ROWS
from boxwright.specs.parsing import CHECKED_FIELDS, FAMILIES, FAMILY_NAMES, parse_spec_cached
from boxwright.specs.presets import PRESET_TABLE, Preset
from boxwright.specs.spec import Spec

Fix = dict[str, Any]
"""Fields of a spec, to set over the user's own."""
Trial = Callable[[Spec], list[Finding]]
"""Returns what the call's heads show against another spec. It raises an `InputError` if they do not fit it."""

_MAX_STEPS = 3  # A spec that needs more fixes than this is another model's.
_MAX_OFFERED = 2
_MANUAL = "See 'Right or refused' in docs/models.md, and `boxwright inspect`."
_ADVICE_WITHOUT_A_FIX = {
    "coarse_scores": (
        "That happens when scores share a scale with pixels. If the scale is right, export the boxes and the scores "
        "apart, each with a scale of its own."
    ),
    "heads_swapped": "Swap them in heads.",
    "input_size": "Set input_size to the network's, and leave the boxes in its pixels.",
}


def advise(spec: Spec, findings: Sequence[Finding], trial: Trial) -> str:
    """Return a sentence that says how to fix the spec, or else where to look."""
    fixable = [finding for finding in findings if _matters(finding)]
    fixes = list(islice(_search(spec, {}, spec, fixable, trial, _MAX_STEPS), _MAX_OFFERED)) if fixable else []
    if not fixes:
        return _ADVICE_WITHOUT_A_FIX.get(findings[0].code, _MANUAL)
    choice = " or ".join(json.dumps(fix) for fix in fixes)
    doubt = ", whichever the model was made with" if len(fixes) > 1 else ""
    surplus = [name for name in _list_surplus_fields(spec, fixes[0]) if _is_written_by_user(spec, name)]
    removal = f", and remove {' and '.join(surplus)}" if surplus else ""
    return f"In the spec, set {choice}{doubt}{removal}."


def _search(
    original: Spec, done: Fix, spec: Spec, findings: Sequence[Finding], trial: Trial, steps: int
) -> Iterator[Fix]:
    """Yield each way to extend `done`, which turned `original` into `spec`, until the heads show nothing against it."""
    finding = max(findings, key=lambda finding: finding.is_proof)
    for step in _list_candidates(spec, finding):
        fix = done | step
        try:
            fixed = _apply(original, fix)
            left = [other for other in trial(fixed) if _matters(other)]
        except InputError:
            continue
        if not left:
            yield fix
        elif steps > 1 and finding.code not in {other.code for other in left}:
            yield from _search(original, fix, fixed, left, trial, steps - 1)


def _matters(finding: Finding) -> bool:
    """Return whether a fix must answer the finding. No spec makes coarse scores finer, so those may remain."""
    return finding.code != "coarse_scores" or finding.is_proof


def _apply(spec: Spec, fix: Fix) -> Spec:
    surplus = _list_surplus_fields(spec, fix)
    kept = {name: value for name, value in as_mapping(spec).items() if name not in surplus}
    return parse_spec_cached(kept | fix | {"family": _name_family(spec, fix)}, "")


def _name_family(spec: Spec, fix: Fix) -> str:
    """Return the family after the fix. Beside a preset, `normalized` stands for that model's decoded export."""
    if "family" in fix:
        return str(fix["family"])
    decoded = _find_decoded_preset(spec)
    if decoded and "normalized" in fix:
        return decoded.family
    names_units = "normalized" in fix or "keypoints_normalized" in fix
    return FAMILY_NAMES[spec.decoded_family] if spec.decoded_family and names_units else spec.family


def _find_decoded_preset(spec: Spec) -> Preset | None:
    return PRESET_TABLE[spec.preset].decoded if spec.preset else None


def _list_surplus_fields(spec: Spec, fix: Fix) -> list[str]:
    """Return the spec's fields that its family after the fix does not have."""
    known = {field.name for field in fields(FAMILIES[_name_family(spec, fix)])}
    return [name for name in as_mapping(spec) if name not in known]


def _is_written_by_user(spec: Spec, name: str) -> bool:
    """Return whether the user must have written a field, since neither the preset nor a default gives its value."""
    if spec.is_stated(name) and name in CHECKED_FIELDS:
        return True
    defaults = {field.name: field.default for field in fields(spec)}
    if spec.preset:
        defaults |= as_mapping(
            parse_spec_cached({"preset": spec.preset, "input_size": as_mapping(spec.input_size)}, "")
        )
    return not np.array_equal(np.array(getattr(spec, name), object), np.array(defaults[name], object))


def _list_candidates(spec: Spec, finding: Finding) -> Iterator[Fix]:
    """Yield the changes that could answer a finding. Only the trial shows whether one does."""
    match finding.code:
        case "already_activated" | "not_activated":
            yield from _list_activations(spec, are_probabilities=finding.code == "already_activated")
        case "already_normalized" | "not_normalized":
            yield _name_decoded_family(spec) | {"normalized": finding.code == "already_normalized"}
        case "keypoint_units":
            yield _name_decoded_family(spec) | {"keypoints_normalized": True}
            yield _name_decoded_family(spec) | {"keypoints_normalized": False}
        case "input_size" if finding.input_size:
            yield {"input_size": as_mapping(finding.input_size)}
        case "already_decoded":
            yield from _list_decoded_exports(spec)
        case "not_decoded":
            yield from _list_other_codings(spec)
        case "box_format" if spec.family == "table":
            yield {"box_format": "xyxy"}
        case "background":
            yield from _list_other_detrs(spec)
        case "class_ids" if spec.family == "rtdetr":
            yield _change_family(spec, "table") | RTDETR_ROWS
        case "class_ids":
            yield _change_family(spec, "end_to_end")
        case "not_suppressed" if not (finding.is_proof and spec.family == "rtdetr"):  # No RT-DETR has a row a cell.
            yield {"options": (spec.options.given if spec.options else {}) | {"nms": "greedy"}}


def _name_decoded_family(spec: Spec) -> Fix:
    """Return the fields that a unit needs beside it, which are none unless the user stated a family of raw heads."""
    decoded = spec.decoded_family if spec.is_stated("family") else None
    return _change_family(spec, FAMILY_NAMES[decoded]) if decoded else {}


def _change_family(spec: Spec, family: str) -> Fix:
    """Return the fix that names another family, with the fields whose defaults would change with it."""
    fix: Fix = {"family": family, "resize": spec.resize}
    pixels = spec.family_preprocessing
    if pixels and pixels != FAMILIES[family].family_preprocessing and not spec.preset and not spec.preprocessing:
        fix["preprocessing"] = dict(pixels)
    return fix


def _list_activations(spec: Spec, *, are_probabilities: bool) -> Iterator[Fix]:
    if hasattr(spec, "activated"):
        yield {"activated": are_probabilities}
    elif hasattr(spec, "score_activation"):
        for activation in ["none"] if are_probabilities else ["softmax", "sigmoid"]:
            yield {"score_activation": activation}
    elif spec.family == "rtdetr" and are_probabilities:
        yield _change_family(spec, "table") | RTDETR_ROWS | {"columns": [["class_scores"], ["box"]]}


def _list_decoded_exports(spec: Spec) -> Iterator[Fix]:
    if spec.family == "yolox":
        yield _change_family(spec, "yolov5_decoded")
    elif isinstance(spec, Ssd) and _find_decoded_preset(spec) and not spec.is_stated("family"):
        yield {"normalized": True}
    elif isinstance(spec, Ssd):
        yield _change_family(spec, "table") | {
            "columns": [["box"], ["class_scores"]],
            "box_format": "yxyx" if spec.box_order == "yxhw" else "xyxy",
            "normalized": True,
            "score_activation": spec.score_activation,
            "background_class": spec.background_class,
        }


def _list_other_codings(spec: Spec) -> Iterator[Fix]:
    if spec.family == "table":
        yield {"box_format": "cxcywh"}
        yield {"box_format": "xywh"}
    elif spec.family == "yolov5_decoded" and spec.preset in (None, "yolox"):
        yield {"family": "yolox", "resize": "letterbox_top_left"}


def _list_other_detrs(spec: Spec) -> Iterator[Fix]:
    if getattr(spec, "background_class", None) is not None:
        yield {"score_activation": "sigmoid", "background_class": None}
        return
    softmax = {"score_activation": "softmax", "background_class": -1}
    if spec.family == "table":
        yield softmax
    else:
        yield _change_family(spec, "table") | RTDETR_ROWS | {"columns": [["class_scores"], ["box"]]} | softmax
