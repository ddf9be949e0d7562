"""`multibox_target`, and the assignment that `ssd_loss` shares with it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from boxwright.base.arrays import Array, TensorValue, first_not_finite, not_finite_error
from boxwright.base.budget import Budget
from boxwright.base.maths import largest, softmax
from boxwright.errors import NotFiniteError
from boxwright.operators.multibox.arguments import Matching, MultiboxTarget, MultiboxTargetResponse
from boxwright.operators.multibox.matching import Matcher, Matches

_NOT_A_CANDIDATE = 2  # more than any probability


class Assignment(NamedTuple):
    """One image's positive and negative anchors. Those in neither list are ignored."""

    positives: Array
    negatives: Array
    classes: Array
    """For each positive, its row of `cls_pred`."""
    codes: Array
    """`[positives, 4]`."""


def multibox_target(call: MultiboxTarget, budget: Budget) -> MultiboxTargetResponse:
    batch, count = call.batch, len(call.priors)
    loc_target, loc_mask = (np.zeros((batch, 4 * count), call.real) for _ in range(2))
    cls_target = np.full((batch, count), call.ignore_label, call.real)
    for image, (positives, negatives, classes, codes) in enumerate(assignments(call, budget)):
        loc_target[image].reshape(-1, 4)[positives], loc_mask[image].reshape(-1, 4)[positives] = codes, 1
        cls_target[image][positives], cls_target[image][negatives] = classes, 0
    return MultiboxTargetResponse(loc_target, loc_mask, cls_target)


def assignments(call: Matching[Any], budget: Budget) -> Iterator[Assignment]:
    matcher = Matcher(call.priors, call.positive_iou, budget)
    for image in range(call.batch):
        budget.check_time()
        span = call.truth.span(image)
        boxes, labels = call.truth.boxes[span], call.truth.labels[span]
        matches = matcher.match(boxes)
        positives = (matches.owners >= 0).nonzero()[0]
        if call.mines:
            negatives = _hardest_negatives(call, image, matches, len(positives))
        else:
            negatives = (matches.owners < 0).nonzero()[0] if len(boxes) else np.empty(0, np.intp)
        owners = matches.owners[positives]
        yield Assignment(positives, negatives, labels[owners] + 1, _codes(call, positives, boxes[owners]))


def _hardest_negatives(call: Matching[Any], image: int, matches: Matches, positives: int) -> Array:
    candidates = (matches.owners < 0) & (matches.best_ious < call.real(call.negative_mining_thresh))
    logits = call.cls_pred[image].astype(call.real, copy=False)
    background = np.where(candidates, softmax(logits, row=0), _NOT_A_CANDIDATE)
    if math.isnan(largest(background)):
        raise not_finite_error(logits_of(call, image, int(background.argmax())))

    wanted = max(int(call.real(call.negative_mining_ratio) * positives), call.minimum_negative_samples)
    if not (count := min(wanted, int(np.count_nonzero(candidates)))):
        return np.empty(0, np.intp)
    last = np.partition(background, count - 1)[count - 1]
    return np.concatenate([(background < last).nonzero()[0], (background == last).nonzero()[0]])[:count]


def _codes(call: Matching[Any], positives: Array, boxes: Array) -> Array:
    anchors, boxes = call.priors[positives].T, boxes.T
    sizes = anchors[2:] - anchors[:2]
    shifts = ((boxes[:2] + boxes[2:]) / 2 - (anchors[:2] + anchors[2:]) / 2) / sizes
    codes: Array = np.concatenate([shifts, np.log((boxes[2:] - boxes[:2]) / sizes)]).T
    codes /= np.array(call.variances, call.real)
    if position := first_not_finite(codes):
        raise NotFiniteError(f"anchor {positives[position[0]]} is so small that its code is not finite.", "anchor")
    return codes


def logits_of(call: Matching[Any], image: int, anchor: int) -> list[TensorValue]:
    return [TensorValue("cls_pred", call.cls_pred, (image, row, anchor)) for row in range(call.cls_pred.shape[1])]
