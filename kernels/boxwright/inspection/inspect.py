"""`inspect`. It reads only a sample of the heads, so every back end uses this."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Annotated, Any

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.errors import BadArgumentError
from boxwright.core.images import Size
from boxwright.core.tensor_forms import StoredTensor
from boxwright.core.tensors import Array, Quantized, fetch_to_host, stored_values
from boxwright.core.validation import Extensible, ParseWith
from boxwright.inspection import described, extras, levels, rows, ssd, tables
from boxwright.inspection.evidence import Guess, HeadSample, Tensors, reshape
from boxwright.inspection.trials import Trial, needs_scales, try_spec
from boxwright.postprocess.backend import Backend
from boxwright.postprocess.calls import Call, WholeResponse, is_stack, list_heads
from boxwright.specs.families.decoded import MAX_NAMED_CLASSES
from boxwright.specs.layout import MAX_HEADS, Layout
from boxwright.specs.matching import squeeze
from boxwright.specs.parsing import FAMILIES, preset

_YOLOX_OR_V6 = (
    "With one row a cell this may be YOLOX, whose resize is 'letterbox_top_left' and whose preprocessing has BGR from "
    "0 to 255, or a model such as YOLOv6, with 'letterbox' and RGB from 0 to 1."
)
_USUAL_INPUT = "Its resize and its preprocessing are the usual ones, so check them against how you feed the model."
_BLANK = "Each head holds one value throughout, so only the shapes speak for this. Try the outputs for a real image."


def spell_out(guess: Guess, tensors: Tensors) -> Guess:
    """Return a copy of a guess that states its `resize`, or lists that as missing, and that has all its caveats."""
    fields = {name: guess.fields[name] for name in ("preset", "family") if name in guess.fields} | guess.fields
    missing = list(guess.missing)
    caveats = list(guess.caveats)
    if fields["family"] == "yolov5_decoded" and guess.anchors == 1:
        missing += ["resize", "preprocessing"]
        caveats.append(_YOLOX_OR_V6)
    else:
        usual = preset(fields["preset"]) if "preset" in fields else FAMILIES[fields["family"]]
        fields.setdefault("resize", usual.resize)
        caveats.append(_USUAL_INPUT)
    if are_blank(tensors):
        caveats.append(_BLANK)
    return replace(guess, fields=fields, missing=missing, caveats=caveats)


def list_unknown_heads(heads: Any) -> Any:
    """Do what `list_heads` does, with no spec to go by. A lone array is read in the way that some family fits best."""

    def rate(tensors: list[Any]) -> float:
        guesses = rank_guesses(tensors, None) if heads.dtype.kind in "fiu" else []
        return guesses[0].points if guesses else -math.inf

    return list(heads) if is_stack(heads, rate) else list_heads(heads)


@dataclass(frozen=True)
class Candidate(Extensible):
    """A spec that was tried on the heads, and decoded them with no warning."""

    detector: Annotated[dict[str, Any], ParseWith(lambda fields, _: dict(fields))]
    """`detect` takes it as it is, once the missing fields are added."""
    why: str
    """The evidence for it and against it, and what was assumed."""
    missing: tuple[str, ...]
    """The fields that it needs, but that these tensors cannot reveal."""
    presets: tuple[str, ...] = ()
    """The presets whose anchors or priors have the right shape. Only the model's name can confirm one."""


@dataclass(frozen=True)
class InspectResponse(WholeResponse):
    """At most one candidate for each family or preset, the likeliest first. There are none if nothing fits."""

    candidates: tuple[Candidate, ...]


@dataclass(eq=False, kw_only=True)
class Inspect(Call[InspectResponse]):
    """Work out which specs a network's outputs could have."""

    name = "inspect"
    response = InspectResponse
    tensor_fields = ("heads",)

    heads: tuple[StoredTensor, ...]
    """The network's outputs for a real photo. Only the first image is read, and integers need no scale."""
    input_size: Size | None = None
    """The size of the network's input, if it is known."""

    def __post_init__(self) -> None:
        if not self.heads:
            raise BadArgumentError("heads must have at least one tensor.", "heads")

    @property
    def batch(self) -> int:
        return 1

    def compute(self, backend: Backend, budget: Budget) -> InspectResponse:
        return _inspect(self)


def _inspect(call: Inspect) -> InspectResponse:
    tensors = list(map(fetch_tensor, call.heads))
    candidates = []
    for guess in rank_guesses(tensors, call.input_size):
        advice = spell_out(guess, tensors)
        why = " ".join([*advice.reasons, *advice.caveats])
        candidates.append(Candidate(advice.fields, why, tuple(advice.missing), tuple(advice.presets)))
    return InspectResponse(tuple(candidates))


_STAND_INS = {"input_size": {"height": 640, "width": 640}, "num_classes": MAX_NAMED_CLASSES}
_MAX_COMPARED = 2**17
_MAX_POINTS_BEHIND = 2
"""A guess further behind the likeliest is not offered, even if that one fails its trial."""


def rank_guesses(tensors: Tensors, size: Size | None) -> list[Guess]:
    """Return the best guess of each family or preset that decodes the tensors with no warning, the likeliest first.

    Either all are sound, or all are doubtful, as the likeliest is.
    """
    if not 1 <= len(tensors) <= MAX_HEADS or not all(stored_values(tensor).size for tensor in tensors):
        return []
    tensors = list(map(fetch_tensor, tensors))
    with np.errstate(all="ignore"):
        guesses = [
            *_guess_usual_exports(tensors, size),
            *described.guesses(tensors, size),
            *tables.guesses(tensors, size),
            *extras.guesses(tensors, size),
        ]
    guesses.sort(key=attrgetter("points"), reverse=True)
    best: dict[str, Guess] = {}
    for guess in guesses:
        name = guess.fields.get("preset", guess.fields["family"])
        is_likely = not guess.is_ruled_out and guess.points >= guesses[0].points - _MAX_POINTS_BEHIND
        if is_likely and name not in best and confirm_guess(guess, tensors):
            best[name] = guess
    ranked = list(best.values())
    if ranked and ranked[0].is_valid:
        return [guess for guess in ranked if guess.is_valid]
    for guess in ranked:
        if guess.is_valid:
            guess.weigh(-0.5, "A doubtful spec suits the values better.")
    return ranked


def confirm_guess(guess: Guess, tensors: Tensors) -> bool:
    """Try a guess, and return whether it decodes the tensors with no warning, if need be after one correction.

    It gains the correction and its `layout`, and keeps only those of its presets that pass too.
    """
    trial = try_guess(guess, tensors)
    correction = _correct(guess, trial, tensors) if trial else {}
    if correction:
        guess.fields |= correction
        trial = try_guess(guess, tensors)
    if trial is None or trial.warnings:
        return False
    guess.layout = trial.layout
    if needs_scales(trial.layout, tensors):
        guess.missing.append("quantization")
    guess.presets = [name for name in guess.presets if decodes({**guess.fields, "preset": name}, tensors)]
    return True


def try_guess(guess: Guess, tensors: Tensors) -> Trial | None:
    """Try a guess with stand-ins for its missing fields. A warning about a stand-in is not held against it."""
    stand_ins = {name: value for name, value in (_STAND_INS | guess.stand_ins).items() if name in guess.missing}
    trial = try_spec(guess.fields | stand_ins, tensors)
    return trial and trial._replace(warnings=trial.warnings - stand_ins.keys())


def decodes(fields: dict[str, Any], tensors: Tensors) -> Layout | None:
    """Return how a whole spec reads the tensors, if it does so with no warning."""
    trial = try_spec(fields, tensors)
    return trial.layout if trial and not trial.warnings else None


def _correct(guess: Guess, trial: Trial, tensors: Tensors) -> dict[str, Any]:
    """Return the fields that answer a warning about something that the guess had no evidence for."""
    family = guess.fields["family"]
    if trial.warnings == {"not_suppressed"} and family == "end_to_end":
        guess.weigh(0, "Many rows repeat a better one, so they still need NMS, which a table runs.")
        level = trial.layout.levels[0]
        others = [name for name in ("mask_coefficients", "keypoints") if getattr(level, name)]
        return {"family": "table", "columns": [["box", "score", "class_id", *others]]}
    if trial.warnings == {"already_activated"} and are_blank(tensors):
        return {"score_activation": "none"} if family in ("ssd", "grid") else {"activated": True}
    return {}


def are_blank(tensors: Tensors) -> bool:
    """Whether each tensor seems to hold one value throughout, as a placeholder for real outputs does."""
    for array in map(stored_values, tensors):
        sample = array.flat[:: array.size // _MAX_COMPARED | 1]
        if (sample != sample[:1]).any():
            return False
    return True


def fetch_tensor(tensor: Array | Quantized) -> Array | Quantized:
    return (
        replace(tensor, array=fetch_to_host(tensor.array)) if isinstance(tensor, Quantized) else fetch_to_host(tensor)
    )


def _guess_usual_exports(tensors: Tensors, size: Size | None) -> list[Guess]:
    """Read the tensors as they stand. If no guess is sound, leave out their spare axes, and then add a batch axis."""
    guesses, shapes = list[Guess](), tuple(stored_values(tensor).shape for tensor in tensors)
    unspared = tuple((*shape[:1], *squeeze(shape[1:])) for shape in shapes)
    for views in dict.fromkeys((shapes, unspared, tuple((1, *squeeze(shape)) for shape in shapes))):
        guesses += _guess_as_shaped(list(map(reshape, tensors, views)), size)
        if any(guess.is_valid for guess in guesses):
            break
    return guesses


def _guess_as_shaped(tensors: Tensors, size: Size | None) -> Iterator[Guess]:
    if len({stored_values(tensor).shape[:1] for tensor in tensors}) != 1:
        return
    axes = [stored_values(tensor).ndim for tensor in tensors]
    if len(axes) > 2 and axes.count(3) == 1:  # YOLOv5's raw grids may come beside its decoded output
        found = _guess_as_shaped([tensors[axes.index(3)]], size)
        yield from (guess for guess in found if guess.fields["family"] == "yolov5_decoded")
    for last in (False, True) if set(axes) in ({3}, {4}) else (True,) if set(axes) == {5} else ():
        samples = [HeadSample(tensor, last) for tensor in tensors]
        if all(sample.is_usable for sample in samples):
            yield from _guess_in_order(samples, size)


def _guess_in_order(samples: Sequence[HeadSample], size: Size | None) -> Iterator[Guess]:
    if len(samples[0].grid) == 2:
        yield from levels.guesses(samples, size)
    elif len(samples) == 1:
        yield from rows.guesses(samples[0], size)
    elif len(samples) == 2:
        codes, scores = sorted(samples, key=lambda sample: sample.channels != 4)
        yield from ssd.guesses(codes, scores, size)
