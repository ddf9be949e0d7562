"""The decoder: gate one image's rows, and turn those that pass into scores and boxes, as the layout says."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.maths import less_top, not_under, scaled_sigmoid, sigmoid, softmax
from boxwright.operators.yolo_box import iou_aware_confidence
from boxwright.plan import Plan
from boxwright.specs.heads import Stored
from boxwright.specs.layout import LARGEST_SIZE_LOGIT, PADDING_CLASS, Activation, Coding, Layout, Level, Span


def gate_level(plan: Plan, arrays: Sequence[Stored], level: Level, image: int) -> Array:
    """Return the positions, ascending, of the level's rows whose bound reaches the gate or is a NaN."""
    span, background = level.objectness or level.classes, None if level.objectness else plan.layout.background
    head = plan.heads[span.head]
    values = head.view(arrays[span.head], image, span)
    parts = [values] if background is None else [values[..., :background], values[..., background + 1 :]]
    bounds = head.widen(reduce(np.maximum, [part.max(axis=-1) for part in parts if part.shape[-1]]), plan.real)
    if background is not None and plan.layout.activation == Activation.SOFTMAX:
        bounds = bounds - head.widen(values[..., background], plan.real)
    return not_under(bounds, plan.real(plan.gate))


def gate_rows(plan: Plan, arrays: Sequence[Stored]) -> list[Array]:
    """Return, for each level of dense heads, `image * rows + row` for the rows of all images that pass the gate."""
    with np.errstate(all="ignore"):
        return [
            np.concatenate([gate_level(plan, arrays, level, image) + image * rows for image in range(len(arrays[0]))])
            for level, rows in zip(plan.layout.levels, plan.count_rows(arrays), strict=True)
        ]


class Survivors:
    """The `G` rows of one image that pass the gate, in order."""

    rows: Array
    """`[G]` row numbers, counted through all the levels."""
    codes: Array
    """`[G, 4 * bins]`."""
    values: Array
    """`[G, C]`: the classes' raw values. It is `[G, 1]` if the rows name their classes."""
    scores: Array
    """Shaped as `values`."""
    class_ids: Array | None
    """`[G]`, if the rows name their classes. It has a NaN for what is no class."""

    def __init__(self, plan: Plan, arrays: Sequence[Stored], image: int, passing: Sequence[Array]) -> None:
        """`passing` is what `gate_level` gave for each level."""
        layout, first_rows = plan.layout, np.cumsum([0, *plan.count_rows(arrays)])
        levels = list(zip(layout.levels, passing, strict=True))

        def read(span_of: Callable[[Level], Span | None]) -> Array | None:
            parts = []
            for level, positions in levels:
                if span := span_of(level):
                    head = plan.heads[span.head]
                    parts.append(head.widen(head.gather(arrays[span.head], image, span, positions), plan.real))
            return np.concatenate(parts) if parts else None

        self._layout = layout
        self.rows = np.concatenate(
            [
                plan.heads[level.box.head].row_numbers(arrays[level.box.head], image, positions) + first_row
                for (level, positions), first_row in zip(levels, first_rows, strict=False)
            ]
        )
        codes, values = read(lambda level: level.box), read(lambda level: level.classes)
        assert codes is not None and values is not None  # noqa: PT018
        self.codes, self.values = codes, values
        self.scores = score_classes(layout, values, read(lambda level: level.objectness), read(lambda level: level.iou))
        self.class_ids = None
        if (span := layout.levels[0].class_id) and (named := read(lambda level: level.class_id)) is not None:
            self.class_ids = _to_class_ids(named[:, 0], bool(plan.heads[span.head].quantization), layout.num_classes)

    def first_faulty_row(self) -> int | None:
        """Return the first row with a NaN among its values, an infinite score, or a class id that is no class."""
        is_faulty = np.isnan(self.codes).any(axis=1) | ~(self.scores < np.inf).all(axis=1)
        if self.class_ids is not None:
            is_faulty = (is_faulty | np.isnan(self.class_ids)) & (self.class_ids != PADDING_CLASS)
        return int(self.rows[is_faulty.argmax()]) if is_faulty.any() else None

    def boxes(self, positions: Array) -> Array:
        """Return `[4, K]` x1, y1, x2, y2 in input pixels, for `K` positions among the survivors."""
        codes, layout = self.codes[positions], self._layout
        priors = layout.prior_table(codes.dtype.type)[self.rows[positions]].T if layout.priors else np.empty((6, 0))
        return decode_boxes(layout, codes.T, priors)

    def class_scores(self, positions: Array) -> Array:
        """Return `[K, C]`. A row that names its class scores 0 for the others."""
        scores: Array = self.scores[positions]
        if self.class_ids is None:
            return scores
        return np.where(self.class_ids[positions, None] == np.arange(self._layout.num_classes), scores, 0)


def score_classes(layout: Layout, values: Array, objectness: Array | None, ious: Array | None) -> Array:
    """Return `[G, C]` scores from the classes' values, and from `[G, 1]` objectness and IoUs if there are any."""
    activate: Callable[[Array], Array] = sigmoid if layout.activation == Activation.SIGMOID else np.asarray
    confidence: Array | int = 1
    if objectness is not None:
        confidence = activate(objectness)
        if ious is not None:
            confidence = iou_aware_confidence(confidence, activate(ious), layout.iou_weight)
    if layout.activation == Activation.SIGMOID:
        return scaled_sigmoid(values, confidence)
    return confidence * (softmax(values.T.copy()).T if layout.activation == Activation.SOFTMAX else values)


def decode_boxes(layout: Layout, codes: Array, priors: Array) -> Array:
    """Return `[4, K]` corners from `[4 * bins, K]` codes and `[6, K]` priors. `Coding` describes each case."""
    if len(codes) > 4:
        codes = _mean_bins(codes.reshape(4, len(codes) // 4, codes.shape[1]).transpose(1, 0, 2))
    codes = codes[[1, 0, 3, 2] if layout.y_first else [0, 1, 2, 3]] * np.array(layout.code_scales, codes.dtype)[:, None]
    coding, first, second = layout.coding, codes[:2], codes[2:]
    point, step, half_size = priors[:2], priors[2:4], priors[4:]
    if coding == Coding.CORNERS:
        return np.asarray(codes)
    if coding == Coding.DISTANCES:
        return np.concatenate([point - first * step, point + second * step])
    if coding == Coding.CENTRE_SIZE:
        centre, half_size = first, second / 2
    else:
        scale = scaled_sigmoid if coding in (Coding.SIGMOID_EXP, Coding.SIGMOID_SQUARE) else np.multiply
        centre = scale(first, step) + point
        if coding in (Coding.OFFSET_EXP, Coding.SIGMOID_EXP):
            half_size = np.exp(np.minimum(second, LARGEST_SIZE_LOGIT)) * half_size
        else:
            half_size = np.square(scale(second, 2)) * half_size
    return np.concatenate([centre - half_size, centre + half_size])


def _mean_bins(bins: Array) -> Array:
    """Return the mean of 0 to R-1 under a softmax along the first axis of `[R, ...]`."""
    weights = np.exp(less_top(bins))
    mean: Array = reduce(np.add, [number * one for number, one in enumerate(weights)]) / reduce(np.add, weights)
    return mean


def _to_class_ids(values: Array, is_quantized: bool, num_classes: int) -> Array:
    """A quantised id cannot be exact, and is rounded. What is neither a class nor padding becomes a NaN."""
    nearest = np.rint(values)
    is_id = (nearest >= PADDING_CLASS) & (nearest < num_classes) & (is_quantized | (nearest == values))
    return np.where(is_id, nearest, np.nan)
