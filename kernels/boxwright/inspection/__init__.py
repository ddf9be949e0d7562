"""Work out which specs a network's outputs could have, from their shapes and a sample of their values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from boxwright.arrays import Array
from boxwright.families.grids import MOST_LEVELS
from boxwright.gpu_tensors import on_host
from boxwright.images import Size
from boxwright.inspection import levels, rows, ssd
from boxwright.inspection.evidence import Guess, Look
from boxwright.quantized import Quantized, plain

Tensors = Sequence[Array | Quantized]
_points = attrgetter("points")


@np.errstate(all="ignore")
def ranked(tensors: Tensors, size: Size | None) -> list[Guess]:
    """The best guess of each family that the shapes allow, the likeliest first."""
    if not 1 <= len(tensors) <= MOST_LEVELS or len({plain(tensor).shape[:1] for tensor in tensors}) != 1:
        return []
    tensors, best = list(map(_on_host, tensors)), dict[str, Guess]()
    for guess in sorted(_guesses(tensors, size), key=_points, reverse=True):
        best.setdefault(guess.fields["family"], guess)
    return list(best.values())


def _on_host(tensor: Array | Quantized) -> Array | Quantized:
    return replace(tensor, array=on_host(tensor.array)) if isinstance(tensor, Quantized) else on_host(tensor)


def _guesses(tensors: Tensors, size: Size | None) -> Iterator[Guess]:
    axes = {plain(tensor).ndim for tensor in tensors}
    for last in (False, True) if axes in ({3}, {4}) else (True,) if axes == {5} else ():
        looks = [Look(tensor, last) for tensor in tensors]
        if not all(look.is_usable for look in looks):
            continue
        for guess in _in_layout(looks, size):
            if any(look.is_unscaled for look in looks):
                guess.missing.append("quantization")
            yield guess


def _in_layout(looks: Sequence[Look], size: Size | None) -> Iterator[Guess]:
    if len(looks[0].grid) == 2:
        yield from levels.guesses(looks, size)
    elif len(looks) == 1:
        yield from rows.guesses(looks[0], size)
    elif len(looks) == 2:
        codes, scores = sorted(looks, key=lambda look: look.channels != 4)
        yield from ssd.guesses(codes, scores, size)
