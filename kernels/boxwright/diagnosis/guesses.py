"""Work out which specs a network's outputs could have, from their shapes and a sample of their values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.gpu_tensors import fetch_to_host
from boxwright.base.quantized import Quantized, stored_values
from boxwright.diagnosis import levels, rows, ssd
from boxwright.diagnosis.evidence import Guess, HeadSample
from boxwright.results.images import Size
from boxwright.specs.layout import MOST_HEADS

Tensors = Sequence[Array | Quantized]
_points = attrgetter("points")


def rank_guesses(tensors: Tensors, size: Size | None) -> list[Guess]:
    """Return the best guess of each family that the shapes allow, the likeliest first."""
    if not 1 <= len(tensors) <= MOST_HEADS or len({stored_values(tensor).shape[:1] for tensor in tensors}) != 1:
        return []
    tensors, best = list(map(_on_host, tensors)), dict[str, Guess]()
    with np.errstate(all="ignore"):
        guesses = sorted(_guesses(tensors, size), key=_points, reverse=True)
    for guess in guesses:
        best.setdefault(guess.fields["family"], guess)
    return list(best.values())


def _on_host(tensor: Array | Quantized) -> Array | Quantized:
    return (
        replace(tensor, array=fetch_to_host(tensor.array)) if isinstance(tensor, Quantized) else fetch_to_host(tensor)
    )


def _guesses(tensors: Tensors, size: Size | None) -> Iterator[Guess]:
    axes = {stored_values(tensor).ndim for tensor in tensors}
    for last in (False, True) if axes in ({3}, {4}) else (True,) if axes == {5} else ():
        samples = [HeadSample(tensor, last) for tensor in tensors]
        if not all(sample.is_usable for sample in samples):
            continue
        for guess in _in_layout(samples, size):
            if any(sample.is_unscaled for sample in samples):
                guess.missing.append("quantization")
            yield guess


def _in_layout(samples: Sequence[HeadSample], size: Size | None) -> Iterator[Guess]:
    if len(samples[0].grid) == 2:
        yield from levels.guesses(samples, size)
    elif len(samples) == 1:
        yield from rows.guesses(samples[0], size)
    elif len(samples) == 2:
        codes, scores = sorted(samples, key=lambda sample: sample.channels != 4)
        yield from ssd.guesses(codes, scores, size)
