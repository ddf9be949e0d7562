"""Work out which specs a network's outputs could have, from their shapes and a sample of their values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from boxwright.core.images import Size
from boxwright.core.tensors import Array, Quantized, fetch_to_host, stored_values
from boxwright.inspection import described, extras, levels, rows, ssd, tables
from boxwright.inspection.evidence import Guess, HeadSample, Tensors, reshape
from boxwright.inspection.trials import Trial, needs_scales, try_spec
from boxwright.specs.families.decoded import MAX_NAMED_CLASSES
from boxwright.specs.layout import MAX_HEADS, Layout
from boxwright.specs.matching import squeeze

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
