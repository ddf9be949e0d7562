"""What `evaluate` returns for one image."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import numpy as np

from boxwright.core.budget import UNLIMITED, Budget
from boxwright.core.detections import Detections
from boxwright.core.geometry import ious
from boxwright.core.ground_truth import GroundTruth
from boxwright.core.numerics import chunks, runs
from boxwright.core.tensor_forms import IntegerTensor
from boxwright.core.tensors import Array
from boxwright.core.validation import Extensible, Index, ParseWith

Loss = Annotated[float, ParseWith(lambda value, _: float(value))]  # it may be larger than any argument


@dataclass(frozen=True, kw_only=True)
class LossParts(Extensible):
    """The parts that the family's loss has. They add up to it."""

    xy: Loss | None = None
    wh: Loss | None = None
    objectness: Loss | None = None
    localization: Loss | None = None
    box: Loss | None = None
    classification: Loss
    dfl: Loss | None = None


@dataclass(eq=False, kw_only=True)
class Evaluation(Detections):
    """One image's `K` detections, and how they compare with its true boxes."""

    matches: IntegerTensor
    """`[K]`: the index of each detection's true box, or of the crowd region that it lies in, or -1."""
    true_positives: Index
    false_positives: Index
    false_negatives: Index
    """The true boxes that no detection took."""
    loss: Loss | None = None
    """For `yolov3`, `ssd` and YOLOv8. Where there is none, a `no_loss` warning says why."""
    parts: LossParts | None = None


_FAR = 1e100  # beyond any true box


def compare(
    found: Detections,
    truth: GroundTruth,
    min_iou: float,
    budget: Budget = UNLIMITED,
    parts: dict[str, float] | None = None,
) -> Evaluation:
    """Return one image's detections with their matches and counts, and with any `parts` of a loss."""
    matches, crowd = match(found, truth, min_iou, budget), truth.is_crowd
    hits = int((~crowd[matches[matches >= 0]]).sum())
    return Evaluation(
        **vars(found),
        matches=matches,
        true_positives=hits,
        false_positives=int((matches < 0).sum()),
        false_negatives=int((~crowd).sum()) - hits,
        loss=sum(parts.values()) if parts else None,
        parts=LossParts(**parts) if parts else None,
    )


def match(found: Detections, truth: GroundTruth, min_iou: float, budget: Budget = UNLIMITED) -> Array:
    """Best first, each detection takes the free true box of its class that it overlaps most; the first wins a tie.

    Failing that, it takes the crowd region that covers most of it, which stays free.
    """
    budget.check_time()
    matches, boxes, crowd = np.full(len(found), -1), found.boxes.T.astype(np.float64), truth.is_crowd
    if len(found) and not crowd.all():
        free = _FreeBoxes(truth, (~crowd).nonzero()[0])
        for at, kinds, overlaps in free.find_near(boxes, found.class_ids, min_iou, budget):
            matches[at] = free.take_best(kinds, overlaps)
    regions, left = crowd.nonzero()[0], (matches < 0).nonzero()[0]
    for chunk in chunks(len(left), len(regions)) if len(regions) else ():
        budget.check_time()
        some = left[chunk]
        shares = np.fmax(_share_covered(boxes[:, some, None], truth.boxes[regions].T[:, None]), 0)
        shares[(shares < min_iou) | (found.class_ids[some, None] != truth.class_ids[regions])] = -1
        matches[some] = np.where(shares.max(axis=1) >= 0, regions[shares.argmax(axis=1)], -1)
    return matches


class _FreeBoxes:
    """The true boxes that no detection has taken. Equal ones are one kind, so that they are compared only once."""

    def __init__(self, truth: GroundTruth, members: Array) -> None:
        rows = np.vstack([truth.class_ids[members], truth.boxes[members].T])
        order = np.lexsort(rows[::-1])  # by class, then by left edge, and equals by index
        rows, self._indices = rows[:, order], members[order]
        self._next = np.flatnonzero(np.append(True, (rows[:, 1:] != rows[:, :-1]).any(axis=0)))
        self._ends = np.append(self._next[1:], len(order))
        """Each kind's free boxes are those of `_indices` from its `_next` to its end."""
        self._class_ids, self._boxes = rows[0, self._next], rows[1:, self._next]

    def find_near(
        self, boxes: Array, class_ids: Array, min_iou: float, budget: Budget
    ) -> Iterator[tuple[int, Array, Array]]:
        """Yield each of `[4, K]` boxes that has any, with the kinds of its class that it overlaps enough, and its IoUs.

        A true box is at most `1 / min_iou` times as wide as its match, so only those that start nearby are tested.
        """
        left, right = np.full((2, len(class_ids)), [[-_FAR], [_FAR]])
        if min_iou > 1 / _FAR:
            left, right = boxes[0] - 1.01 * (boxes[2] - boxes[0]) * (1.01 / min_iou - 1), boxes[2]
        starts = self._class_ids + 1j * self._boxes[0]  # complex numbers sort by their real parts first
        firsts = starts.searchsorted(class_ids + 1j * left)
        for at, kinds in runs(firsts, np.maximum(starts.searchsorted(class_ids + 1j * right, "right") - firsts, 0)):
            budget.check_time()
            overlaps = np.fmax(ious(boxes.take(at, axis=1), self._boxes.take(kinds, axis=1)), 0)
            near = (overlaps >= min_iou).nonzero()[0]
            at, kinds, overlaps = at[near], kinds[near], overlaps[near]
            for start, end in pairwise([*np.flatnonzero(np.diff(at, prepend=-1)).tolist(), len(at)]):
                yield at.item(start), kinds[start:end], overlaps[start:end]

    def take_best(self, kinds: Array, overlaps: Array) -> int:
        """Take the free box of these kinds that has the highest overlap, and return its index, or else -1."""
        if len(kinds) > 1:
            overlaps = np.where(self._next[kinds] < self._ends[kinds], overlaps, -1)
            kinds = kinds[overlaps == overlaps.max()]
        kind = kinds.item(self._indices.take(self._next[kinds], mode="clip").argmin() if len(kinds) > 1 else 0)
        if (place := self._next.item(kind)) == self._ends.item(kind):
            return -1
        self._next[kind] = place + 1
        return int(self._indices.item(place))


def _share_covered(boxes: Array, regions: Array) -> Array:
    """The share of each box that lies in each region. Both are `[4, ...]`, and broadcast."""
    shared = np.maximum(np.minimum(boxes[2:], regions[2:]) - np.maximum(boxes[:2], regions[:2]), 0)
    share: Array = shared.prod(axis=0) / (boxes[2:] - boxes[:2]).prod(axis=0)
    return share
