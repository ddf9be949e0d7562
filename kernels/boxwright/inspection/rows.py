"""Guess at one tensor with a row for each box: `yolox`, the decoded families and `end_to_end`."""

from collections.abc import Iterator, Sequence
from typing import Literal, cast

import numpy as np

from boxwright.core.images import Size, size_text
from boxwright.core.tensors import Array
from boxwright.inspection.evidence import Guess, HeadSample, are_whole, classes_text, within_unit
from boxwright.postprocess.checks.findings import MAX_OFFSET
from boxwright.postprocess.checks.sizes import choose_by_lines, count_cells, list_sizes_with, list_yolo_sizes
from boxwright.postprocess.score_filter import PROBABILITY_SLACK
from boxwright.specs.families.common import USUAL_STRIDES
from boxwright.specs.layout import Span

MAX_FINISHED = 1000
"""More rows than this have seldom been through NMS."""

_Units = Literal["fractions", "offsets", "pixels"]
_UNITS = {
    "fractions": "The boxes lie in [0, 1], so they are fractions of the input size.",
    "offsets": "The boxes are small numbers of either sign, so they are offsets from cells.",
    "pixels": "The boxes are in pixels.",
}
_SCORES = 4  # where they start in a row
_BOX = Span(0, 0, 4)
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
    fit = find_size(rows, anchor_counts, size, sample.read_rows(_BOX), sample.is_unscaled)
    guess = _guess_scores(family, sample, size or (fit and fit[1]), has_objectness)
    if fit:
        guess.anchors, found = fit
        guess.weigh(1, f"{rows} rows are {guess.anchors} for each cell of an input {size_text(found)}.")
    elif not list_yolo_sizes(rows, anchor_counts):
        guess.weigh(-0.5, f"No usual input has {rows} cells.")
    if guess.anchors > 1 and _are_squashed_codes(sample):
        guess.weigh(-3, "The centers and the sizes gather at a half, as the sigmoids of codes do.")
    _weigh_units(guess, sample)
    return guess


def _are_squashed_codes(sample: HeadSample) -> bool:
    """Whether boxes in [0, 1] are large and keep to the middle, where decoded ones are small and fill the input."""
    if _units(sample) != "fractions" or sample.values is None or sample.is_unscaled:
        return False
    centers = sample.values[:2]
    sizes = sample.values[2:_SCORES]
    return bool(0 < centers.std() < 0.24 and np.median(sizes) > 0.3)


def _yolox(sample: HeadSample, size: Size | None) -> Iterator[Guess]:
    (rows,) = sample.grid
    _, found = find_size(rows, [1], size, sample.read_rows(_BOX), sample.is_unscaled) or (1, None)
    sizes = [size] if size else list_sizes_with(rows, USUAL_STRIDES)
    if not found and (size or not sizes):
        return
    guess = _guess_scores("yolox", sample, found, has_objectness=True)
    guess.stand_ins["input_size"] = vars(sizes[0])
    if found:
        guess.weigh(0.9, f"{rows} rows are 1 for each cell of an input {size_text(found)}.")
    _weigh_units(guess, sample)
    yield guess


def _guess_scores(family: str, sample: HeadSample, size: Size | None, has_objectness: bool) -> Guess:
    classes = sample.channels - _SCORES - has_objectness
    parts = "a box, an objectness" if has_objectness else "a box"
    reason = f"{sample.channels} channels are {parts} and {classes_text(classes)}."
    guess = Guess.of(family, size, classes, sample, reason)
    guess.points += sample.channels <= sample.grid[0]
    if sample.values is None:
        return guess
    if not sample.is_unscaled and not sample.has_probabilities(slice(_SCORES, None)):
        guess.weigh(-3, "The scores are not probabilities.")
    elif ends_in_class_ids(sample):
        guess.weigh(-3, "The last channel holds only whole numbers, as class ids do.")
    elif not sample.is_unscaled and _has_other_values(sample.values[_SCORES:], has_objectness):
        guess.weigh(-3, "Some channels are high in most rows, as key points and angles are, and scores are not.")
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


def ends_in_class_ids(sample: HeadSample) -> bool:
    """Whether a few rows of six values end in exact whole numbers after a score, which two classes' scores do not."""
    is_finished = sample.channels == _END_TO_END_CHANNELS and sample.grid[0] <= MAX_FINISHED and sample.channels_last
    if not is_finished or sample.values is None or sample.is_unscaled:
        return False
    return np.array_equal(sample.values[_CLASS_ID], sample.values[_CLASS_ID].round())


def _has_other_values(scores: Array, has_objectness: bool) -> bool:
    """Whether `[channels, rows]` values between 0 and 1 hold more than the scores of a mostly empty picture."""
    medians = np.median(scores, axis=1)
    if not has_objectness:
        return bool(medians.max() > 0.25)
    return bool(medians[0] > 0.25 or (len(medians) > 3 and np.median(medians[1:]) > 0.3))


def _end_to_end(sample: HeadSample, size: Size | None) -> Guess:
    guess = Guess.of("end_to_end", size, None, sample, "6 channels are two corners, a score and a class.")
    guess.points += 1 + (sample.channels_last and sample.grid[0] in (100, 300))
    if (values := sample.values) is not None:
        is_whole = sample.is_unscaled or are_whole(values[_CLASS_ID])
        if is_whole and (values[2:_SCORES] >= values[:2]).mean() > 0.95:
            guess.weigh(3, "The corners are in order, and the last channel holds whole numbers.")
        else:
            guess.weigh(-3, "The values are not corners in order and a whole number.")
    if sample.grid[0] > MAX_FINISHED:
        guess.weigh(-0.5, "So many rows have seldom been through NMS.")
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
    return "offsets" if boxes.min() < 0 and boxes.max() < MAX_OFFSET else "pixels"


def find_size(
    rows: int, anchor_counts: Sequence[int], size: Size | None, boxes: Array | None, is_unscaled: bool = False
) -> tuple[int, Size] | None:
    """Return the rows in a cell, and an input size whose usual strides then make so many rows.

    That is `size`, or the one in which the `[rows, 4]` boxes repeat from line to line, or else a square.
    """
    for count in (count for count in anchor_counts if rows % count == 0):
        if size:
            if count_cells(size, USUAL_STRIDES) * count == rows:
                return count, size
            continue
        sizes = list_sizes_with(rows // count, USUAL_STRIDES)
        for together in {1, count} if boxes is not None else ():
            if shown := choose_by_lines(sizes, USUAL_STRIDES[0], together, cast(Array, boxes)):
                return count, shown
        reach = 0 if boxes is None or is_unscaled else boxes[:, :2].max()
        if sizes and sizes[0].height == sizes[0].width and reach <= 1.1 * sizes[0].width:
            return count, sizes[0]
    return None
