"""Guess at one tensor with a row for each box: `yolox`, the decoded families and `end_to_end`."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from boxwright.diagnosis.evidence import Guess, HeadSample, classes_text, size_text, within_unit
from boxwright.results.images import Size
from boxwright.specs.families import USUAL_STRIDES
from boxwright.specs.gates import PROBABILITY_SLACK
from boxwright.specs.layout import Grid

_Units = Literal["fractions", "offsets", "pixels"]
_UNITS = {
    "fractions": "The boxes lie in [0, 1], so they are fractions of the input size.",
    "offsets": "The boxes are small numbers of either sign, so they are offsets from cells.",
    "pixels": "The boxes are in pixels.",
}
_LARGEST_OFFSET = 16
_SCORES = 4  # where they start in a row
_CLASS_ID, _END_TO_END_CHANNELS = 5, 6


def guesses(sample: HeadSample, size: Size | None) -> Iterator[Guess]:
    if sample.channels > _SCORES:
        yield _guess_decoded("yolov8_decoded", sample, size, has_objectness=False)
    if sample.channels > _SCORES + 1:
        yield _guess_decoded("yolov5_decoded", sample, size, has_objectness=True)
        yield from _yolox(sample, size)
    if sample.channels == _END_TO_END_CHANNELS:
        yield _end_to_end(sample, size)


def _guess_decoded(family: str, sample: HeadSample, size: Size | None, *, has_objectness: bool) -> Guess:
    (rows,) = sample.grid
    anchor_counts = (3, 1) if has_objectness else (1,)  # YOLOX and v6 decode to this shape too
    fit = next(((count, found) for count in anchor_counts if (found := _size_with(rows / count, size))), None)
    if fit and not size and sample.values is not None and sample.values[:2].max() > 1.1 * fit[1].width:
        fit = None  # as many cells, but not in a square
    guess = _guess_scores(family, sample, size or (fit and fit[1]), has_objectness)
    if fit:
        anchors, found = fit
        guess.weigh(1, f"{rows} rows are {anchors} for each cell of an input {size_text(found)}.")
    _weigh_units(guess, sample)
    return guess


def _yolox(sample: HeadSample, size: Size | None) -> Iterator[Guess]:
    (rows,) = sample.grid
    found = _size_with(rows, size)
    if found or (not size and rows % 21 == 0):  # each cell at stride 32 comes with 4 at 16, and 16 at 8
        guess = _guess_scores("yolox", sample, found, has_objectness=True)
        if found:
            guess.weigh(0.9, f"{rows} rows are 1 for each cell of an input {size_text(found)}.")
        _weigh_units(guess, sample)
        yield guess


def _guess_scores(family: str, sample: HeadSample, size: Size | None, has_objectness: bool) -> Guess:
    classes = sample.channels - _SCORES - has_objectness
    reason = f"{sample.channels} channels are a box{', an objectness' * has_objectness} and {classes_text(classes)}."
    guess = Guess.of(family, size, classes, sample, reason)
    guess.points += sample.channels <= sample.grid[0]
    if sample.values is None:
        return guess
    if not sample.is_unscaled and not sample.has_probabilities(slice(_SCORES, None)):
        guess.weigh(-3, "The scores are not probabilities.")
    elif sample.channels > _SCORES + 1:
        # An objectness takes the background on itself, which leaves even an empty row a favourite class.
        scores = sample.values[_SCORES + 1 :]
        favours = np.median(scores.max(axis=0)) - (sample.is_unscaled and scores.min()) > 0.02
        if favours:
            reason = "Most rows favour some class, as they do beside an objectness."
        else:
            reason = "Most rows score no class at all, as they do with no objectness."
        guess.weigh(0.5 if favours == has_objectness else -0.5, reason)
    return guess


def _end_to_end(sample: HeadSample, size: Size | None) -> Guess:
    guess = Guess.of("end_to_end", size, None, sample, "6 channels are two corners, a score and a class.")
    guess.points += 1 + (sample.channels_last and sample.grid[0] in (100, 300))
    if (values := sample.values) is not None:
        is_whole = sample.is_unscaled or np.abs(values[_CLASS_ID] - values[_CLASS_ID].round()).max() < 0.25
        if is_whole and (values[2:_SCORES] >= values[:2]).mean() > 0.95:
            guess.weigh(3, "The corners are in order, and the last channel holds whole numbers.")
        else:
            guess.weigh(-3, "The values are not corners in order and a whole number.")
    _weigh_units(guess, sample)
    return guess


def _weigh_units(guess: Guess, sample: HeadSample) -> None:
    if (units := _units(sample)) is None:
        return
    fits = (units == "offsets") == (guess.fields["family"] == "yolox")
    guess.weigh(1 if fits else -2, _UNITS[units])
    if fits and units == "fractions":
        guess.fields["normalized"] = True


def _units(sample: HeadSample) -> _Units | None:
    if sample.values is None:
        return None
    boxes, scores = sample.values[:_SCORES], sample.values[_SCORES:]
    if sample.is_unscaled:
        # The least score stands for 0. Beside pixels, one scale for both would leave the scores no range.
        if scores.min() - boxes.min() > 0.1:
            return "offsets"
        return "fractions" if np.ptp(scores) > 0.02 else "pixels"
    if within_unit(boxes, PROBABILITY_SLACK):
        return "fractions"
    return "offsets" if boxes.min() < 0 and boxes.max() < _LARGEST_OFFSET else "pixels"


def _size_with(cells: float, size: Size | None) -> Size | None:
    """Return `size`, or else a square, if it has that many cells at the usual strides."""
    side = max(32 * round(math.sqrt(cells / 21)), 32)
    size = size or Size(height=side, width=side)
    return size if sum(math.prod(Grid(size, stride).shape) for stride in USUAL_STRIDES) == cells else None
