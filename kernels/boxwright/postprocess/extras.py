"""Finish what concerns only the kept rows: rotated boxes, key points and masks. It is NumPy for every back end."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, cast

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.detections import Detections
from boxwright.core.errors import InputError, OverLimitError
from boxwright.core.geometry import find_half_hulls, to_center_form
from boxwright.core.images import Canvas, ImageTransform
from boxwright.core.masks import Masks
from boxwright.core.numerics import sigmoid
from boxwright.core.tensors import Array, fetch_to_host, first_not_finite, largest_value, not_finite_error
from boxwright.postprocess.heads import Head, Stored
from boxwright.postprocess.masks import MAX_PIXELS, MAX_SIDE, Axis, group_masks, trace_masks
from boxwright.postprocess.plan import Plan
from boxwright.postprocess.statuses import RowValues, Status, StatusError
from boxwright.specs.layout import Activation, Span

_NO_EDGES = np.empty(0, np.int32)
_BYTES_FOR_A_LOGIT, _BYTES_FOR_AN_EDGE = 100, 16  # at most, by measurement; an edge is kept, and then written


class Extras:
    """Reads one call's extra values. Heads on a GPU that hold any are fetched whole."""

    def __init__(
        self, plan: Plan, arrays: Sequence[Stored], prototypes: Stored, fits: Array | None, budget: Budget
    ) -> None:
        self._plan, self._arrays, self._fits, self._budget = plan, list(arrays), fits, budget
        self._prototypes, self._canvas = fetch_to_host(prototypes), cast(Canvas, plan.canvas)
        for at in plan.layout.heads_with_extras:
            self._arrays[at] = fetch_to_host(arrays[at])

    def finish(self, image: int, found: Detections, rows: Array) -> Array | None:
        """Add the extras to one image's `Detections`. Return a mask of those that stay, if clipping drops any."""
        level, (width, height, _), stay = self._plan.layout.levels[0], self._canvas, None
        fit = ImageTransform(*((1, 1, 0, 0, width, height) if self._fits is None else self._fits[image].tolist()))
        with np.errstate(all="ignore"):
            if level.angle:
                stay = self._turn_boxes(found, image, rows, fit)
            if level.keypoints:
                self._place_keypoints(found, image, rows, fit)
            if level.mask_coefficients:
                found.masks = self._trace_masks(found.boxes, image, rows, fit)
                found.mask_size = found.masks.size
        return stay

    def _read(self, name: str, image: int, rows: Array) -> Array:
        """Return `[K, values]` real numbers: the span of that name, in rows that are counted through all the levels."""
        plan, arrays = self._plan, self._arrays
        spans: list[Span] = [getattr(level, name) for level in plan.layout.levels]
        if len(spans) == 1:
            head = plan.heads[spans[0].head]
            return head.dequantize(head.read(arrays[spans[0].head], image, rows, spans[0]), plan.real)
        firsts, values = [0, *accumulate(plan.count_rows(arrays))], np.empty((len(rows), spans[0].length), plan.real)
        levels = np.searchsorted(firsts[1:], rows, "right")
        for level in set(levels.tolist()):
            span, own = spans[level], (levels == level).nonzero()[0]
            head = plan.heads[span.head]
            values[own] = head.dequantize(
                head.read(arrays[span.head], image, rows[own] - firsts[level], span), plan.real
            )
        return values

    def _refuse_row(self, name: str, image: int, row: int) -> InputError:
        values = RowValues(self._plan, self._arrays, image, row)
        return not_finite_error(values.locate(getattr(values.level, name)))

    def _turn_boxes(self, found: Detections, image: int, rows: Array, fit: ImageTransform) -> Array | None:
        """The back end left these boxes unturned, and in the input. Each side goes back to the image as a vector."""
        plan, turned = self._plan, to_center_form(found.boxes.T)
        turned[4] = plan.layout.angle_rule.decode(self._read("angle", image, rows)[:, 0])
        turned[:2] -= [[fit.pad_left], [fit.pad_top]]
        turned[:4] /= [[fit.scale_x], [fit.scale_y], [fit.scale_x], [fit.scale_x]]
        if (ratio := fit.scale_x / fit.scale_y) != 1:
            cos, sin = np.cos(turned[4]), np.sin(turned[4])
            turned[2:4] *= np.hypot(cos, sin * ratio), np.hypot(sin, cos * ratio)
            turned[4] = np.arctan2(sin * ratio, cos)
        halves = find_half_hulls(turned)
        hulls: Array = np.concatenate([turned[:2] - halves, turned[:2] + halves]).T.astype(plan.real, order="C")
        found.rotated_boxes = (turned.T * [1, 1, 2, 2, 1]).astype(plan.real, order="C")
        if not np.isfinite(found.rotated_boxes).all() or not np.isfinite(hulls).all():
            raise StatusError(Status.TINY_SCALE, image)
        found.boxes = hulls
        if not plan.options.clip:
            return None
        np.minimum(np.maximum(hulls, 0, out=hulls), [fit.width, fit.height] * 2, out=hulls)
        stay: Array = (hulls[:, 2] > hulls[:, 0]) & (hulls[:, 3] > hulls[:, 1])
        return None if stay.all() else stay

    def _place_keypoints(self, found: Detections, image: int, rows: Array, fit: ImageTransform) -> None:
        plan, layout = self._plan, self._plan.layout
        values = self._read("keypoints", image, rows).reshape(len(rows), *cast(Any, layout.keypoint_shape))
        # With a row for x and one for y, NumPy's loops are long, and not two values each.
        points, (scale_x, scale_y, offset) = values.transpose(2, 0, 1)[:2].copy(), layout.keypoint_rule
        points *= np.array([[[scale_x]], [[scale_y]]], plan.real)
        if layout.priors and len(rows):
            priors = layout.priors.table(plan.real).take(rows, axis=0).T[..., None]
            points = (points + offset) * priors[2:4] + priors[:2]
        numbers = np.array(fit, plan.real).reshape(3, 2, 1, 1)
        if self._fits is not None:
            points -= numbers[1]
            points /= numbers[0]
        if values.shape[2] == 3:
            scores = values[..., 2]
            found.keypoint_scores = sigmoid(scores) if layout.activation == Activation.SIGMOID else scores.copy()
        point_scores: Any = 0 if found.keypoint_scores is None else found.keypoint_scores
        if not math.isfinite(points.sum() + np.add.reduce(point_scores, None)):
            for suspect in (points.transpose(1, 0, 2), point_scores):
                if position := first_not_finite(suspect):
                    raise self._refuse_row("keypoints", image, rows.item(position[0]))
        if plan.options.clip:
            np.minimum(np.maximum(points, 0, out=points), numbers[2], out=points)
        found.keypoints = points.transpose(1, 2, 0).copy()

    def _trace_masks(self, boxes: Array, image: int, rows: Array, fit: ImageTransform) -> Masks:
        size, head, budget = (int(fit.height), int(fit.width)), cast(Head, self._plan.prototypes), self._budget
        if max(size) > MAX_SIDE or size[0] * size[1] > MAX_PIXELS:
            message = f"A mask may have {MAX_SIDE:,} pixels a side and {MAX_PIXELS:,} in all, but would be"
            raise OverLimitError(f"{message} {size[1]:,} wide by {size[0]:,} high.", "images")
        coefficients, prototypes = self._read("mask_coefficients", image, rows), self._prototypes[image]
        if position := first_not_finite(coefficients):
            raise self._refuse_row("mask_coefficients", image, rows.item(position[0]))
        height, width = prototypes.shape[:2] if head.channels_last else prototypes.shape[1:]
        across = _fit_axis(fit.scale_x, fit.pad_left, size[1], self._canvas.width, width)
        down, edges = _fit_axis(fit.scale_y, fit.pad_top, size[0], self._canvas.height, height), [_NO_EDGES] * len(rows)
        xs, ys = across.cover(boxes[:, 0], boxes[:, 2]), down.cover(boxes[:, 1], boxes[:, 3])

        def mix(at: int) -> Array:
            (left, right), (top, bottom), own = xs[2:, at].tolist(), ys[2:, at].tolist(), coefficients[at]
            budget.check_time()
            if head.channels_last:
                return np.asarray(head.dequantize(prototypes[top:bottom, left:right], own.dtype.type) @ own)
            cells = head.dequantize(prototypes[:, top:bottom, left:right], own.dtype.type)
            return np.asarray(own @ cells.transpose(1, 0, 2))

        for group, count in group_masks(xs, ys):
            budget.check_memory(count * _BYTES_FOR_A_LOGIT + prototypes.size * coefficients.itemsize)
            if (traced := trace_masks(list(map(mix, group)), across, down, xs[:, group], ys[:, group])) is None:
                raise self._refuse_logits(image, rows[group].item(np.abs(coefficients[group]).max(axis=1).argmax()))
            for at, own in zip(group, traced, strict=True):
                edges[at] = own
            budget.spend_on_masks(sum(map(len, traced)), _BYTES_FOR_AN_EDGE)
        return Masks(size, edges)

    def _refuse_logits(self, image: int, row: int) -> InputError:
        head, values = cast(Head, self._plan.prototypes), RowValues(self._plan, self._arrays, image, row)
        given = self._prototypes.reshape(head.given_shape)
        return not_finite_error([largest_value(head.field, given), *values.locate(values.level.mask_coefficients)])


def _fit_axis(scale: float, pad: float, pixels: int, side: int, cells: int) -> Axis:
    """Pixels and cells are both placed by their centres."""
    return Axis(max(scale * cells / side, 1e-300), (scale / 2 + pad) * cells / side - 0.5, pixels, cells)
