"""Guess at finished rows that come class by class, as Hailo's NMS gives them: padded, or as a list of any length."""

from collections.abc import Iterator

import numpy as np

from boxwright.core.errors import InputError
from boxwright.core.images import Size, size_text
from boxwright.core.tensors import Array, stored_values
from boxwright.inspection.evidence import Guess, Tensors, classes_text, list_shapes, within_unit
from boxwright.postprocess.class_rows import gather_class_rows
from boxwright.postprocess.score_filter import PROBABILITY_SLACK
from boxwright.specs.parsing import parse_spec, preset

_PRESET = "hailo-nms"
_WIDTH = 5
_POINTS = 7
"""Such shapes and values are hardly chance, so they outweigh a table that has a head for each level."""


def guess_class_rows(tensors: Tensors, size: Size | None) -> Iterator[Guess]:
    """Yield a guess of `hailo-nms`, if each class's rows are corners in order, in fractions, and a probability.

    A lone `[K, 5]` could be any one-class model's, and rows that are all empty show nothing, so neither gives a guess.
    """
    shapes = list_shapes(tensors)
    is_padded = len(shapes) == 1 and len(shapes[0]) == 4 and shapes[0][2] == _WIDTH
    is_list = len(shapes) > 1 and all(shape == (0,) or shape[1:] == (_WIDTH,) for shape in shapes)
    if not (is_padded or is_list):
        return
    num_classes = shapes[0][1] if is_padded else len(shapes)
    try:
        table = gather_class_rows(parse_spec({"preset": _PRESET, "num_classes": num_classes}), tensors)
    except InputError:
        return
    rows = stored_values(table.values)
    if not len(rows) or not _are_finished(rows):
        return
    if is_padded and not _is_padded(table.indices, shapes[0][-1], len(table) * num_classes):
        return
    reason = (
        f"There are rows of corners in fractions and a score for {classes_text(num_classes)}, as Hailo's NMS gives."
    )
    guess = Guess.start("table", size or preset(_PRESET).input_size, num_classes, reason)
    guess.fields["preset"] = _PRESET
    guess.points += _POINTS
    guess.caveats.append(f"That holds only if the model is {_PRESET}: no tensor shows whether x or y comes first.")
    if size is None:
        guess.caveats.append(f"The input is taken to be {size_text(preset(_PRESET).input_size)}, so check input_size.")
    yield guess


def _are_finished(rows: Array) -> bool:
    are_in_order = bool((rows[:, 2:4] >= rows[:, :2]).all())
    return are_in_order and within_unit(rows[:, :4], PROBABILITY_SLACK) and within_unit(rows[:, 4], 0)


def _is_padded(numbers: Array, capacity: int, lists: int) -> bool:
    """Return whether each class's rows come before its padding, of which there is some. A feature map has none."""
    follows_a_row = np.diff(numbers, prepend=-2) == 1
    is_first_of_class = numbers % capacity == 0
    return bool((follows_a_row | is_first_of_class).all()) and len(numbers) < lists * capacity
