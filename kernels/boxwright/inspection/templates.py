"""Guess at raw heads by asking which input size and number of classes would make a known spec lay them out."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np

from boxwright.core.images import Size, size_text
from boxwright.inspection.evidence import (
    ALREADY_ACTIVATED,
    ANY_SIZE,
    EMPTY_LOGIT,
    EMPTY_SCORE,
    USUAL_FINEST_STRIDE,
    Guess,
    HeadSample,
    Tensors,
    classes_text,
    list_shapes,
    match_samples,
    within_unit,
)
from boxwright.postprocess.checks.sizes import choose_by_lines, list_sizes_with
from boxwright.specs.families import GridFamily
from boxwright.specs.families.common import PROTOTYPE_STRIDE
from boxwright.specs.layout import Activation, Coding, Layout, Level
from boxwright.specs.parsing import parse_spec, preset
from boxwright.specs.presets import PRESET_TABLE, PRESETS
from boxwright.specs.priors import Grid

_MAX_NEGATIVE_SHARE = 0.25
"""Distances to a box's edges are negative in no more than this share of the values."""
_MIN_MEDIAN_SIZE = 4
"""Most boxes are at least so many pixels wide and high."""
_MAX_MEDIAN_LOGARITHM = 4
"""Most boxes' sizes, in cells, have a logarithm under this."""
_SOFTMAX_SUM_SLACK = 0.25
"""How far from 1 most rows' probabilities may sum, if they came from a softmax and were then quantized."""
_MIN_LOGIT_GAP = 1
"""The lower quartile of the codes' means lies this far above the upper quartile of the classes' logits."""
_MIN_EXTRA_MEDIAN = -2
"""A channel of extras has its median above this, and a class's logits have theirs under it."""


class _Template(NamedTuple):
    """A known spec that still needs an input size and a number of classes."""

    fields: dict[str, Any]
    layouts: list[Layout]
    """The layouts that it has with one class."""
    has_one_class: bool
    """Whether its model only ever has one class, as a face detector does."""


class _Reading(NamedTuple):
    """How a template reads the tensors at one input size."""

    num_classes: int
    layout: Layout
    samples: list[HeadSample]


def guess_from_templates(tensors: Tensors, size: Size | None) -> Iterator[Guess]:
    """Yield guesses of the `grid` presets, and of YOLOs that have extras or whose levels or columns come apart.

    The evidence is chiefly that all the shapes agree with one input size, which seldom happens by chance.
    """
    for template in _list_templates():
        layouts = [layout for layout in template.layouts if len(layout.heads) == len(tensors)]
        if not layouts:
            continue
        for guess in _guess_template(template.fields, layouts, tensors, size):
            if guess.fields["num_classes"] == 1 or not template.has_one_class:
                yield guess


@cache
def _list_templates() -> list[_Template]:
    grid_presets = [name for name in PRESETS if isinstance(preset(name), GridFamily)]
    yolos_with_extras: list[str] = []
    for name in PRESETS:
        is_repeat = any(PRESET_TABLE[name] == PRESET_TABLE[earlier] for earlier in yolos_with_extras)
        if preset(name).head_layout.heads_with_extras and name not in grid_presets and not is_repeat:
            yolos_with_extras.append(name)
    presets = [{"preset": name, "family": preset(name).family} for name in grid_presets + yolos_with_extras]
    plain_yolos: list[dict[str, Any]] = [
        {**fields, "strides": strides}
        for fields in ({"family": "yolov8"}, {"family": "yolov8", "reg_max": 1}, {"family": "yolox"})
        for strides in ([8, 16, 32], [8, 16, 32, 64])
    ]
    return [_make_template(fields) for fields in presets + plain_yolos]


def _make_template(fields: dict[str, Any]) -> _Template:
    spec = parse_spec({**fields, "input_size": ANY_SIZE, "num_classes": 1})
    # A plain YOLO's usual export has guesses of its own, which try more strides and DFL bins.
    layouts = spec.layouts if spec.preset else spec.layouts[1:]
    is_for_faces = spec.preset is not None and preset(spec.preset).labels == ("face",)
    return _Template(fields, list(filter(_is_telling, layouts)), has_one_class=is_for_faces)


def _is_telling(layout: Layout) -> bool:
    """Return whether a layout is raw, and its shapes could set its model apart from others."""
    level = layout.levels[0]
    is_lone_table = len(layout.heads) == len(layout.priors) == 1 and len(layout.heads[0].grid or ()) == 1
    is_like_centernet = level.box_size is not None and level.keypoints is None
    return bool(layout.priors) and not is_lone_table and not is_like_centernet


def _guess_template(
    fields: Mapping[str, Any], layouts: Sequence[Layout], tensors: Tensors, size: Size | None
) -> Iterator[Guess]:
    grids = cast(Sequence[Grid], layouts[0].priors)
    strides = [grid.stride for grid in grids]
    rows_per_cell = grids[0].rows_per_cell
    shapes = list_shapes(tensors)
    if size is None and "preset" in fields and PRESET_TABLE[fields["preset"]].has_one_size:
        size = preset(fields["preset"]).input_size
    size_groups = [([size], True)] if size else _list_size_groups(shapes, strides, rows_per_cell)
    for sizes, are_usual in size_groups:
        readings = _read_at_sizes(fields, layouts, tensors, sizes)
        if not readings:
            continue
        sizes = list(readings)
        reading = readings[sizes[0]]
        shown_size = size or _find_shown_size(reading, sizes, strides[0], rows_per_cell)
        if shown_size or are_usual:
            square = next((other for other in sizes if other.height == other.width), None)
            guess = _weigh_reading(fields, reading, shown_size or square, is_usual_size=are_usual)
            guess.stand_ins["input_size"] = vars(sizes[0])
            yield guess


def _list_size_groups(
    shapes: Sequence[tuple[int, ...]], strides: Sequence[int], rows_per_cell: int
) -> Iterator[tuple[list[Size], bool]]:
    """Yield groups of input sizes that the shapes cannot tell apart, and whether they are the usual multiples of 32."""
    # Two neighboring axes may be the finest level's height and width, if the other levels' grids are there too.
    grids = {sides for shape in shapes if len(shape) > 2 for sides in (shape[-2:], shape[-3:-1]) if min(sides) > 1}
    for height, width in grids:
        size = Size(height=height * strides[0], width=width * strides[0])
        implied_grids = [Grid(size, stride).shape for stride in strides]
        if all(grid in grids or min(grid) == 1 for grid in implied_grids):
            yield [size], True

    # An axis of the largest tensor may count the rows of all the levels, or those of the finest.
    largest = max(shapes, key=math.prod)
    cell_counts = {length // rows_per_cell for length in largest if length % rows_per_cell == 0}
    for cells, counted_strides in product(cell_counts, (strides, strides[:1])):
        usual_sizes = list_sizes_with(cells, counted_strides)
        sizes = usual_sizes or list_sizes_with(cells, counted_strides, step=USUAL_FINEST_STRIDE)
        if sizes:
            yield sizes, bool(usual_sizes)


def _read_at_sizes(
    fields: Mapping[str, Any], layouts: Sequence[Layout], tensors: Tensors, sizes: Sequence[Size]
) -> dict[Size, _Reading]:
    """Return how a template reads the tensors at each size at which they match one of its raw exports."""
    readings = {}
    for size in sizes:
        for num_classes in _list_class_counts(layouts, list_shapes(tensors), size):
            found = match_samples({**fields, "input_size": vars(size), "num_classes": num_classes}, tensors)
            if found:
                readings[size] = _Reading(num_classes, *found)
    return {size: reading for size, reading in readings.items() if _is_telling(reading.layout)}


def _list_class_counts(layouts: Sequence[Layout], shapes: Sequence[tuple[int, ...]], size: Size) -> set[int]:
    """Return each number of classes that would make as many values as there are. The layouts have one class."""
    grids = cast(Sequence[Grid], layouts[0].priors)
    rows = sum(grid._replace(input_size=size).rows for grid in grids)
    values = sum(map(math.prod, shapes))
    may_have_batch_axis = len(shapes[0]) > 2 and shapes[0][0] > 0
    batches = {1, shapes[0][0]} if may_have_batch_axis else {1}
    counts = set()
    for layout, batch in product(layouts, batches):
        depths = [head.depth for head in layout.heads]
        prototype_values = depths.pop() * Grid(size, PROTOTYPE_STRIDE).rows if layout.prototypes else 0
        row_depth, remainder = divmod(values - batch * prototype_values, batch * rows)
        joined_depth = 0 if layout.joined_head is None else depths.pop(layout.joined_head)
        depth_without_classes = sum(depths) // len(layout.levels) + joined_depth - 1
        if not remainder:
            counts.add(row_depth - depth_without_classes)
    return {count for count in counts if count > 0}


def _find_shown_size(reading: _Reading, sizes: Sequence[Size], stride: int, rows_per_cell: int) -> Size | None:
    """Return the size that the heads show: by their grids, or by how flattened boxes repeat from line to line."""
    box = reading.layout.levels[0].box
    if len(reading.layout.heads[box.head].grid or ()) == 2:
        return sizes[0]
    codes = reading.samples[box.head].read_rows(box)
    return None if codes is None else choose_by_lines(sizes, stride, rows_per_cell, codes)


def _weigh_reading(fields: Mapping[str, Any], reading: _Reading, size: Size | None, *, is_usual_size: bool) -> Guess:
    name = fields.get("preset", fields["family"])
    about = "" if is_usual_size else "about "
    at_size = f" and an input {about}{size_text(size)}" if size else ""
    reason = f"The shapes are those of {name} with {classes_text(reading.num_classes)}{at_size}."
    guess = Guess.start(fields["family"], size, reading.num_classes, reason)
    guess.fields |= fields

    guess.points += 2 + len(reading.samples) / 4  # The more shapes agree, the less it can be chance.
    if "preset" in fields:
        guess.points += 0.5
    if size is None:
        guess.points -= 1
    if not is_usual_size:
        guess.caveats.append("The grids leave input_size uncertain by a few pixels, so check it.")
    if fields["family"] == "grid":
        guess.caveats.append(
            f"That holds only if the model is {name}: no tensor shows a preset's anchors, variances or cell_offset."
        )
    _weigh_codes(guess, reading.layout, reading.samples)
    _weigh_scores(guess, reading.layout, reading.samples)
    return guess


def _weigh_codes(guess: Guess, layout: Layout, samples: Sequence[HeadSample]) -> None:
    level = layout.levels[0]
    sample = samples[level.box.head]
    are_plain_distances = layout.coding == Coding.DISTANCES and level.box.length == 4
    if are_plain_distances and sample.values is not None:
        negative_share = (sample.values[level.box.channels] < 0).mean()
        if negative_share > _MAX_NEGATIVE_SHARE:
            guess.weigh(-3, "Many of the distances are negative.")
    if layout.coding == Coding.OFFSET_LINEAR and sample.real_values is not None:
        sizes = sample.real_values[level.box.channels][2:]
        if (sizes <= 0).mean() > _MAX_NEGATIVE_SHARE or np.median(sizes) < _MIN_MEDIAN_SIZE:
            guess.weigh(-3, "Most of the sizes are too small for pixels.")
    if level.box_size and not _are_logarithms(samples[level.box_size.head]):
        guess.weigh(-3, "The sizes are too large for logarithms.")
    is_lone_grid = len(layout.heads) == len(layout.priors) == 1
    if is_lone_grid and not _sum_to_one(sample, level):
        guess.weigh(-4, "The classes do not sum to 1, and one grid's shape shows too little.")
    if level.box.head == level.classes.head and _are_codes_like_classes(sample, level):
        guess.weigh(-4, "What would be a box's codes has the values of classes.")


def _are_logarithms(sizes: HeadSample) -> bool:
    return sizes.real_values is None or bool(np.median(sizes.real_values) < _MAX_MEDIAN_LOGARITHM)


def _sum_to_one(sample: HeadSample, level: Level) -> bool:
    """Return whether the values show that a softmax made the classes' scores, as far as quantization leaves that."""
    if sample.real_values is None:
        return False
    sums = sample.real_values[level.classes.channels].sum(axis=0)
    return bool(np.median(np.abs(sums - 1)) < _SOFTMAX_SUM_SLACK)


def _are_codes_like_classes(sample: HeadSample, level: Level) -> bool:
    """Return whether the box's channels hold what the classes' do, as when several anchors' rows are read as one."""
    if sample.real_values is None:
        return False
    codes = sample.real_values[level.box.channels]
    classes = sample.real_values[level.classes.channels]
    if within_unit(classes, 0):
        return within_unit(codes, 0) and bool(codes.any())
    low_code = np.quantile(codes.mean(axis=1), 0.25)
    high_class = np.quantile(classes.mean(axis=1), 0.75)
    return bool(low_code < high_class + _MIN_LOGIT_GAP)


def _weigh_scores(guess: Guess, layout: Layout, samples: Sequence[HeadSample]) -> None:
    """The scores must be logits or probabilities as the template has them, and low in most rows."""
    level = layout.levels[0]
    scores = level.objectness or level.classes
    sample = samples[scores.head]
    if sample.values is None:
        return
    are_probabilities = sample.has_probabilities(scores.channels)
    if are_probabilities and scores.head == level.classes.head and not sample.is_unscaled:
        are_probabilities = sample.has_probabilities(level.classes.channels)

    can_be_activated = guess.fields["family"] in ("yolov5", "yolov8", "yolo26")
    if are_probabilities and can_be_activated:
        if level.angle:
            guess.points -= 1  # A level's third tensor is then more likely the sum of its classes' probabilities.
        guess.fields["activated"] = True
        guess.weigh(0, ALREADY_ACTIVATED)
    elif are_probabilities != (layout.activation == Activation.NONE):
        guess.weigh(-4, "The scores are probabilities." if are_probabilities else "The scores are not probabilities.")
        return

    has_class_sums = any("class_sum" in head.columns for head in layout.heads)
    if has_class_sums and not are_probabilities:
        guess.weigh(-4, "A level's third tensor is no sum of probabilities, since the classes are logits.")
    if level.extras and level.extras[0].head == level.classes.head:
        are_logits = not (sample.is_unscaled or are_probabilities)
        if are_logits and np.median(sample.values[level.extras[0].first]) > _MIN_EXTRA_MEDIAN:
            guess.weigh(1, "The last channels differ from classes.")
        else:
            guess.weigh(-4, "The last channels may well be classes.")
    if not sample.is_unscaled:
        highest_median = np.median(sample.values[scores.channels], axis=1).max()
        if highest_median < (EMPTY_SCORE if are_probabilities else EMPTY_LOGIT):
            guess.weigh(1, "Most rows score no class.")
        else:
            guess.weigh(-4, "Most rows score some class.")
