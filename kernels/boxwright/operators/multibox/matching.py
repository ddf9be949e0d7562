"""Match one image's true boxes to an SSD's anchors."""

from typing import NamedTuple

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.budget import Budget
from boxwright.base.maths import chunks
from boxwright.operators.multibox.arguments import LEAST_IOU, PAIRS_FOR_A_TURN

_ALL = slice(None)


class Matches(NamedTuple):
    """How one image's true boxes were matched, with an entry for each anchor."""

    owners: Array
    """The true box of a positive anchor, and -1 for the others."""
    best_ious: Array


class Matcher:
    """Matches true boxes to anchors. It holds a few boxes' IoUs at a time, so its memory does not grow with them."""

    def __init__(self, anchors: Array, positive_iou: float, budget: Budget) -> None:
        self._budget = budget
        self._x1, self._y1, self._x2, self._y2 = anchors.T.copy()
        self._areas = (self._x2 - self._x1) * (self._y2 - self._y1)
        self._threshold = anchors.dtype.type(positive_iou)

    def match(self, boxes: Array) -> Matches:
        owners, best_ious = np.full(len(self._areas), -1), np.zeros_like(self._areas)
        wishes: list[tuple[float, int]] = []  # each box's best IoU, and the lowest anchor that has it
        for chunk in chunks(len(boxes), len(self._areas)):
            self._budget.check_time()
            ious = self._ious(boxes[chunk])
            favourites, top = ious.argmax(axis=1), ious.max(axis=0)
            wishes += zip(ious[np.arange(len(ious)), favourites].tolist(), favourites.tolist(), strict=True)
            won = ((top > self._threshold) & (top > best_ious)).nonzero()[0]
            owners[won] = ious.take(won, axis=1).argmax(axis=0) + chunk.start
            np.maximum(best_ious, top, out=best_ious)
        self._pair_off(boxes, wishes, owners)
        return Matches(owners, best_ious)

    def _pair_off(self, boxes: Array, wishes: list[tuple[float, int]], owners: Array) -> None:
        """Give each box an anchor of its own, as if the best remaining pair were taken again and again.

        A box and an anchor that are each other's best would be taken so, whatever else is. If a box's anchor has gone,
        a chain leads from it to its best free anchor, to that anchor's best free box, and so on, each pair better than
        the last, until it reaches such a couple. So there are at most three searches for each box.
        """
        least = self._areas.dtype.type(LEAST_IOU)
        is_free, is_waiting = np.ones(len(owners), bool), np.ones(len(boxes), bool)
        boxes, first_wishes = np.asfortranarray(boxes), wishes.copy()
        for first in sorted(range(len(boxes)), key=lambda box: -first_wishes[box][0]):
            iou, anchor = first_wishes[first]
            if is_waiting[first] and is_free[anchor] and iou > least:  # no pair that is left is better
                owners[anchor], is_free[anchor], is_waiting[first] = first, False, False
            chain = [first] if is_waiting[first] else []
            while chain:
                box = chain[-1]
                iou, anchor = wishes[box]
                if iou > least and not is_free[anchor]:
                    self._budget.spend_on_matching(len(owners) + PAIRS_FOR_A_TURN)
                    ious = self._ious(boxes[box : box + 1])[0] * is_free
                    iou, anchor = wishes[box] = ious.item(best := int(ious.argmax())), best
                if not iou > least:
                    is_waiting[chain.pop()] = False
                elif (rival := self._find_best_box(boxes, is_waiting, anchor)) == box:
                    owners[anchor], is_free[anchor], is_waiting[chain.pop()] = box, False, False
                else:
                    chain.append(rival)

    def _find_best_box(self, boxes: Array, is_waiting: Array, anchor: int) -> int:
        self._budget.check_time()
        return int((self._ious(boxes, slice(anchor, anchor + 1))[:, 0] * is_waiting).argmax())

    def _ious(self, boxes: Array, anchors: slice = _ALL) -> Array:
        """`[B, P]`, with the bits that MXNet gets. `clip` is twice as quick as `minimum` and `maximum` here."""
        x1, y1, x2, y2 = boxes.T[:, :, None]
        shared: Array = self._x2[anchors].clip(x1, x2)
        shared -= (spare := self._x1[anchors].clip(x1, x2))
        heights = self._y2[anchors].clip(y1, y2)
        heights -= self._y1[anchors].clip(y1, y2, out=spare)
        shared *= heights
        areas = np.maximum((x2 - x1) * (y2 - y1), np.finfo(boxes.dtype).tiny)  # or two empty boxes would give 0 / 0
        unions = np.add(self._areas[anchors], areas, out=spare)
        unions -= shared
        shared /= unions
        return shared
