"""`ssd_loss`. It reads the predictions of only the anchors that count."""

import math

import numpy as np

from boxwright.arrays import Array, Place, blame, position_of_largest
from boxwright.calls.ssd_loss import SsdLoss, SsdLossResponse
from boxwright.cpu.entropy import softmax_cross_entropy
from boxwright.cpu.multibox_target import assignments, logits_of


def ssd_loss(call: SsdLoss) -> SsdLossResponse:
    sums, num_positive = np.empty((2, call.batch), call.real), np.empty(call.batch, np.int64)
    for image, (positives, negatives, classes, codes) in enumerate(assignments(call)):
        misses = np.abs(call.loc_pred[image].reshape(-1, 4)[positives].astype(call.real, copy=False) - codes)
        counted = np.concatenate([positives, negatives])
        logits = call.cls_pred[image].take(counted, axis=1).astype(call.real, copy=False)
        entropies = softmax_cross_entropy(logits, np.concatenate([classes, np.zeros_like(negatives)]))
        sums[:, image] = np.where(misses < 1, misses * misses / 2, misses - 0.5).sum(), entropies.sum()
        num_positive[image] = len(positives)
        if not math.isfinite(sums[:, image].sum()):
            suspects = logits_of(call, image, counted.item(entropies.argmax()))
            raise blame([*suspects, *_worst_code(call, image, positives, misses)])
    return call.respond(sums, num_positive)


def _worst_code(call: SsdLoss, image: int, positives: Array, misses: Array) -> list[Place]:
    if not misses.size:
        return []
    at, code = position_of_largest(misses)
    position = (positives.item(at), code) if call.loc_pred.ndim == 3 else (4 * positives.item(at) + code,)
    return [Place("loc_pred", call.loc_pred, (image, *position))]
