"""`evaluate`: match a back end's detections to the true boxes, and add up the loss that it computes."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from boxwright.base.arrays import Array, not_finite_error
from boxwright.base.maths import chunks, ious
from boxwright.errors import NotFiniteError
from boxwright.evaluation.arguments import Evaluate, EvaluateResponse
from boxwright.evaluation.losses import loss_terms
from boxwright.evaluation.results import Evaluation, LossParts
from boxwright.evaluation.true_boxes import TrueBoxes
from boxwright.operators.call import Call
from boxwright.operators.selecting import DetectionsResponse
from boxwright.results.detections import Detections

ComputeLoss = Callable[[Call[Any]], Any]


def evaluate(call: Evaluate, detected: DetectionsResponse, compute_loss: ComputeLoss) -> EvaluateResponse:
    losses, results = _loss_parts(call, compute_loss) if call.has_loss and call.batch else {}, []
    for image, (found, truth) in enumerate(zip(detected.results, call.truth, strict=True)):
        matches, crowd = match(found, truth, call.match_iou), truth.is_crowd
        hits = int((~crowd[matches[matches >= 0]]).sum())
        parts = {name: values.item(image) for name, values in losses.items()}
        results.append(
            Evaluation(
                **vars(found),
                matches=matches,
                true_positives=hits,
                false_positives=int((matches < 0).sum()),
                false_negatives=int((~crowd).sum()) - hits,
                loss=sum(parts.values()) if parts else None,
                parts=LossParts(**parts) if parts else None,
            )
        )
    return EvaluateResponse(tuple(results), (*detected.warnings, *call.own_notices()))


def match(found: Detections, truth: TrueBoxes, least_iou: float) -> Array:
    """Best first, each detection takes the free true box of its class that it overlaps most; the first wins a tie.

    Failing that, it takes the crowd region that covers most of it, which stays free.
    """
    matches, crowd = np.full(len(found), -1), truth.is_crowd
    free, true_boxes = ~crowd, truth.boxes.T[:, None]
    for chunk in chunks(len(found) if len(crowd) else 0, len(crowd) or 1):
        boxes = found.boxes[chunk].T.astype(np.float64)[..., None]
        overlaps = ious(boxes, true_boxes)  # [K, M]
        overlaps[:, crowd] = _share_covered(boxes, true_boxes[..., crowd])
        overlaps = np.fmax(overlaps, 0)
        near = (overlaps >= least_iou) & (found.class_ids[chunk, None] == truth.class_ids)
        for at in near.any(axis=1).nonzero()[0].tolist():
            if (choices := near[at] & free).any() or (choices := near[at] & crowd).any():
                matches[chunk.start + at] = best = np.where(choices, overlaps[at], -1).argmax()
                free[best] = False
    return matches


def _share_covered(boxes: Array, regions: Array) -> Array:
    """The share of each box that lies in each region. Both are `[4, ...]`, and broadcast."""
    shared = np.maximum(np.minimum(boxes[2:], regions[2:]) - np.maximum(boxes[:2], regions[:2]), 0)
    share: Array = shared.prod(axis=0) / (boxes[2:] - boxes[:2]).prod(axis=0)
    return share


def _loss_parts(call: Evaluate, compute_loss: ComputeLoss) -> dict[str, Array]:
    """Return each part of the loss by name, as `[N]`."""
    sums: dict[str, Array] = defaultdict(lambda: np.zeros(call.batch))
    for term, origin in loss_terms(call):
        try:
            parts = compute_loss(term).parts
        except NotFiniteError as error:
            if error.culprit is None:
                raise
            refusal = not_finite_error([origin(*error.culprit)])
            raise NotFiniteError(f"There can be no loss: {refusal}", refusal.field) from None
        for name, values in vars(parts).items():
            sums[name] += values
    if not np.isfinite(sum(sums.values())).all():
        raise NotFiniteError("The loss is too large to be finite.", "heads")
    return sums
