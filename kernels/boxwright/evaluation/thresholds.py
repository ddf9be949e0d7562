"""Precision, recall and F1 at every score threshold, and the choice of one."""

import math
from collections.abc import Sequence

import numpy as np

from boxwright.core.tensors import Array
from boxwright.evaluation.records import IGNORED, BestF1, ImageRecord


class Sweep:
    """What each threshold would keep of some detections. Its arrays run from the highest threshold down."""

    def __init__(self, scores: Array, matches: Array, objects: int) -> None:
        order = np.flatnonzero(matches != IGNORED)
        order = order[np.argsort(-scores[order])]
        ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # a threshold cannot part equal scores
        hits, self.objects = np.cumsum(matches[order] >= 0)[ends], objects
        self.thresholds: Array = scores[order[ends]]
        self.precision, self.recall = hits / (ends + 1), hits / max(objects, 1)
        self.f1 = 2 * hits / (ends + 1 + objects)

    @classmethod
    def of(cls, records: Sequence[ImageRecord]) -> "Sweep":
        return cls(_join(records, "score"), _join(records, "match"), sum(one.num_objects for one in records))

    @classmethod
    def of_each_class(cls, records: Sequence[ImageRecord]) -> dict[int, "Sweep"]:
        """Return a sweep for each class that has true boxes."""
        scores, matches, found_ids = (_join(records, name) for name in ("score", "match", "class_id"))
        true_ids = np.concatenate([one.truth["class_id"][~one.truth["ignored"]] for one in records])
        return {
            class_id: cls(scores[own := found_ids == class_id], matches[own], count)
            for class_id, count in zip(
                *(part.tolist() for part in np.unique(true_ids, return_counts=True)), strict=True
            )
        }

    def choose(self, min_precision: float | None = None) -> BestF1 | None:
        """Return the lowest threshold with that precision, or else the highest with the best F1, if any finds a box."""
        is_good = self.f1 > 0 if min_precision is None else (self.f1 > 0) & (self.precision >= min_precision)
        if not is_good.any():
            return None
        at = self.f1.argmax() if min_precision is None else np.flatnonzero(is_good)[-1]
        return BestF1(*(values.item(at) for values in (self.thresholds, self.f1, self.precision, self.recall)))

    def shorten(self, threshold: float) -> float:
        """Return a number of few digits that keeps the same detections."""
        below = self.thresholds[self.thresholds < threshold].max(initial=-1)
        shorter = (math.floor(threshold * 10**digits) / 10**digits for digits in range(3, 9))
        return next((one for one in shorter if one > 0 and self.thresholds.dtype.type(one) > below), threshold)


def _join(records: Sequence[ImageRecord], name: str) -> Array:
    return np.concatenate([one.detections[name] for one in records] or [np.empty(0)])
