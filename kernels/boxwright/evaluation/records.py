"""What is kept of each evaluated image, and which classes its objects were taken for."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from boxwright.core.detections import Detections
from boxwright.core.geometry import ious
from boxwright.core.ground_truth import GroundTruth
from boxwright.core.tensors import Array
from boxwright.evaluation.matching import Evaluation, LossParts, match

FALSE_POSITIVE = -1
"""The `match` of a false positive. A true positive has its ground-truth box's index."""
IGNORED = -2
"""The `match` of a detection that is neither true nor false, as it lies in a crowd region or on a difficult box."""
NO_CLASS = -1
"""In a `Confusion`, the true class of a false positive, or the detected class of a missed object."""

_DETECTION = np.dtype([("box", "f4", 4), ("score", "f4"), ("class_id", "i4"), ("match", "i4")])
_PRECISE_DETECTION = np.dtype([("box", "f8", 4), ("score", "f8"), ("class_id", "i4"), ("match", "i4")])
"""For detections that come as float64, since rounding them could move an IoU across a threshold."""
_OBJECT = np.dtype([("box", "f8", 4), ("area", "f8"), ("class_id", "i4"), ("ignored", "?"), ("crowd", "?")])
_MIN_OBJECTS_FOR_A_SWAP = 3
_MIN_SHARE_FOR_A_SWAP = 0.75

Class = TypeVar("Class")

Confusion = Counter[tuple[int, int]]
"""Counts by the true class and the detected one, either of which may be `NO_CLASS`."""


@dataclass(frozen=True, slots=True, eq=False)
class ImageRecord:
    """One image's detections and ground truth, as compact structured arrays."""

    name: str
    detections: Array
    """Best first, with the fields `box`, `score`, `class_id` and `match`."""
    truth: Array
    """With the fields `box`, `area`, `class_id`, `ignored` and `crowd`.

    An `ignored` box is never missed. It is a `crowd` region, or else a box that VOC calls difficult.
    """
    loss: float | None
    parts: LossParts | None
    truncated: bool = False

    @classmethod
    def of(cls, name: str, found: Evaluation, truth: GroundTruth) -> "ImageRecord":
        """Return the record of an evaluation, given the checked ground truth that it was matched to."""
        detections = np.empty(len(found), _PRECISE_DETECTION if found.boxes.dtype == np.float64 else _DETECTION)
        detections["box"] = found.boxes
        detections["score"] = found.scores
        detections["class_id"] = found.class_ids
        is_in_crowd = np.append(truth.is_crowd, False)[found.matches]
        detections["match"] = np.where(is_in_crowd, IGNORED, found.matches)

        objects = np.empty(len(truth.boxes), _OBJECT)
        objects["box"] = truth.boxes
        objects["area"] = truth.areas or (truth.boxes[:, 2:] - truth.boxes[:, :2]).prod(axis=1)
        objects["class_id"] = truth.class_ids
        objects["ignored"] = truth.is_crowd
        objects["crowd"] = truth.is_crowd
        return cls(name, detections, objects, found.loss, found.parts, found.truncated)

    @property
    def num_objects(self) -> int:
        """The number of ground-truth boxes that can be missed."""
        return len(self.truth) - int(self.truth["ignored"].sum())

    def with_difficult(self, boxes: Array, class_ids: Array, match_iou: float) -> "ImageRecord":
        """Return a copy with `[M, 4]` more boxes, which VOC calls difficult and which are never missed.

        A false positive is ignored if its IoU with one of its class is at least `match_iou`. Any number may be.
        """
        difficult = np.zeros(len(boxes), _OBJECT)
        difficult["box"] = boxes
        difficult["class_id"] = class_ids
        difficult["ignored"] = True

        detections = self.detections.copy()
        for row in difficult:
            with np.errstate(all="ignore"):
                is_on_it = ious(detections["box"].T.astype(np.float64), row["box"]) >= match_iou
            is_of_its_class = detections["class_id"] == row["class_id"]
            is_false = detections["match"] == FALSE_POSITIVE
            detections["match"][is_on_it & is_of_its_class & is_false] = IGNORED
        return replace(self, detections=detections, truth=np.concatenate([self.truth, difficult]))

    def kept_at(self, threshold: float) -> Array:
        """Return the detections whose score is at least `threshold`. Dropping the others changes no match."""
        kept: Array = self.detections[self.detections["score"] >= threshold]
        return kept

    def missed_at(self, threshold: float) -> Array:
        """Return the ground-truth boxes that no detection with a score of at least `threshold` takes."""
        is_missed = ~self.truth["ignored"]
        matches = self.kept_at(threshold)["match"]
        is_missed[matches[matches >= 0]] = False
        missed: Array = self.truth[is_missed]
        return missed


def add_field(rows: Array, name: str, values: Array) -> Array:
    """Return a copy of a structured array with one more field, which has one of `values` for each row."""
    wider = np.empty(len(rows), [*rows.dtype.descr, (name, values.dtype, values.shape[1:])])
    wider[list(rows.dtype.names or ())] = rows
    wider[name] = values
    return wider


def count_confusion(records: Iterable[ImageRecord], threshold: float, match_iou: float) -> Confusion:
    """Count which classes are taken for which, among the detections with a score of at least `threshold`.

    Matches within a class stand. The false positives and misses that are left are then matched whatever their class.
    """
    counts = Confusion()
    for record in records:
        kept = record.kept_at(threshold)
        missed = record.missed_at(threshold)
        hit_classes = kept["class_id"][kept["match"] >= 0].tolist()
        counts.update(zip(hit_classes, hit_classes, strict=True))

        false_positives = kept[kept["match"] == FALSE_POSITIVE]
        matches = _match_any_class(false_positives, missed, match_iou)
        true_classes = np.append(missed["class_id"], NO_CLASS)[matches]
        counts.update(zip(true_classes.tolist(), false_positives["class_id"].tolist(), strict=True))

        missed_classes = np.delete(missed["class_id"], matches[matches >= 0])
        counts.update((class_id, NO_CLASS) for class_id in missed_classes.tolist())
    return counts


def find_swap(wrong: Counter[tuple[Class, Class]], found: Counter[tuple[Class, Class]]) -> tuple[Class, Class] | None:
    """Return a true class and another detected one that nearly always go together, as they do in a wrong order.

    `found` counts the objects by their true and detected classes, and `wrong` is the part in which those differ.
    """
    true_totals = Counter[Class]()
    detected_totals = Counter[Class]()
    for (true, detected), count in found.items():
        true_totals[true] += count
        detected_totals[detected] += count
    for (true, detected), count in wrong.most_common():
        total = max(true_totals[true], detected_totals[detected])
        if count >= max(_MIN_OBJECTS_FOR_A_SWAP, _MIN_SHARE_FOR_A_SWAP * total):
            return true, detected
    return None


def _match_any_class(detections: Array, objects: Array, match_iou: float) -> Array:
    if not len(detections) or not len(objects):
        return np.full(len(detections), -1)
    found = Detections(detections["box"], detections["score"], np.zeros(len(detections), int), False)
    with np.errstate(all="ignore"):
        return match(found, GroundTruth(objects["box"], np.zeros(len(objects), int)), match_iou)
