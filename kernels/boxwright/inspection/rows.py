"""Guess at one tensor with a row for each box: `yolox`, the decoded families and `end_to_end`."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from boxwright.families.end_to_end import CHANNELS, CLASS
from boxwright.families.flat import SCORES
from boxwright.families.gates import PROBABILITY_SLACK
from boxwright.families.grids import USUAL_STRIDES, lay_out
from boxwright.images import Size
from boxwright.inspection.evidence import Guess, Look, classes_text, size_text, within_unit

_Units = Literal["fractions", "offsets", "pixels"]
_UNITS = {
    "fractions": "The boxes lie in [0, 1], so they are fractions of the input size.",
    "offsets": "The boxes are small numbers of either sign, so they are offsets from cells.",
    "pixels": "The boxes are in pixels.",
}
_LARGEST_OFFSET = 16


def guesses(look: Look, size: Size | None) -> Iterator[Guess]:
    if look.channels > SCORES:
        yield _decoded("yolov8_decoded", look, size, has_objectness=False)
    if look.channels > SCORES + 1:
        yield _decoded("yolov5_decoded", look, size, has_objectness=True)
        yield from _yolox(look, size)
    if look.channels == CHANNELS:
        yield _end_to_end(look, size)


def _decoded(family: str, look: Look, size: Size | None, *, has_objectness: bool) -> Guess:
    (rows,) = look.grid
    anchor_counts = (3, 1) if has_objectness else (1,)  # YOLOX and v6 decode to this shape too
    fit = next(((count, found) for count in anchor_counts if (found := _size_with(rows / count, size))), None)
    if fit and not size and look.values is not None and look.values[:2].max() > 1.1 * fit[1].width:
        fit = None  # as many cells, but not in a square
    guess = _scored(family, look, size or (fit and fit[1]), has_objectness)
    if fit:
        anchors, found = fit
        guess.weigh(1, f"{rows} rows are {anchors} for each cell of an input {size_text(found)}.")
    _weigh_units(guess, look)
    return guess


def _yolox(look: Look, size: Size | None) -> Iterator[Guess]:
    (rows,) = look.grid
    found = _size_with(rows, size)
    if found or (not size and rows % 21 == 0):  # each cell at stride 32 comes with 4 at 16, and 16 at 8
        guess = _scored("yolox", look, found, has_objectness=True)
        if found:
            guess.weigh(0.9, f"{rows} rows are 1 for each cell of an input {size_text(found)}.")
        _weigh_units(guess, look)
        yield guess


def _scored(family: str, look: Look, size: Size | None, has_objectness: bool) -> Guess:
    classes = look.channels - SCORES - has_objectness
    reason = f"{look.channels} channels are a box{', an objectness' * has_objectness} and {classes_text(classes)}."
    guess = Guess.of(family, size, classes, look, reason)
    guess.points += look.channels <= look.grid[0]
    if look.values is None:
        return guess
    if not look.is_unscaled and not look.has_probabilities(slice(SCORES, None)):
        guess.weigh(-3, "The scores are not probabilities.")
    elif look.channels > SCORES + 1:
        # An objectness takes the background on itself, which leaves even an empty row a favourite class.
        scores = look.values[SCORES + 1 :]
        favours = np.median(scores.max(axis=0)) - (look.is_unscaled and scores.min()) > 0.02
        if favours:
            reason = "Most rows favour some class, as they do beside an objectness."
        else:
            reason = "Most rows score no class at all, as they do with no objectness."
        guess.weigh(0.5 if favours == has_objectness else -0.5, reason)
    return guess


def _end_to_end(look: Look, size: Size | None) -> Guess:
    guess = Guess.of("end_to_end", size, None, look, "6 channels are two corners, a score and a class.")
    guess.points += 1 + (look.channels_last and look.grid[0] in (100, 300))
    if (values := look.values) is not None:
        is_whole = look.is_unscaled or np.abs(values[CLASS] - values[CLASS].round()).max() < 0.25
        if is_whole and (values[2:SCORES] >= values[:2]).mean() > 0.95:
            guess.weigh(3, "The corners are in order, and the last channel holds whole numbers.")
        else:
            guess.weigh(-3, "The values are not corners in order and a whole number.")
    _weigh_units(guess, look)
    return guess


def _weigh_units(guess: Guess, look: Look) -> None:
    if (units := _units(look)) is None:
        return
    fits = (units == "offsets") == (guess.fields["family"] == "yolox")
    guess.weigh(1 if fits else -2, _UNITS[units])
    if fits and units == "fractions":
        guess.fields["normalized"] = True


def _units(look: Look) -> _Units | None:
    if look.values is None:
        return None
    boxes, scores = look.values[:SCORES], look.values[SCORES:]
    if look.is_unscaled:
        # The least score stands for 0. Beside pixels, one scale for both would leave the scores no range.
        if scores.min() - boxes.min() > 0.1:
            return "offsets"
        return "fractions" if np.ptp(scores) > 0.02 else "pixels"
    if within_unit(boxes, PROBABILITY_SLACK):
        return "fractions"
    return "offsets" if boxes.min() < 0 and boxes.max() < _LARGEST_OFFSET else "pixels"


def _size_with(cells: float, size: Size | None) -> Size | None:
    """`size`, or else a square, if it has that many cells at the usual strides."""
    side = max(32 * round(math.sqrt(cells / 21)), 32)
    size = size or Size(height=side, width=side)
    return size if lay_out(size, USUAL_STRIDES)[-1].end_row == cells else None
