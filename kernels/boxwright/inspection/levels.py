"""Guess at heads that are grids, one for each level: `yolov3`, `yolov5` and `yolov8`."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from boxwright.arrays import Array
from boxwright.families import preset
from boxwright.families.anchored import CLASSES, OBJECTNESS, Anchored
from boxwright.images import Size
from boxwright.inspection.evidence import Guess, Look, classes_text, size_text
from boxwright.presets import PRESETS

_MOST_ANCHORS = 9
_REG_MAXES = (16, 17, 8, 32, 1)
_CONVINCING = 0.25
_BOX, _OBJECTNESS, _CLASS, _IOU = range(4)  # the roles of channels


class _Pyramid(NamedTuple):
    looks: Sequence[Look]
    size: Size
    strides: list[int]
    size_is_assumed: bool

    def guess(self, family: str, num_classes: int, reason: str, roles: Array, scores: int) -> Guess:
        """`roles` has each channel's, and `scores` is the role that is low in most cells."""
        guess = Guess.of(family, self.size, num_classes, self.looks[0], reason)
        guess.fields["strides"] = self.strides
        guess.points += 0.5 * (min(self.strides) in (8, 16) and 32 in self.strides)
        explained = sum(look.explained_by(roles, scores) for look in self.looks) / len(self.looks)
        if self.looks[0].values is not None:
            verdict = "fall" if explained >= _CONVINCING else "do not fall"
            guess.weigh(4 * (explained - _CONVINCING), f"The channels' values {verdict} into those groups.")
        if all(look.has_probabilities((roles == _OBJECTNESS) | (roles == _CLASS)) for look in self.looks):
            guess.fields["activated"] = True
            guess.weigh(0, "The scores are probabilities already.")
        if self.size_is_assumed:
            guess.weigh(0, f"With the usual strides, the input is {size_text(self.size)}.")
        return guess


def guesses(looks: Sequence[Look], size: Size | None) -> Iterator[Guess]:
    channels, grids = looks[0].channels, [look.grid for look in looks]
    if any((look.channels, look.anchors) != (channels, looks[0].anchors) for look in looks):
        return
    known = size or _usual_size(grids)
    strides = [_stride(known, grid) for grid in grids]
    if not all(strides):
        return
    pyramid = _Pyramid(looks, known, strides, size is None)
    for anchors in [looks[0].anchors] if looks[0].anchors else range(1, _MOST_ANCHORS + 1):
        if channels % anchors == 0:
            yield from _anchored(pyramid, anchors)
    if not looks[0].anchors:
        yield from (_yolov8(pyramid, reg_max) for reg_max in _REG_MAXES if channels > 4 * reg_max)


def _usual_size(grids: Sequence[tuple[int, ...]]) -> Size:
    """The coarsest stride is usually 32, and the finest no less than 8."""
    (height, width), coarsest = max(grids), min(grids)
    stride = max(32 >> round(math.log2(max(height, width) / max(coarsest))), 8) if width >= coarsest[1] else 8
    return Size(height=height * stride, width=width * stride)


def _stride(size: Size, grid: tuple[int, ...]) -> int:
    """0 if none gives that grid."""
    strides = (*(1 << power for power in range(1, 9)), math.ceil(size.height / grid[0]))
    return next((one for one in strides if (math.ceil(size.height / one), math.ceil(size.width / one)) == grid), 0)


def _anchored(pyramid: _Pyramid, anchors: int) -> Iterator[Guess]:
    look = pyramid.looks[0]
    for family, ious in (("yolov5", False), ("yolov3", False), ("yolov3", True)):
        classes = look.channels // anchors - CLASSES - ious
        if classes < 1 or (ious and look.anchors):
            continue
        roles = np.array([_IOU] * anchors * ious + ([_BOX] * OBJECTNESS + [_OBJECTNESS] + [_CLASS] * classes) * anchors)
        parts = f"a box, an objectness{', an IoU' * ious} and {classes_text(classes)}"
        reason = f"{look.channels} channels are {anchors} of {parts}."
        guess = pyramid.guess(family, classes, reason, roles, _OBJECTNESS)
        guess.anchors = anchors
        guess.points += 0.5 * (anchors == 3) - 0.25 * (anchors == 1) - 0.25 * ious
        if ious:
            guess.fields["iou_aware"] = True
        else:
            _weigh_v3_against_v5(guess, pyramid)
        guess.missing.append("anchors")
        guess.presets = [name for name in PRESETS if _has_anchors_for(name, guess)]
        yield guess


def _weigh_v3_against_v5(guess: Guess, pyramid: _Pyramid) -> None:
    look, is_v5 = pyramid.looks[0], guess.fields["family"] == "yolov5"
    if guess.fields.get("activated") and not look.is_unscaled:
        squashed = look.has_probabilities(slice(2, 4))
        verdict = "too, as in yolov5" if squashed else "not, as in yolov3"
        guess.weigh(0.3 * (squashed == is_v5), f"The sizes are {verdict}.")
        return
    like_darknet = not look.anchors and (len(pyramid.looks) < 3 or pyramid.size.width in (416, 608))
    guess.weigh(0.2 * (like_darknet != is_v5), "Only the model's name can tell yolov3 from yolov5.")


def _has_anchors_for(name: str, guess: Guess) -> bool:
    spec, fields = preset(name), guess.fields
    return (
        isinstance(spec, Anchored)
        and (spec.family, spec.iou_weight is not None) == (fields["family"], "iou_aware" in fields)
        and (sorted(spec.strides), len(spec.anchors[0])) == (sorted(fields["strides"]), guess.anchors)
    )


def _yolov8(pyramid: _Pyramid, reg_max: int) -> Guess:
    channels = pyramid.looks[0].channels
    classes = channels - 4 * reg_max
    reason = f"{channels} channels are 4 distances of {reg_max} each, and {classes_text(classes)}."
    guess = pyramid.guess("yolov8", classes, reason, np.repeat([_BOX, _CLASS], [4 * reg_max, classes]), _CLASS)
    guess.points += 0.5 if reg_max == _REG_MAXES[0] else -0.5
    if reg_max != _REG_MAXES[0]:
        guess.fields["reg_max"] = reg_max
    return guess
