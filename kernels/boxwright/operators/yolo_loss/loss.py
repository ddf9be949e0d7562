"""`yolo_loss` and its gradient, an image at a time. Only the objectness is dense: a true box touches one cell."""

import math
from typing import Any

import numpy as np

from boxwright.base.arrays import Array, TensorValue, not_finite_error, position_of_largest
from boxwright.base.budget import Budget
from boxwright.base.maths import chunks, sigmoid
from boxwright.operators.call import Response
from boxwright.operators.entropy import binary_cross_entropy, softplus
from boxwright.operators.yolo_loss.arguments import LevelCall, LevelLosses, LevelProblem
from boxwright.operators.yolo_loss.ignored import IgnoredRows
from boxwright.operators.yolo_loss.targets import Targets, assign
from boxwright.specs.families.parts import CLASSES, OBJECTNESS

_LEAST_SCORE = 1e-5  # a prediction whose true box scores no more than this counts as background


def yolo_loss(call: LevelCall[Any], budget: Budget) -> Response[Any]:
    problem, targets, ignored = call.problem, assign(call.problem, budget), IgnoredRows(call.problem, budget)
    parts = np.empty((4, call.batch), problem.real)
    masks = np.empty(problem.mask_shape, problem.real) if problem.return_masks else None
    x_grad = None if problem.loss_grad is None else np.zeros(problem.x.shape, problem.real)
    for number in range(call.batch):
        budget.check_time()
        image = _Image(problem, targets, number, x_grad)
        mask = image.objectness_mask(ignored)
        xy, wh, classification = image.box_losses(budget)
        parts[:, number] = xy, wh, image.objectness_loss(mask), classification
        if not math.isfinite(parts[:, number].sum()):
            raise not_finite_error(image.suspects)
        if masks is not None:
            masks[number] = mask.reshape(masks.shape[1:])
    return call.respond(LevelLosses(parts, targets.matches, masks, x_grad))


class _Image:
    """Computes one image's losses. Each also adds its slope to `x_grad`, if there is one."""

    def __init__(self, problem: LevelProblem, targets: Targets, number: int, x_grad: Array | None) -> None:
        self._problem, self._targets, self._number = problem, targets, number
        self._span = span = problem.truth.span(number)
        self._owners = (targets.rows[span] >= 0).nonzero()[0] + span.start
        _, anchors, *grid = problem.mask_shape
        self._logits = problem.x[number].reshape(anchors, -1, *grid)  # a view, however x lies
        self._dense = self._logits[:, :CLASSES].astype(problem.real, copy=False).reshape(anchors, CLASSES, -1)
        self._slopes = None if x_grad is None else x_grad[number].reshape(self._logits.shape)
        self._loss_grad = None if problem.loss_grad is None else problem.loss_grad[number]
        self.suspects: list[TensorValue] = []
        """The logits behind the largest terms."""

    def objectness_mask(self, ignored: IgnoredRows) -> Array:
        """Return `[A * H * W]`: a true box's score where it owns the prediction, -1 where that is ignored, or 0."""
        codes, boxes = self._dense[:, :OBJECTNESS], self._problem.truth.boxes[self._span]
        mask = np.zeros(codes.size // OBJECTNESS, codes.dtype)
        if len(boxes):
            if math.isnan(codes.max()):  # it could hide an overlap
                anchor, channel, cell = position_of_largest(codes)
                raise not_finite_error([self._place(anchor * codes.shape[2] + cell, channel)])
            for rows in ignored.find(codes, boxes):
                mask[rows] = -1
            mask[self._targets.rows[self._owners]] = self._problem.scores[self._owners]  # the last of equals stays
        return mask

    def objectness_loss(self, mask: Array) -> Any:
        logits, marked = self._dense[:, OBJECTNESS].ravel(), (mask != 0).nonzero()[0]
        ignored, owned = marked[mask[marked] < 0], marked[mask[marked] > _LEAST_SCORE]
        terms = softplus(logits)
        terms[ignored], terms[owned] = 0, mask[owned] * softplus(-logits[owned])
        self.suspects.append(self._place(int(terms.argmax()), OBJECTNESS))
        if self._slopes is not None:
            slopes = sigmoid(logits)
            slopes[ignored], slopes[owned] = 0, -mask[owned] * sigmoid(-logits[owned])
            self._slopes[:, OBJECTNESS] = (slopes * self._loss_grad).reshape(self._problem.mask_shape[1:])
        return terms.sum()

    def box_losses(self, budget: Budget) -> Array:
        """Return the parts xy, wh and classification."""
        problem, targets, depth = self._problem, self._targets, self._logits.shape[1]
        totals = np.zeros(depth, problem.real)
        for chunk in chunks(len(self._owners), depth):
            budget.check_time()
            owners = self._owners[chunk]
            anchors, down, across = np.unravel_index(targets.rows[owners], problem.mask_shape[1:])
            logits = self._logits[anchors, :, down, across].astype(problem.real, copy=False)  # [B, 5 + C]
            logits[:, OBJECTNESS] = 0  # it has a part of its own
            wanted, weights = np.full_like(logits, problem.smoothing), np.zeros_like(logits)
            wanted[np.arange(len(owners)), CLASSES + problem.truth.labels[owners]] = 1 - problem.smoothing
            wanted[:, :OBJECTNESS] = targets.codes[owners]
            weights[:, :OBJECTNESS], weights[:, CLASSES:] = targets.weights[owners, None], problem.scores[owners, None]

            terms, misses = binary_cross_entropy(logits, wanted), logits[:, 2:4] - wanted[:, 2:4]
            terms[:, 2:4] = np.abs(misses)
            terms *= weights
            totals += terms.sum(axis=0)
            worst, channel = position_of_largest(np.abs(terms))
            self.suspects.append(self._place(targets.rows.item(owners[worst]), channel))
            if self._slopes is not None:
                slopes = sigmoid(logits) - wanted
                slopes[:, 2:4] = np.where(misses > 0, 1, -1)
                places = np.ravel_multi_index((anchors, np.arange(depth)[:, None], down, across), self._slopes.shape)
                np.add.at(self._slopes.reshape(-1), places.T.ravel(), (slopes * weights * self._loss_grad).ravel())
        return np.add.reduceat(totals, [0, 2, OBJECTNESS])

    def _place(self, row: int, channel: int) -> TensorValue:
        _, depth, height, width = self._logits.shape
        anchor, cell = divmod(row, height * width)
        return TensorValue("x", self._problem.x, (self._number, anchor * depth + channel, *divmod(cell, width)))
