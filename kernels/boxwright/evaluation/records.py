"""What is kept of each image, and what is worked out from them all."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from boxwright.core.geometry import ious
from boxwright.core.ground_truth import GroundTruth
from boxwright.core.tensors import Array
from boxwright.evaluation.matching import Evaluation, LossParts

FALSE = -1
"""The `match` of a false positive. A true positive has its true box's index."""
IGNORED = -2
"""The `match` of a detection that is neither true nor false, as it lies in a crowd region or on a difficult box."""

DETECTION = np.dtype([("box", "f4", 4), ("score", "f4"), ("class_id", "i4"), ("match", "i4")])
PRECISE_DETECTION = np.dtype([("box", "f8", 4), ("score", "f8"), ("class_id", "i4"), ("match", "i4")])
"""For detections that come as float64, since rounding them could move an IoU across a threshold."""
TRUE_BOX = np.dtype([("box", "f8", 4), ("area", "f8"), ("class_id", "i4"), ("ignored", "?"), ("crowd", "?")])
"""An `ignored` box is never missed. It is a `crowd` region, or else a box that VOC calls difficult."""


def add_field(rows: Array, name: str, values: Array) -> Array:
    """Return a copy of a structured array with one more field, which has one of `values` for each row."""
    wider = np.empty(len(rows), [*rows.dtype.descr, (name, values.dtype, values.shape[1:])])
    wider[list(rows.dtype.names or ())] = rows
    wider[name] = values
    return wider


@dataclass(frozen=True, slots=True, eq=False)
class ImageRecord:
    name: str
    detections: Array
    """Best first, with the fields of `DETECTION` or of `PRECISE_DETECTION`."""
    truth: Array
    """With the fields of `TRUE_BOX`."""
    loss: float | None
    parts: LossParts | None
    truncated: bool = False

    @classmethod
    def of(cls, name: str, found: Evaluation, truth: GroundTruth) -> "ImageRecord":
        detections = np.empty(len(found), PRECISE_DETECTION if found.boxes.dtype == np.float64 else DETECTION)
        detections["box"] = found.boxes
        detections["score"] = found.scores
        detections["class_id"] = found.class_ids
        is_in_crowd = np.append(truth.is_crowd, False)[found.matches]
        detections["match"] = np.where(is_in_crowd, IGNORED, found.matches)

        true_boxes = np.empty(len(truth.boxes), TRUE_BOX)
        true_boxes["box"] = truth.boxes
        true_boxes["area"] = truth.areas or (truth.boxes[:, 2:] - truth.boxes[:, :2]).prod(axis=1)
        true_boxes["class_id"] = truth.class_ids
        true_boxes["ignored"] = truth.is_crowd
        true_boxes["crowd"] = truth.is_crowd
        return cls(name, detections, true_boxes, found.loss, found.parts, found.truncated)

    def with_difficult(self, boxes: Array, class_ids: Array, match_iou: float) -> "ImageRecord":
        """Add `[M, 4]` boxes that VOC calls difficult, and that are never missed.

        A false positive is ignored if its IoU with one of its class is at least `match_iou`. Any number may be.
        """
        difficult = np.zeros(len(boxes), TRUE_BOX)
        difficult["box"] = boxes
        difficult["class_id"] = class_ids
        difficult["ignored"] = True

        detections = self.detections.copy()
        for row in difficult:
            with np.errstate(all="ignore"):
                is_on_it = ious(detections["box"].T.astype(np.float64), row["box"]) >= match_iou
            is_of_its_class = detections["class_id"] == row["class_id"]
            is_false = detections["match"] == FALSE
            detections["match"][is_on_it & is_of_its_class & is_false] = IGNORED
        return replace(self, detections=detections, truth=np.concatenate([self.truth, difficult]))

    def above(self, threshold: float) -> Array:
        """The detections that the threshold would keep. Dropping the others changes none of their matches."""
        kept: Array = self.detections[self.detections["score"] >= threshold]
        return kept

    def missed(self, threshold: float) -> Array:
        """The true boxes that no detection at that threshold takes."""
        is_missed = ~self.truth["ignored"]
        matches = self.above(threshold)["match"]
        is_missed[matches[matches >= 0]] = False
        missed: Array = self.truth[is_missed]
        return missed

    @property
    def num_objects(self) -> int:
        return len(self.truth) - int(self.truth["ignored"].sum())


class BestF1(NamedTuple):
    """The `score_threshold` that best balances false alarms and misses, at the `match_iou` of the evaluations."""

    threshold: float
    f1: float
    precision: float
    recall: float
