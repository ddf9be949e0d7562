"""Guess at heads that a known spec lays out, once it has their input size and their number of classes.

These are the presets of the family `grid`, and the YOLOs whose levels or columns come apart, or that have extras.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any, cast

import numpy as np

from boxwright.core.images import Size, size_text
from boxwright.core.tensors import stored_values
from boxwright.inspection.evidence import ANY_SIZE, Guess, HeadSample, Tensors, classes_text, match_samples, within_unit
from boxwright.postprocess.checks.sizes import choose_by_lines, count_cells, list_sizes_with
from boxwright.specs.families import GridFamily
from boxwright.specs.families.common import PROTOTYPE_STRIDE
from boxwright.specs.layout import Activation, Coding, Layout, Level
from boxwright.specs.parsing import parse_spec, preset
from boxwright.specs.presets import PRESETS
from boxwright.specs.priors import Grid
from boxwright.specs.spec import Spec

_EMPTY_LOGIT = -2


@cache
def _list_templates() -> list[tuple[dict[str, Any], Spec]]:
    """Return each one's fields, and its spec for one class."""
    presets = [{"preset": name, "family": "grid"} for name in PRESETS if isinstance(preset(name), GridFamily)]
    for name in (name for name in PRESETS if name.endswith(("-seg", "-pose", "-obb")) and "11" not in name):
        presets.append({"preset": name, "family": preset(name).family})
    yolos: list[dict[str, Any]] = [
        {**fields, "strides": strides}
        for fields in ({"family": "yolov8"}, {"family": "yolov8", "reg_max": 1}, {"family": "yolox"})
        for strides in ([8, 16, 32], [8, 16, 32, 64])
    ]
    return [(own, parse_spec({**own, "input_size": ANY_SIZE, "num_classes": 1})) for own in (*presets, *yolos)]


def guesses(tensors: Tensors, size: Size | None) -> Iterator[Guess]:
    for fields, template in _list_templates():
        # A YOLO's usual export has guesses of its own, which try more strides and bins.
        layouts = [
            one for one in template.layouts[not template.preset :] if one.priors and len(one.heads) == len(tensors)
        ]
        is_for_faces = preset(fields["preset"]).labels == ("face",) if template.preset else False
        for guess in _guess_template(fields, layouts, tensors, size) if layouts else ():
            if guess.fields["num_classes"] == 1 or not is_for_faces:
                yield guess


def _guess_template(
    fields: Mapping[str, Any], layouts: Sequence[Layout], tensors: Tensors, size: Size | None
) -> Iterator[Guess]:
    grids = cast(Sequence[Grid], layouts[0].priors)
    strides, each = [grid.stride for grid in grids], grids[0].rows_per_cell
    shapes = [stored_values(tensor).shape for tensor in tensors]
    for sizes, is_usual in [([size], True)] if size else _list_sizes(shapes, strides, each):
        fitting: dict[Size, tuple[int, Layout, list[HeadSample]]] = {}
        for own in sizes:
            for classes in _count_classes(layouts, shapes, own, count_cells(own, strides) * each):
                if found := match_samples({**fields, "input_size": vars(own), "num_classes": classes}, tensors):
                    fitting[own] = classes, *found
        fitting = {own: found for own, found in fitting.items() if found[1].priors}
        if not fitting:
            continue
        classes, layout, samples = next(iter(fitting.values()))
        box = layout.levels[0].box
        shown = None
        if size or len(layout.heads[box.head].grid or ()) == 2:
            shown = next(iter(fitting))
        elif (values := samples[box.head].read_rows(box)) is not None:
            shown = choose_by_lines(list(fitting), strides[0], each, values)
        if shown or is_usual:
            chosen = shown or next((own for own in fitting if own.height == own.width), None)
            guess = _make_guess(fields, chosen, classes, layout, samples, is_usual)
            guess.stand_ins["input_size"] = vars(next(iter(fitting)))
            yield guess


def _list_sizes(
    shapes: Sequence[tuple[int, ...]], strides: Sequence[int], rows_per_cell: int
) -> Iterator[tuple[list[Size], bool]]:
    """Yield sets of sizes that the tensors allow, and whether they are the usual multiples of 32."""
    grids = {sides for shape in shapes if len(shape) > 2 for sides in (shape[-2:], shape[-3:-1]) if min(sides) > 1}
    for size in (Size(height=height * strides[0], width=width * strides[0]) for height, width in grids):
        if all((own := Grid(size, stride).shape) in grids or min(own) == 1 for stride in strides):
            yield [size], True
    for cells in {length // rows_per_cell for length in max(shapes, key=math.prod) if length % rows_per_cell == 0}:
        for held in (strides, strides[:1]):
            if sizes := list_sizes_with(cells, held):
                yield sizes, True
            elif sizes := list_sizes_with(cells, held, step=8):
                yield sizes, False


def _count_classes(layouts: Sequence[Layout], shapes: Sequence[tuple[int, ...]], size: Size, rows: int) -> set[int]:
    """Return each number of classes that would make as many values as there are. The layouts have one class."""
    total, counts = sum(map(math.prod, shapes)), set()
    for layout, batch in product(layouts, {1, *(shape[0] for shape in shapes[:1] if len(shape) > 2 and shape[0])}):
        depths = [head.depth for head in layout.heads]
        prototypes = depths.pop() * Grid(size, PROTOTYPE_STRIDE).rows if layout.prototypes else 0
        depth, rest = divmod(total - batch * prototypes, batch * rows)
        counts |= set() if rest else {depth - sum(depths) // len(layout.levels) + 1}
    return {count for count in counts if count > 0}


def _are_alike(sample: HeadSample, level: Level) -> bool:
    """Whether the box's channels hold what the classes' do, as when several anchors' rows are read as one."""
    if sample.values is None or sample.is_unscaled:
        return False
    codes = sample.values[level.box.first :][: level.box.length]
    classes = sample.values[level.classes.first :][: level.classes.length]
    if within_unit(classes, 0):
        return within_unit(codes, 0) and bool(codes.any())
    return bool(np.quantile(codes.mean(axis=1), 0.25) < np.quantile(classes.mean(axis=1), 0.75) + 1)


def _make_guess(
    fields: Mapping[str, Any],
    size: Size | None,
    classes: int,
    layout: Layout,
    samples: list[HeadSample],
    is_usual: bool,
) -> Guess:
    name = fields.get("preset", fields["family"])
    about = "" if is_usual else "about "
    at_size = f" and an input {about}{size_text(size)}" if size else ""
    reason = f"The shapes are those of {name} with {classes_text(classes)}{at_size}."
    guess = Guess.of(fields["family"], size, classes, None, reason)
    guess.fields |= fields
    guess.points += 2 + len(samples) / 4 + ("preset" in fields) / 2 - (size is None)
    if not is_usual:
        guess.caveats.append("The grids leave input_size uncertain by a few pixels, so check it.")
    if fields["family"] == "grid":
        guess.caveats.append(
            f"That holds only if the model is {name}: no tensor shows a preset's anchors, variances or cell_offset."
        )
    _weigh_codes(guess, layout, samples)
    _weigh_scores(guess, layout, samples)
    return guess


def _weigh_codes(guess: Guess, layout: Layout, samples: list[HeadSample]) -> None:
    level = layout.levels[0]
    boxes = samples[level.box.head]
    are_distances = layout.coding == Coding.DISTANCES and level.box.length == 4
    if are_distances and boxes.values is not None and (boxes.values[level.box.first :][:4] < 0).mean() > 0.25:
        guess.weigh(-3, "Many of the distances are negative.")
    if level.box.head == level.classes.head and _are_alike(boxes, level):
        guess.weigh(-4, "What would be a box's codes has the values of classes.")


def _weigh_scores(guess: Guess, layout: Layout, samples: list[HeadSample]) -> None:
    level = layout.levels[0]
    scores = level.objectness or level.classes
    sample = samples[scores.head]
    if sample.values is None:
        return
    channels = slice(scores.first, scores.first + scores.length)
    are_probabilities = sample.has_probabilities(channels)
    if are_probabilities and scores.head == level.classes.head and not sample.is_unscaled:
        class_channels = slice(level.classes.first, level.classes.first + level.classes.length)
        are_probabilities = sample.has_probabilities(class_channels)
    if are_probabilities and guess.fields["family"] in ("yolov5", "yolov8", "yolo26"):
        guess.points -= bool(level.angle)  # a level's third tensor is then more likely the classes' sum
        guess.fields["activated"] = True
        guess.weigh(0, "The scores are probabilities already.")
    elif are_probabilities != (layout.activation == Activation.NONE):
        guess.weigh(-4, "The scores are probabilities." if are_probabilities else "The scores are not probabilities.")
        return
    if not are_probabilities and len(layout.read_heads) + bool(layout.prototypes) < len(layout.heads):
        guess.weigh(-4, "A level's third tensor is no sum of probabilities, since the classes are logits.")
    extras = level.angle or level.keypoints or level.mask_coefficients
    if extras and extras.head == level.classes.head:
        first = np.median(sample.values[extras.first])
        differ = not (sample.is_unscaled or are_probabilities) and first > _EMPTY_LOGIT
        guess.weigh(1 if differ else -4, f"The last channels {'differ from' if differ else 'may well be'} classes.")
    if not sample.is_unscaled:
        is_empty = np.median(sample.values[channels], axis=1).max() < (0.25 if are_probabilities else -1)
        guess.weigh(1 if is_empty else -4, f"Most rows score {'no' if is_empty else 'some'} class.")
