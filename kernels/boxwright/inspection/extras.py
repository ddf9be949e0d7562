"""Guess at decoded rows that also carry mask coefficients, key points or an angle."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from boxwright.core.images import Size, size_text
from boxwright.core.tensors import Array, stored_values
from boxwright.inspection.evidence import ANY_SIZE, Guess, HeadSample, Tensors, classes_text, match_samples
from boxwright.inspection.rows import MAX_FINISHED, find_size
from boxwright.specs.families.common import PROTOTYPE_STRIDE
from boxwright.specs.layout import Layout, Span
from boxwright.specs.matching import squeeze
from boxwright.specs.parsing import preset

_FAMILIES = {"yolov8_decoded": ("yolov8", 4), "yolov5_decoded": ("yolov5", 5), "end_to_end": ("yolo26", 6)}
"""The preset that stands for each, and the values in a row before its classes or, if it has none, its extras."""
MASK_CHANNELS = 32
_MAX_KEYPOINTS = 200


def guesses(tensors: Tensors, size: Size | None, *, has_size: bool = True) -> Iterator[Guess]:
    """Without `has_size`, any prototypes only stand in for the real ones, and say nothing of the input's size."""
    shapes = [squeeze(stored_values(tensor).shape) for tensor in tensors]
    if len(shapes) > 2 or not all(map(all, shapes)) or len(axes := min(shapes, key=len)[-2:]) < 2:
        return
    for family, (model, before) in _FAMILIES.items():
        for task, fields in _propose(family, min(axes) - before, has_prototypes=len(shapes) == 2):
            name = f"{model}-{task}"
            if name in ("yolov5-pose", "yolov5-obb"):
                continue
            fields = {"family": family, "preset": name, **fields}
            if found := match_samples({**fields, "input_size": vars(size) if size else ANY_SIZE}, tensors):
                yield _weigh(fields, *found, size, has_size)


def _propose(family: str, width: int, *, has_prototypes: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each task whose extras fit in so many values, with the fields that its preset would then need."""
    points = [(count, each) for each in (3, 2) for count in (17, (width - (family != "end_to_end")) // each)]
    choices: list[tuple[str, int, dict[str, Any]]] = (
        [("seg", MASK_CHANNELS, {})] if has_prototypes else [("obb", 1, {})]
    )
    for count, each in dict.fromkeys(points) if not has_prototypes else ():
        if 1 < count <= _MAX_KEYPOINTS:
            choices.append(
                ("pose", count * each, {} if (count, each) == (17, 3) else {"keypoint_shape": [count, each]})
            )
    for task, extras, fields in choices:
        if family == "end_to_end" and width == extras:
            yield task, fields
        elif family != "end_to_end" and width > extras:
            yield task, {"num_classes": width - extras, **fields}


def _weigh(
    fields: dict[str, Any], layout: Layout, samples: list[HeadSample], size: Size | None, has_size: bool
) -> Guess:
    level, sample, classes = layout.levels[0], samples[0], fields.get("num_classes")
    extras, rows = level.angle or level.keypoints or level.mask_coefficients or level.box, sample.grid[0]
    what = "an angle" if level.angle else "mask coefficients" if level.mask_coefficients else "key points"
    boxes = sample.read_rows(level.box)
    if layout.prototypes and has_size:
        height, width = samples[-1].grid
        size = size or Size(height=PROTOTYPE_STRIDE * height, width=PROTOTYPE_STRIDE * width)
    fit = find_size(rows, layout.rows_per_cell[:1], size, boxes, sample.is_unscaled)
    size = size or (fit and fit[1])
    scores = classes_text(classes) if classes else "a score, a class"
    guess = Guess.of(
        fields["family"], size, classes, None, f"{sample.channels} channels are a box, {scores} and {what}."
    )
    guess.fields |= fields
    is_usual = "keypoint_shape" not in fields and classes in (None, preset(fields["preset"]).num_classes)
    guess.points += 1 + is_usual + 2 * bool(layout.prototypes)
    if fit:
        guess.weigh(1, f"{rows} rows are {fit[0]} for each cell of an input {size_text(fit[1])}.")
    elif classes:
        guess.weigh(-0.5, f"No usual input has {rows} cells.")
    elif rows > MAX_FINISHED:
        guess.weigh(-0.5, "So many rows have seldom been through NMS.")
    if sample.values is None:
        if not (is_usual or layout.prototypes) or (level.angle and not classes):
            guess.weigh(-1, "No values show that.")
        return guess
    _weigh_values(guess, layout, sample, extras, what)
    return guess


def _weigh_values(guess: Guess, layout: Layout, sample: HeadSample, extras: Span, what: str) -> None:
    def read(span: Span) -> Array:
        return np.asarray(sample.values)[span.first : span.first + span.length]

    level = layout.levels[0]
    scores, own = read(level.objectness or level.classes), read(extras)
    tolerance, are_fractions = 0.1, np.median(np.abs(read(level.box))) <= 1
    if sample.is_unscaled:  # the least score stands for 0, and beside pixels the scores would have no range
        own, scores, tolerance, are_fractions = own - scores.min(), scores - scores.min(), 0.02, np.ptp(scores) > 0.02
    if are_fractions:
        guess.fields["normalized"] = True
    are_scores = sample.has_probabilities(slice(level.classes.first, extras.first - bool(level.class_id)))
    if level.class_id:
        are_scores = sample.is_unscaled or (
            are_scores and np.abs(read(level.class_id) - read(level.class_id).round()).max() < 0.25
        )
    if not are_scores or not (level.class_id or np.median(scores, axis=1).max() < 0.25):
        guess.weigh(-4, "The channels before those are not scores.")
    elif level.objectness and np.median(read(level.classes).max(axis=0) - scores.min()) < 0.02:
        guess.weigh(-1, "Most rows score no class at all, as they do with no objectness.")
    elif np.quantile(np.abs(own[0]), 0.75) < tolerance:
        guess.weigh(-4, f"What would be {what} starts with a channel that is mostly 0, as a class's is.")
    elif (
        level.angle
        and not level.class_id
        and own.min() >= -0.01
        and own.max() <= (scores.max() if sample.is_unscaled else 1)
    ):
        guess.weigh(-2, "What would be an angle stays within the range of a score.")
    elif level.keypoints and not _follow_boxes(read(level.box), own, layout.keypoint_shape):
        guess.weigh(-4, "What would be key points does not follow the boxes.")
    else:
        guess.weigh(2, f"The values fall into scores and {what}.")


def _follow_boxes(boxes: Array, points: Array, shape: Any) -> bool:
    """Whether the first and the last point lie, along x, where their boxes do. Both are `[channels, rows]`."""
    likeness = np.corrcoef([boxes[0], points[0], points[-shape[1]], points[shape[1]]])[0, 1:]
    return bool((likeness > 0.5).all())
