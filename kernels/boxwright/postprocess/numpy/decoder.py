"""The decoder: gate one image's rows, and turn those that pass into scores and boxes, as the layout says."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from boxwright.core.geometry import rotate_centers
from boxwright.core.numerics import (
    iou_aware_confidence,
    largest,
    not_under,
    scaled_sigmoid,
    sigmoid,
    softmax,
    subtract_max,
)
from boxwright.core.tensors import Array
from boxwright.postprocess.heads import Head, Stored
from boxwright.postprocess.plan import Plan
from boxwright.specs.layout import MAX_SIZE_LOGIT, PADDING_CLASS, Activation, Coding, Layout, Level


def filter_level(plan: Plan, arrays: Sequence[Stored], level: Level, image: int) -> Array:
    """Return the positions, ascending, of the level's rows whose bound reaches the gate or is a NaN."""
    span, background = level.objectness or level.classes, None if level.objectness else plan.layout.background_column
    head = plan.heads[span.head]
    values = head.view(arrays[span.head], image, span)
    if background is None:
        bounds = head.dequantize(values[..., 0] if span.length == 1 else values.max(axis=-1), plan.real)
    else:
        sides = (values[..., :background], values[..., background + 1 :])
        bounds = head.dequantize(reduce(np.maximum, [side.max(axis=-1) for side in sides if side.shape[-1]]), plan.real)
        if plan.layout.activation == Activation.SOFTMAX:
            bounds = bounds - head.dequantize(values[..., background], plan.real)
    return not_under(bounds, plan.real(plan.gate))


def filter_rows(plan: Plan, arrays: Sequence[Stored]) -> list[Array]:
    """Return, for each level of dense heads, `image * rows + row` for the rows of all images that pass the gate."""
    with np.errstate(all="ignore"):
        return [
            np.concatenate([filter_level(plan, arrays, level, image) + image * rows for image in range(len(arrays[0]))])
            for level, rows in zip(plan.layout.levels, plan.count_rows(arrays), strict=True)
        ]


def copy_rows(plan: Plan, arrays: Sequence[Stored], numbers: list[Array]) -> list[Array]:
    """Return, for each dense head, the `[G, depth]` stored values of the rows that `filter_rows` numbered."""
    return list(map(Head.copy_rows, plan.heads, arrays, numbers))


class FilteredRows:
    """The `G` rows of one image that pass the gate, in order."""

    rows: Array
    """`[G]` row numbers, counted through all the levels."""
    codes: Array
    """`[G, 4 * bins]`."""
    angles: Array | None
    """`[G, 1]` raw values, if boxes are turned."""
    values: Array
    """`[G, C]`: the classes' raw values. It is `[G, 1]` if the rows name their classes."""
    scores: Array
    """Shaped as `values`."""
    class_ids: Array | None
    """`[G]`, if the rows name their classes. It has a NaN for what is no class."""

    def __init__(self, plan: Plan, arrays: Sequence[Stored], image: int, passing: Sequence[Array]) -> None:
        """`passing` is what `filter_level` gave for each level."""
        self._layout = layout = plan.layout
        first_rows = accumulate(plan.count_rows(arrays), initial=0)
        by_level = zip(layout.levels, passing, first_rows, strict=False)
        parts = zip(*(_read_level(plan, arrays, image, *level) for level in by_level), strict=True)
        self.rows, self.codes, self.values, objectness, ious, class_ids, self.angles = map(_join, parts)
        self.scores = score_classes(layout, self.values, objectness, ious)
        self.class_ids = None
        if span := layout.levels[0].class_id:
            is_quantized = plan.heads[span.head].quantization is not None
            self.class_ids = _to_class_ids(class_ids[:, 0], is_quantized, layout.num_classes)

    def first_faulty_row(self) -> int | None:
        """Return the first row with a NaN among its values, an infinite score, or a class id that is no class."""
        codes = self.codes if self.angles is None else np.hstack([self.codes, self.angles])
        if self.class_ids is None and largest(self.scores) < np.inf and largest(codes) <= np.inf:
            return None
        is_faulty = np.isnan(codes).any(axis=1) | ~(self.scores < np.inf).all(axis=1)
        if self.class_ids is not None:
            is_faulty = (is_faulty | np.isnan(self.class_ids)) & (self.class_ids != PADDING_CLASS)
        return int(self.rows[is_faulty.argmax()]) if is_faulty.any() else None

    def boxes(self, positions: Array) -> Array:
        """Return `[4, K]` x1, y1, x2, y2 in input pixels, for `K` positions among the survivors.

        Boxes that are turned have their angles as a fifth row.
        """
        codes, layout = self.codes.take(positions, axis=0), self._layout
        table = layout.priors.table(codes.dtype.type)
        priors = table.take(self.rows[positions], axis=0) if layout.priors else table
        boxes = decode_boxes(layout, codes.T.copy(), priors.T.copy())
        if self.angles is None:
            return boxes
        angles = layout.angle_rule.decode(self.angles[positions, 0])
        swung = rotate_centers(boxes, priors.T[:2], angles) if layout.coding == Coding.DISTANCES else boxes + angles * 0
        return np.vstack([swung, angles])

    def class_scores(self, positions: Array) -> Array:
        """Return `[K, C]`. A row that names its class scores 0 for the others."""
        scores: Array = self.scores[positions]
        if self.class_ids is None:
            return scores
        return np.where(self.class_ids[positions, None] == np.arange(self._layout.num_classes), scores, 0)


def _read_level(
    plan: Plan, arrays: Sequence[Stored], image: int, level: Level, positions: Array, first_row: int
) -> list[Array | None]:
    """Return the numbers of a level's rows at `positions`, and then their values in each of its spans."""
    spans = level.for_selection
    gathered = {
        at: plan.heads[at].dequantize(plan.heads[at].gather(arrays[at], image, positions), plan.real)
        for at in {span.head for span in spans if span}
    }
    rows = plan.heads[level.box.head].row_numbers(arrays[level.box.head], image, positions) + first_row
    return [rows, *(span and gathered[span.head][:, span.first : span.first + span.length] for span in spans)]


def _join(parts: Sequence[Any]) -> Any:
    """Concatenate the levels' values in one span, if they have it."""
    return None if parts[0] is None else np.concatenate(parts)


def score_classes(layout: Layout, values: Array, objectness: Array | None, ious: Array | None) -> Array:
    """Return `[G, C]` scores from the classes' values, and from `[G, 1]` objectness and IoUs if there are any."""
    activate: Callable[[Array], Array] = sigmoid if layout.activation == Activation.SIGMOID else np.asarray
    confidence: Array | int = 1
    if objectness is not None:
        confidence = activate(objectness)
        if ious is not None:
            confidence = iou_aware_confidence(confidence, activate(ious), layout.iou_weight)
    if layout.activation == Activation.SIGMOID:
        scores = scaled_sigmoid(values, confidence)
    else:
        scores = confidence * (softmax(values.T.copy()).T if layout.activation == Activation.SOFTMAX else values)
    return np.sqrt(np.maximum(scores, 0)) if layout.takes_root else scores


def decode_boxes(layout: Layout, codes: Array, priors: Array) -> Array:
    """Return `[4, K]` corners from `[4 * bins, K]` codes and `[6, K]` priors. `Coding` describes each case."""
    if len(codes) > 4:
        codes = _mean_bins(codes.reshape(4, len(codes) // 4, codes.shape[1]).transpose(1, 0, 2))
    codes = (codes[[1, 0, 3, 2]] if layout.y_first else codes) * np.array(layout.code_scales, codes.dtype)[:, None]
    coding, first, second = layout.coding, codes[:2], codes[2:]
    point, step, half_size = priors[:2], priors[2:4], priors[4:]
    if coding == Coding.CORNERS:
        return np.asarray(codes)
    if coding == Coding.CORNER_SIZE:
        return np.concatenate([first, first + second])
    if coding == Coding.DISTANCES:
        return np.concatenate([point - first * step, point + second * step])
    if coding == Coding.CENTER_SIZE:
        center, half_size = first, second / 2
    else:
        scale = scaled_sigmoid if coding in (Coding.SIGMOID_EXP, Coding.SIGMOID_SQUARE) else np.multiply
        center = scale(first, step) + point
        if coding in (Coding.OFFSET_EXP, Coding.SIGMOID_EXP):
            half_size = np.exp(np.minimum(second, MAX_SIZE_LOGIT)) * half_size
        else:
            half_size = np.square(scale(second, 2)) * half_size
    return np.concatenate([center - half_size, center + half_size])


def _mean_bins(bins: Array) -> Array:
    """Return the mean of 0 to R-1 under a softmax along the first axis of `[R, ...]`."""
    weights = np.exp(subtract_max(bins))
    mean: Array = reduce(np.add, [number * one for number, one in enumerate(weights)]) / reduce(np.add, weights)
    return mean


def _to_class_ids(values: Array, is_quantized: bool, num_classes: int) -> Array:
    """A quantised id cannot be exact, and is rounded. What is neither a class nor padding becomes a NaN."""
    nearest = np.rint(values)
    is_id = (nearest >= PADDING_CLASS) & (nearest < num_classes) & (is_quantized | (nearest == values))
    return np.where(is_id, nearest, np.nan)
