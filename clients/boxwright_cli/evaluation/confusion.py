"""Count which classes are taken for which."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from boxwright import Detections
from boxwright.core.ground_truth import GroundTruth
from boxwright.evaluation.matching import match
from boxwright.evaluation.records import FALSE, ImageRecord

NOTHING = -1
_MIN_OBJECTS_FOR_A_SWAP = 3

Class = TypeVar("Class")

Confusion = Counter[tuple[int, int]]
"""By the true class and the detected one, either of which may be `NOTHING`."""


def count_confusion(records: Iterable[ImageRecord], threshold: float, match_iou: float) -> Confusion:
    """Matches within a class stand. The false alarms and misses that are left are then matched whatever their class."""
    counts = Confusion()
    for record in records:
        found, missed = record.above(threshold), record.missed(threshold)
        hits, false = found["class_id"][found["match"] >= 0].tolist(), found[found["match"] == FALSE]
        taken = np.full(len(false), -1)
        if len(false) and len(missed):
            with np.errstate(all="ignore"):
                alike = Detections(false["box"], false["score"], np.zeros(len(false), int), False)
                taken = match(alike, GroundTruth(missed["box"], np.zeros(len(missed), int)), match_iou)
        counts.update(zip(hits, hits, strict=True))
        counts.update(
            zip(np.append(missed["class_id"], NOTHING)[taken].tolist(), false["class_id"].tolist(), strict=True)
        )
        counts.update((class_id, NOTHING) for class_id in np.delete(missed["class_id"], taken[taken >= 0]).tolist())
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
        if count >= max(_MIN_OBJECTS_FOR_A_SWAP, 0.75 * true_totals[true], 0.75 * detected_totals[detected]):
            return true, detected
    return None
