"""Precision, recall and F1 at every score threshold, and the choice of the thresholds to deploy."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxwright.core.tensors import Array
from boxwright.evaluation.records import IGNORED, ImageRecord


class BestF1(NamedTuple):
    """A chosen `score_threshold`, and the figures that it gives at the `match_iou` of the evaluations."""

    threshold: float
    f1: float
    precision: float
    recall: float


class Deployment(NamedTuple):
    """The thresholds to deploy."""

    by_class: dict[int, BestF1 | None]
    """For each class with ground truth. It is None if no threshold will do."""
    options: dict[str, Any]
    """A spec's `options` that apply them."""


class Sweep:
    """What each score threshold would keep of some detections. Its arrays run from the highest threshold down."""

    def __init__(self, scores: Array, matches: Array, num_objects: int) -> None:
        order = np.flatnonzero(matches != IGNORED)
        order = order[np.argsort(-scores[order])]
        lasts = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # A threshold cannot part equal scores.
        num_kept = lasts + 1
        hits = np.cumsum(matches[order] >= 0)[lasts]
        self.thresholds: Array = scores[order[lasts]]
        self.precision = hits / num_kept
        self.recall = hits / max(num_objects, 1)
        self.f1 = 2 * hits / (num_kept + num_objects)

    @classmethod
    def of(cls, records: Sequence[ImageRecord]) -> "Sweep":
        """Return the sweep over all the classes of some images."""
        num_objects = sum(record.num_objects for record in records)
        return cls(_join_field(records, "score"), _join_field(records, "match"), num_objects)

    @classmethod
    def of_each_class(cls, records: Sequence[ImageRecord]) -> dict[int, "Sweep"]:
        """Return a sweep for each class that has ground truth."""
        scores = _join_field(records, "score")
        matches = _join_field(records, "match")
        detected_classes = _join_field(records, "class_id")
        true_classes = np.concatenate([record.truth["class_id"][~record.truth["ignored"]] for record in records])
        class_ids, counts = np.unique(true_classes, return_counts=True)
        sweeps = {}
        for class_id, count in zip(class_ids.tolist(), counts.tolist(), strict=True):
            is_of_class = detected_classes == class_id
            sweeps[class_id] = cls(scores[is_of_class], matches[is_of_class], count)
        return sweeps

    def choose(self, min_precision: float | None = None) -> BestF1 | None:
        """Return the lowest threshold with at least `min_precision`, or without one the highest with the best F1.

        It returns None if no such threshold finds any object.
        """
        is_acceptable = self.f1 > 0
        if min_precision is not None:
            is_acceptable &= self.precision >= min_precision
        if not is_acceptable.any():
            return None
        index = self.f1.argmax() if min_precision is None else np.flatnonzero(is_acceptable)[-1]
        return BestF1(*(values.item(index) for values in (self.thresholds, self.f1, self.precision, self.recall)))

    def shorten(self, threshold: float) -> float:
        """Return a number of few digits that keeps the same detections as `threshold` does."""
        best_dropped = self.thresholds[self.thresholds < threshold].max(initial=-1)
        for digits in range(3, 9):
            rounded: float = math.floor(threshold * 10**digits) / 10**digits
            if rounded > 0 and self.thresholds.dtype.type(rounded) > best_dropped:
                return rounded
        return threshold


def choose_deployment(
    records: Sequence[ImageRecord], labels: Sequence[str], options: Mapping[str, Any], min_precision: float | None
) -> Deployment:
    """Choose a threshold for each class and one for the rest, as `Sweep.choose` does, and add them to `options`.

    `labels` has the spec's label for each class id, or is empty. A class that cannot reach `min_precision` gets a
    threshold of 1. Without `min_precision`, a class that is never found gets none.
    """
    sweeps = Sweep.of_each_class(records)
    by_class = {class_id: _choose_short(sweep, min_precision) for class_id, sweep in sweeps.items()}
    label_counts = Counter(labels)
    class_thresholds = {
        _name_class(class_id, labels, label_counts): choice.threshold if choice else 1.0
        for class_id, choice in by_class.items()
        if choice or min_precision
    }
    deployed = {**options, "class_thresholds": class_thresholds}
    overall = _choose_short(Sweep.of(records), min_precision)
    if overall or min_precision:
        deployed.pop("score_threshold", None)
        deployed = {"score_threshold": overall.threshold if overall else 1.0, **deployed}
    return Deployment(by_class, deployed)


def _choose_short(sweep: Sweep, min_precision: float | None) -> BestF1 | None:
    choice = sweep.choose(min_precision)
    return choice._replace(threshold=sweep.shorten(choice.threshold)) if choice else None


def _name_class(class_id: int, labels: Sequence[str], label_counts: Counter[str]) -> str:
    """Return a key of `class_thresholds` that can mean only this class."""
    number = str(class_id)
    if not labels or label_counts[labels[class_id]] > 1:
        return f"id:{number}" if number in label_counts else number
    label = labels[class_id]
    return f"label:{label}" if label.isdecimal() and label != number else label


def _join_field(records: Sequence[ImageRecord], name: str) -> Array:
    return np.concatenate([record.detections[name] for record in records]) if records else np.empty(0)
