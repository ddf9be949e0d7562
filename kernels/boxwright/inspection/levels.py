"""Guess at heads that are grids, one for each level: `yolov3`, `yolov5` and `yolov8`."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from boxwright.core.images import Size, size_text
from boxwright.core.tensors import Array
from boxwright.inspection.evidence import Guess, HeadSample, classes_text
from boxwright.specs.families import Anchored
from boxwright.specs.families.common import CLASSES, OBJECTNESS
from boxwright.specs.parsing import preset
from boxwright.specs.presets import PRESETS

_MIN_LEVELS = 2
"""A lone grid is some other model's, such as YOLOv2's or FastestDet's, or is only a part of the outputs."""
_ANCHOR_COUNTS = range(1, 10)
_REG_MAXES = (16, 17, 8, 32, 1)
_CONVINCING, _MAX_RATIO = 0.25, 8
_BOX, _OBJECTNESS, _CLASS, _IOU = range(4)  # the roles of channels


class _Pyramid(NamedTuple):
    samples: Sequence[HeadSample]
    size: Size
    strides: list[int]
    size_is_assumed: bool

    def guess(self, family: str, num_classes: int, reason: str, roles: Array, scores: int) -> Guess:
        """`roles` has each channel's, and `scores` is the role that is low in most cells."""
        guess = Guess.of(family, self.size, num_classes, self.samples[0], reason)
        guess.fields["strides"] = self.strides
        guess.points += 0.5 * (min(self.strides) in (8, 16) and 32 in self.strides)
        self._weigh_roles(guess, roles, scores)
        if all(sample.has_probabilities((roles == _OBJECTNESS) | (roles == _CLASS)) for sample in self.samples):
            guess.fields["activated"] = True
            guess.weigh(0, "The scores are probabilities already.")
        finest = max(sample.grid for sample in self.samples)
        if max(finest) > _MAX_RATIO * min(finest):
            guess.weigh(-3, "No network's input is so long and thin.")
        if len(self.samples) == _MIN_LEVELS:
            guess.caveats.append("Most models have three levels, so check that no output is left out.")
        if self.size_is_assumed:
            guess.caveats.append(f"With the usual strides, the input is {size_text(self.size)}.")
        return guess

    def _weigh_roles(self, guess: Guess, roles: Array, scores: int) -> None:
        if self.samples[0].values is None:
            return
        explained = sum(sample.explained_by(roles, scores) for sample in self.samples) / len(self.samples)
        guess.points += 4 * (explained - _CONVINCING)
        if all(sample.is_noise for sample in self.samples):
            guess.weigh(-0.5, "The channels' values are all alike, which a trained detector's are not.")
        elif explained < _CONVINCING:
            guess.weigh(-1, "The channels' values do not fall into those groups.")
        else:
            guess.weigh(0, "The channels' values fall into those groups.")


def guesses(samples: Sequence[HeadSample], size: Size | None) -> Iterator[Guess]:
    channels = samples[0].channels
    grids = [sample.grid for sample in samples]
    if len(set(grids)) < max(len(grids), _MIN_LEVELS):
        return
    if any((sample.channels, sample.anchors) != (channels, samples[0].anchors) for sample in samples):
        return
    known = size or _usual_size(grids)
    strides = [_stride(known, grid) for grid in grids]
    if not all(strides):
        return
    pyramid = _Pyramid(samples, known, strides, size is None)
    for anchors in _ANCHOR_COUNTS:
        if channels % anchors == 0 and samples[0].anchors in (None, anchors):
            yield from _guess_anchored(pyramid, anchors)
    if not samples[0].anchors:
        yield from (_yolov8(pyramid, reg_max) for reg_max in _REG_MAXES if channels > 4 * reg_max)


def _usual_size(grids: Sequence[tuple[int, ...]]) -> Size:
    """Guess the input size from the grids. The coarsest stride is usually 32, and the finest no less than 8."""
    (height, width), coarsest = max(grids), min(grids)
    stride = max(32 >> round(math.log2(max(height, width) / max(coarsest))), 8) if width >= coarsest[1] else 8
    return Size(height=height * stride, width=width * stride)


def _stride(size: Size, grid: tuple[int, ...]) -> int:
    """Return the stride that gives that grid, or 0 if none does."""
    strides = (*(1 << power for power in range(1, 9)), math.ceil(size.height / grid[0]))
    return next((one for one in strides if (math.ceil(size.height / one), math.ceil(size.width / one)) == grid), 0)


def _guess_anchored(pyramid: _Pyramid, anchors: int) -> Iterator[Guess]:
    sample = pyramid.samples[0]
    for family, ious in (("yolov5", False), ("yolov3", False), ("yolov3", True)):
        classes = sample.channels // anchors - CLASSES - ious
        if classes < 1 or (ious and sample.anchors):
            continue
        roles = np.array([_IOU] * anchors * ious + ([_BOX] * OBJECTNESS + [_OBJECTNESS] + [_CLASS] * classes) * anchors)
        scores = "an objectness, an IoU" if ious else "an objectness"
        parts = f"a box, {scores} and {classes_text(classes)}"
        reason = f"{sample.channels} channels are {anchors} of {parts}."
        guess = pyramid.guess(family, classes, reason, roles, _OBJECTNESS)
        guess.anchors = anchors
        guess.points += 0.5 * (anchors == 3) - 0.25 * ious
        if anchors == 1:
            guess.weigh(-0.25, "A model with one row a cell seldom has anchors.")
        if ious:
            guess.fields["iou_aware"] = True
        else:
            _weigh_v3_against_v5(guess, pyramid)
        guess.missing.append("anchors")
        guess.stand_ins["anchors"] = [[[stride, stride]] * anchors for stride in pyramid.strides]
        guess.caveats.append(f"Its anchors are pairs of width and height, {anchors} for each stride.")
        guess.presets = [name for name in PRESETS if _has_anchors_for(name, guess)]
        yield guess


def _weigh_v3_against_v5(guess: Guess, pyramid: _Pyramid) -> None:
    sample = pyramid.samples[0]
    is_v5 = guess.fields["family"] == "yolov5"
    if guess.fields.get("activated") and not sample.is_unscaled:
        squashed = sample.has_probabilities(slice(2, 4))
        verdict = "too, as in yolov5" if squashed else "not, as in yolov3"
        guess.weigh(0.3 if squashed == is_v5 else -1, f"The sizes are {verdict}.")
        return
    like_darknet = not sample.anchors and (len(pyramid.samples) < 3 or pyramid.size.width in (416, 608))
    guess.weigh(0.2 * (like_darknet != is_v5), "The shapes suit both yolov3 and yolov5.")
    guess.caveats.append(
        "No tensor shows whether family is 'yolov5', as for YOLOv5 and v7, or 'yolov3', as for YOLOv3 and v4, "
        "which may need a scale_x_y."
    )


def _has_anchors_for(name: str, guess: Guess) -> bool:
    spec, fields = preset(name), guess.fields
    return (
        isinstance(spec, Anchored)
        and not spec.head_layout.prototypes
        and (spec.family, spec.head_layout.heads[0].has_ious) == (fields["family"], "iou_aware" in fields)
        and (sorted(spec.strides), len(spec.anchors[0])) == (sorted(fields["strides"]), guess.anchors)
    )


def _yolov8(pyramid: _Pyramid, reg_max: int) -> Guess:
    channels = pyramid.samples[0].channels
    classes = channels - 4 * reg_max
    reason = f"{channels} channels are 4 distances of {reg_max} each, and {classes_text(classes)}."
    guess = pyramid.guess("yolov8", classes, reason, np.repeat([_BOX, _CLASS], [4 * reg_max, classes]), _CLASS)
    guess.points += 0.5 if reg_max == _REG_MAXES[0] else -0.5
    if reg_max != _REG_MAXES[0]:
        guess.fields["reg_max"] = reg_max
    return guess
