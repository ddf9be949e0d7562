"""Work out which specs a network's outputs could have, from their shapes and a sample of their values."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.gpu_tensors import fetch_to_host
from boxwright.base.quantized import Quantized, stored_values
from boxwright.diagnosis import described, extras, levels, rows, ssd, tables
from boxwright.diagnosis.evidence import Guess, HeadSample, Tensors, is_unscaled
from boxwright.diagnosis.samples import match_samples, reshape
from boxwright.diagnosis.warnings import check_heads
from boxwright.errors import InputError
from boxwright.plan import plan_detect
from boxwright.results.images import Size
from boxwright.specs.layout import MOST_HEADS
from boxwright.specs.matching import squeeze
from boxwright.specs.options import DEFAULT_OPTIONS
from boxwright.specs.reading import read_spec


def rank_guesses(tensors: Tensors, size: Size | None) -> list[Guess]:
    """Return the best guess of each family or preset that the shapes allow, the likeliest first."""
    if not 1 <= len(tensors) <= MOST_HEADS:
        return []
    tensors, best = list(map(fetch_tensor, tensors)), dict[str, Guess]()
    with np.errstate(all="ignore"):
        guesses = [
            *_guess_usual_exports(tensors, size),
            *described.guesses(tensors, size),
            *tables.guesses(tensors, size),
            *extras.guesses(tensors, size),
        ]
        for guess in sorted(guesses, key=attrgetter("points"), reverse=True):
            best.setdefault(guess.fields.get("preset", guess.fields["family"]), guess)
        tried = [guess for guess in best.values() if _try_out(guess, tensors)]
    return sorted(tried, key=attrgetter("points"), reverse=True)


def fetch_tensor(tensor: Array | Quantized) -> Array | Quantized:
    return (
        replace(tensor, array=fetch_to_host(tensor.array)) if isinstance(tensor, Quantized) else fetch_to_host(tensor)
    )


def _try_out(guess: Guess, tensors: Tensors) -> bool:
    """Return whether `detect` would take the heads, as far as can be told. Its warnings count against the guess."""
    if any(map(is_unscaled, tensors)):
        guess.missing.append("quantization")
    if set(guess.missing) - {"quantization"}:
        return True
    if not match_samples(guess.fields, tensors):
        return False
    with suppress(InputError):  # the heads need their scales, or a count is not one
        for notice in check_heads(*plan_detect(read_spec(guess.fields), tensors, DEFAULT_OPTIONS), ()):
            guess.weigh(0 if notice.code == "coarse_scores" else -2, notice.message)
    return True


def _guess_usual_exports(tensors: Tensors, size: Size | None) -> list[Guess]:
    """Read the tensors as they stand. If no guess is sound, leave out their spare axes, and then add a batch axis."""
    guesses, shapes = list[Guess](), tuple(stored_values(tensor).shape for tensor in tensors)
    unspared = tuple((*shape[:1], *squeeze(shape[1:])) for shape in shapes)
    for views in dict.fromkeys((shapes, unspared, tuple((1, *squeeze(shape)) for shape in shapes))):
        guesses += _guess_as_shaped(list(map(reshape, tensors, views)), size)
        if any(guess.is_sound for guess in guesses):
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
