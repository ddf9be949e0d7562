"""The decoder: filter one image's rows, and turn those that pass into boxes and candidates, as the layout says."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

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


class Candidates(NamedTuple):
    """Pairs of a filtered row and a class, as parallel arrays, in the order of their rows and then of their classes."""

    filtered_rows: Array
    """Positions among the filtered rows."""
    class_ids: Array
    scores: Array

    def take(self, positions: Array) -> "Candidates":
        """Return the candidates that an array of positions, or a mask, picks."""
        return Candidates(self.filtered_rows[positions], self.class_ids[positions], self.scores[positions])


def filter_level(plan: Plan, arrays: Sequence[Stored], level: Level, image: int) -> Array:
    """Return the positions, ascending, of the level's rows whose upper bound reaches the filter's, or is a NaN."""
    span = level.objectness or level.classes
    background = None if level.objectness else plan.layout.background_column
    head = plan.heads[span.head]
    values = head.view(arrays[span.head], image, span)
    if background is None:
        bounds = head.dequantize(values[..., 0] if span.length == 1 else values.max(axis=-1), plan.real)
    else:
        sides = (values[..., :background], values[..., background + 1 :])
        tops = reduce(np.maximum, [side.max(axis=-1) for side in sides if side.shape[-1]])
        bounds = head.dequantize(tops, plan.real)
        if plan.layout.activation == Activation.SOFTMAX:
            bounds = bounds - head.dequantize(values[..., background], plan.real)
    return not_under(bounds, plan.real(plan.filter_bound))


def filter_rows(plan: Plan, arrays: Sequence[Stored]) -> list[Array]:
    """Return, for each level of dense heads, `image * rows + row` for all the rows that pass the score filter."""
    with np.errstate(all="ignore"):
        return [
            np.concatenate([filter_level(plan, arrays, level, image) + image * rows for image in range(len(arrays[0]))])
            for level, rows in zip(plan.layout.levels, plan.count_rows(arrays), strict=True)
        ]


def copy_rows(plan: Plan, arrays: Sequence[Stored], numbers: list[Array]) -> list[Array]:
    """Return, for each dense head, the `[G, depth]` stored values of the rows that `filter_rows` numbered."""
    return list(map(Head.copy_rows, plan.heads, arrays, numbers))


class FilteredRows:
    """The `G` rows of one image that pass the score filter, in order."""

    numbers: Array
    """`[G]` row numbers, counted through all the levels."""
    codes: Array
    """`[G, 4 * bins]` raw values of the boxes."""
    angles: Array | None
    """`[G, 1]` raw values, if boxes are rotated."""
    values: Array
    """`[G, C]` raw values of the classes. It is `[G, 1]` if the rows name their classes."""
    scores: Array
    """Shaped as `values`."""
    class_ids: Array | None
    """`[G]`, if the rows name their classes. It has a NaN for what is no class."""

    def __init__(self, plan: Plan, arrays: Sequence[Stored], image: int, passing: Sequence[Array]) -> None:
        """`passing` is what `filter_level` gave for each level."""
        layout = plan.layout
        first_rows = accumulate(plan.count_rows(arrays), initial=0)
        by_level = [
            _read_level(plan, arrays, image, level, positions, first_row)
            for level, positions, first_row in zip(layout.levels, passing, first_rows, strict=False)
        ]
        by_span = map(_join, zip(*by_level, strict=True))
        self.numbers, self.codes, self.values, objectness, ious, class_ids, self.angles, sizes = by_span
        if sizes is not None:
            self.codes = np.hstack([self.codes, sizes])
        self.scores = score_classes(layout, self.values, objectness, ious)
        self._layout = layout
        self.class_ids = None
        class_id_span = layout.levels[0].class_id
        if class_id_span:
            is_quantized = plan.heads[class_id_span.head].quantization is not None
            self.class_ids = _to_class_ids(class_ids[:, 0], is_quantized, layout.num_classes)

    def first_invalid_row(self) -> int | None:
        """Return the first row with a NaN among its values, an infinite score, or a class id that is no class."""
        codes = self.codes if self.angles is None else np.hstack([self.codes, self.angles])
        if self.class_ids is None and largest(self.scores) < np.inf and largest(codes) <= np.inf:
            return None
        is_invalid = np.isnan(codes).any(axis=1) | ~(self.scores < np.inf).all(axis=1)
        if self.class_ids is not None:
            is_invalid = (is_invalid | np.isnan(self.class_ids)) & (self.class_ids != PADDING_CLASS)
        return int(self.numbers[is_invalid.argmax()]) if is_invalid.any() else None

    def boxes(self, positions: Array) -> Array:
        """Return `[4, K]` x1, y1, x2, y2 in input pixels, for `K` positions among the filtered rows.

        Rotated boxes have their angles as a fifth row.
        """
        layout = self._layout
        codes = self.codes.take(positions, axis=0)
        table = layout.priors.table(codes.dtype.type)
        priors = table.take(self.numbers[positions], axis=0) if layout.priors else table
        boxes = decode_boxes(layout, codes.T.copy(), priors.T.copy())
        if self.angles is None:
            return boxes
        angles = layout.angle_rule.decode(self.angles[positions, 0])
        if layout.coding == Coding.DISTANCES:
            return np.vstack([rotate_centers(boxes, priors.T[:2], angles), angles])
        return np.vstack([boxes + angles * 0, angles])  # An infinite angle must make its box invalid.

    def class_scores(self, positions: Array) -> Array:
        """Return `[K, C]` scores for `K` filtered rows. A row that names its class scores 0 for the others."""
        scores: Array = self.scores[positions]
        if self.class_ids is None:
            return scores
        return np.where(self.class_ids[positions, None] == np.arange(self._layout.num_classes), scores, 0)


def list_candidates(plan: Plan, rows: FilteredRows) -> Candidates:
    """Pair each row with the class that it names, or with all classes, or with that of its highest raw value.

    Only the pairs whose scores are at or above their thresholds are returned.
    """
    scores = rows.scores
    if rows.class_ids is not None:
        positions = np.flatnonzero(rows.class_ids >= 0)
        candidates = Candidates(positions, rows.class_ids[positions].astype(np.int64), scores[positions, 0])
    elif plan.options.multi_label:
        reaching = (scores >= plan.score_type(plan.lowest_threshold)).ravel().nonzero()[0]
        positions, class_ids = np.divmod(reaching, scores.shape[1])
        candidates = Candidates(positions, class_ids, scores.take(reaching))
    else:
        positions = np.arange(len(scores))
        class_ids = _find_best_classes(rows.values, plan.layout.background)
        candidates = Candidates(positions, class_ids, scores[positions, class_ids])
    return apply_thresholds(plan, candidates)


def apply_thresholds(plan: Plan, candidates: Candidates) -> Candidates:
    """Return the candidates whose scores are at or above their classes' thresholds, but for the background's."""
    _, class_ids, scores = candidates
    thresholds = plan.thresholds()[class_ids] if plan.options.by_class else plan.score_type(plan.lowest_threshold)
    passes = scores >= thresholds
    if plan.layout.background is not None:
        passes &= class_ids != plan.layout.background
    return candidates if passes.all() else candidates.take(passes.nonzero()[0])


def score_classes(layout: Layout, values: Array, objectness: Array | None, ious: Array | None) -> Array:
    """Return `[G, C]` scores from the classes' values, and from `[G, 1]` objectness and IoUs if there are any."""
    activate: Callable[[Array], Array] = sigmoid if layout.activation == Activation.SIGMOID else np.asarray
    confidence: Array | int = 1
    if objectness is not None:
        confidence = activate(objectness)
        if ious is not None:
            confidence = iou_aware_confidence(confidence, activate(ious), layout.iou_weight)
        elif layout.objectness_power != 1:
            confidence = np.maximum(confidence, 0) ** values.dtype.type(layout.objectness_power)
    if layout.activation == Activation.SIGMOID:
        scores = scaled_sigmoid(values, confidence)
    elif layout.activation == Activation.SOFTMAX:
        scores = confidence * softmax(values.T.copy()).T
    else:
        scores = confidence * values
    if layout.objectness_weight is None:
        return scores
    products = np.maximum(scores, 0)  # A probability that was quantized may be under 0.
    return np.sqrt(products) if layout.score_power == 0.5 else products ** values.dtype.type(layout.score_power)


def decode_boxes(layout: Layout, codes: Array, priors: Array) -> Array:
    """Return `[4, K]` corners from `[4 * bins, K]` codes and `[6, K]` priors. `Coding` describes each case."""
    if len(codes) > 4:
        codes = _decode_dfl(codes.reshape(4, len(codes) // 4, codes.shape[1]).transpose(1, 0, 2))
    if layout.y_first:
        codes = codes[[1, 0, 3, 2]]
    codes = codes * np.array(layout.code_scales, codes.dtype)[:, None]
    coding = layout.coding
    first = codes[:2]
    second = codes[2:]
    point = priors[:2]
    step = priors[2:4]
    if coding == Coding.CORNERS:
        return np.asarray(codes)
    if coding == Coding.CORNER_SIZE:
        return np.concatenate([first, first + second])
    if coding == Coding.DISTANCES:
        return np.concatenate([point - first * step, point + second * step])
    if coding == Coding.CENTER_SIZE:
        center = first
        half_size = second / 2
    elif coding == Coding.OFFSET_LINEAR:
        center = first * step + point
        half_size = second * step / 2
    elif coding == Coding.TANH_SIGMOID:
        tanh = scaled_sigmoid(2 * first, 2) - 1  # These are the other back ends' steps, so they round alike.
        center = tanh * step + point
        half_size = scaled_sigmoid(second, priors[4:])
    else:
        scale = scaled_sigmoid if coding in (Coding.SIGMOID_EXP, Coding.SIGMOID_SQUARE) else np.multiply
        center = scale(first, step) + point
        if coding in (Coding.OFFSET_EXP, Coding.SIGMOID_EXP):
            half_size = np.exp(np.minimum(second, MAX_SIZE_LOGIT)) * priors[4:]
        else:
            half_size = np.square(scale(second, 2)) * priors[4:]
    return np.concatenate([center - half_size, center + half_size])


def _read_level(
    plan: Plan, arrays: Sequence[Stored], image: int, level: Level, positions: Array, first_row: int
) -> list[Array | None]:
    """Return the numbers of a level's rows at `positions`, and then their values in each of its spans."""
    spans = level.for_selection
    gathered = {}
    for index in {span.head for span in spans if span}:
        head = plan.heads[index]
        gathered[index] = head.dequantize(head.gather(arrays[index], image, positions), plan.real)
    numbers = plan.heads[level.box.head].row_numbers(arrays[level.box.head], image, positions) + first_row
    values = [gathered[span.head][:, span.first : span.first + span.length] if span else None for span in spans]
    return [numbers, *values]


def _join(parts: Sequence[Any]) -> Any:
    """Concatenate the levels' values in one span, if they have it."""
    return None if parts[0] is None else np.concatenate(parts)


def _find_best_classes(values: Array, background: int | None) -> Array:
    """Return each row's class of highest value but the background, with the lowest id on a tie."""
    foreground = values if background is None else np.delete(values, background, axis=1)
    class_ids: Array = foreground.argmax(axis=1)
    if background is not None:
        class_ids += class_ids >= background
    return class_ids


def _decode_dfl(bins: Array) -> Array:
    """Return the mean of 0 to R-1 under a softmax along the first axis of `[R, ...]`."""
    weights = np.exp(subtract_max(bins))
    moment = reduce(np.add, [number * weight for number, weight in enumerate(weights)])
    mean: Array = moment / reduce(np.add, weights)
    return mean


def _to_class_ids(values: Array, is_quantized: bool, num_classes: int) -> Array:
    """A quantized id cannot be exact, and is rounded. What is neither a class nor padding becomes a NaN."""
    nearest = np.rint(values)
    is_id = (nearest >= PADDING_CLASS) & (nearest < num_classes) & (is_quantized | (nearest == values))
    return np.where(is_id, nearest, np.nan)
