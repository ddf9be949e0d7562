"""What is kept of each image, and what is worked out from them all."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boxwright.base.arrays import Array
from boxwright.evaluation.results import Evaluation, LossParts
from boxwright.evaluation.true_boxes import TrueBoxes

FALSE, IGNORED = -1, -2
"""A detection's `match`, unless that is a true box's index. One in a crowd region is ignored."""

DETECTION = np.dtype([("box", "f4", 4), ("score", "f4"), ("class_id", "i4"), ("match", "i4")])
TRUE_BOX = np.dtype([("box", "f8", 4), ("area", "f8"), ("class_id", "i4"), ("crowd", "?")])


@dataclass(frozen=True, slots=True, eq=False)
class ImageRecord:
    name: str
    detections: Array
    """Best first, with the fields of `DETECTION`."""
    truth: Array
    """With the fields of `TRUE_BOX`."""
    loss: float | None
    parts: LossParts | None
    truncated: bool = False

    @classmethod
    def of(cls, name: str, found: Evaluation, truth: TrueBoxes) -> "ImageRecord":
        detections, true_boxes, crowd = (
            np.empty(len(found), DETECTION),
            np.empty(len(truth.boxes), TRUE_BOX),
            truth.is_crowd,
        )
        detections["box"], detections["score"], detections["class_id"] = found.boxes, found.scores, found.class_ids
        detections["match"] = np.where(np.append(crowd, False)[found.matches], IGNORED, found.matches)
        true_boxes["box"], true_boxes["class_id"], true_boxes["crowd"] = truth.boxes, truth.class_ids, crowd
        true_boxes["area"] = truth.areas or (truth.boxes[:, 2:] - truth.boxes[:, :2]).prod(axis=1)
        return cls(name, detections, true_boxes, found.loss, found.parts, found.truncated)

    def above(self, threshold: float) -> Array:
        """The detections that the threshold would keep. Dropping the others changes none of their matches."""
        kept: Array = self.detections[self.detections["score"] >= threshold]
        return kept

    def missed(self, threshold: float) -> Array:
        """The true boxes that no detection at that threshold takes."""
        is_missed, matches = ~self.truth["crowd"], self.above(threshold)["match"]
        is_missed[matches[matches >= 0]] = False
        missed: Array = self.truth[is_missed]
        return missed

    @property
    def num_objects(self) -> int:
        return len(self.truth) - int(self.truth["crowd"].sum())


class BestF1(NamedTuple):
    """The `score_threshold` that best balances false alarms and misses, at the `match_iou` of the evaluations."""

    threshold: float
    f1: float
    precision: float
    recall: float


class ClassFigures(NamedTuple):
    class_id: int
    label: str | None
    true_boxes: int
    AP: float
    AP50: float
    precisions: tuple[float, ...]
    """At IoU 0.5, for recalls of 0, 0.01 and so on to 1."""


class ImageFigures(NamedTuple):
    """How one image fared. Its counts are at the threshold with the best F1."""

    record: ImageRecord
    true_positives: int
    false_positives: int
    false_negatives: int

    @classmethod
    def of(cls, record: ImageRecord, threshold: float) -> "ImageFigures":
        matches = record.above(threshold)["match"]
        hits = int((matches >= 0).sum())
        return cls(record, hits, int((matches == FALSE).sum()), record.num_objects - hits)

    @property
    def errors(self) -> int:
        return self.false_positives + self.false_negatives

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def loss(self) -> float | None:
        return self.record.loss


@dataclass(frozen=True)
class Summary:
    """COCO's figures and more, over all images so far. A figure that no true box bears on is None."""

    images: int
    true_boxes: int
    AP: float | None
    """The mean over classes, and over IoUs from 0.5 to 0.95."""
    AP50: float | None
    AP75: float | None
    AP_small: float | None
    AP_medium: float | None
    AP_large: float | None
    AR: float | None
    """The recall, averaged as `AP` is."""
    best_f1: BestF1 | None
    """None if nothing was found that is there."""
    mean_loss: float | None
    classes: tuple[ClassFigures, ...]
    """Those with true boxes, by id."""
    worst_images: tuple[ImageFigures, ...]
    """By loss, or without one, by false alarms and misses."""
