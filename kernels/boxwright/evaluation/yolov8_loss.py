"""YOLOv8's training loss and its task-aligned assignment, for each image as a batch of one. It runs on the host."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.errors import OverLimitError
from boxwright.core.numerics import chunks, runs, sigmoid, softmax, subtract_max
from boxwright.core.tensors import Array, fetch_to_host
from boxwright.core.validation import as_mapping
from boxwright.operators.losses import softplus
from boxwright.postprocess.heads import Head
from boxwright.postprocess.plan import Plan
from boxwright.specs.layout import Activation, Coding
from boxwright.specs.priors import Grid

if TYPE_CHECKING:
    from boxwright.evaluation.evaluate import Evaluate

_CLAIMS_FOR_A_BOX, _PAIRS_AT_ONCE = 10, 2**14


class Positives(NamedTuple):
    """The `K` cells that answer for a true box."""

    rows: Array
    owners: Array
    """The position of each one's true box."""
    targets: Array
    """The score that each should have for that box's class."""


def describe_boxes(corners: Array) -> Array:
    """Return `[4, K]` corners with two more rows: each box's area, and the angle of its diagonal."""
    width, height = corners[2:] - corners[:2]
    return np.vstack([corners, width * height, np.arctan2(width, height) * (2 / math.pi)])


def complete_ious(a: Array, b: Array) -> Array:
    """Return the CIoUs of pairs from `describe_boxes`: the IoU, less what differs in place and in shape."""
    shared = np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0)
    iou = shared[0] * shared[1]
    iou /= a[4] + b[4] - iou
    moved = a[:4] - b[:4]
    apart, hull = np.square(moved[:2] + moved[2:]), np.square(np.maximum(a[2:4], b[2:4]) - np.minimum(a[:2], b[:2]))
    unlike = np.square(a[5] - b[5])
    result: Array = iou - (apart[0] + apart[1]) / (4 * (hull[0] + hull[1])) - unlike**2 / (1 - iou + unlike + 1e-7)
    return result


class Candidates:
    """The cells whose centres lie strictly within each of `[B, 4]` true boxes, as a window of each level's grid."""

    def __init__(self, boxes: Array, grids: Sequence[Grid]) -> None:
        strides, sides = np.array([[grid.stride] for grid in grids]), np.array([grid.shape[::-1] for grid in grids])
        spare = np.maximum(np.sort(strides, axis=None)[:2].max() - (boxes[:, 2:] - boxes[:, :2]), 0) / 2
        firsts = np.floor((boxes[:, :2] - spare)[:, None] / strides + 0.5).clip(0, sides).astype(np.intp)
        ends = np.ceil((boxes[:, 2:] + spare)[:, None] / strides - 0.5).clip(0, sides).astype(np.intp)
        self._widths, self._heights = np.moveaxis(np.maximum(ends - firsts, 0), 2, 0)  # each is `[B, levels]`
        self._pitches, cells = sides[:, 0], sides.prod(axis=1)
        self._firsts = cells.cumsum() - cells + firsts[..., 1] * self._pitches + firsts[..., 0]
        self.counts: Array = (self._widths * self._heights).sum(axis=1)

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        """Yield some boxes at a time, with the rows of all their candidates, box by box and ascending."""
        for start, stop in pairwise(self._split()):
            heights = self._heights[start:stop].ravel()
            windows, down = next(runs(np.zeros_like(heights), heights, heights.sum()))
            firsts = self._firsts[start:stop].take(windows) + down * self._pitches[windows % len(self._pitches)]
            widths = self._widths[start:stop].take(windows)
            yield slice(start, stop), np.arange(widths.sum()) + (firsts + widths - widths.cumsum()).repeat(widths)

    def _split(self) -> list[int]:
        return [*np.flatnonzero(np.diff(self.counts.cumsum() // _PAIRS_AT_ONCE, prepend=-1)).tolist(), len(self.counts)]


def assign(
    candidates: Candidates,
    truth: Array,
    predicted: Array,
    probabilities: Callable[[Array, Array], Array],
    budget: Budget,
) -> Positives:
    """`truth` and `predicted` come from `describe_boxes`. `probabilities` takes the owners and the rows of some pairs.

    A NaN in a candidate's box gives a NaN among the targets.
    """

    def measure(owners: Array, rows: Array, own_truth: Array) -> tuple[Array, Array]:
        overlaps = np.maximum(complete_ious(predicted.take(rows, axis=1), own_truth), 0)
        return overlaps, np.sqrt(probabilities(owners, rows)) * np.square(overlaps * overlaps * overlaps)

    claims, numbers = [np.empty((2, 0), np.intp)], np.arange(truth.shape[1])
    for some, rows in candidates:
        budget.check_time()
        owners = numbers[some].repeat(counts := candidates.counts[some])
        _, alignments = measure(owners, rows, truth[:, some].repeat(counts, axis=1))
        best = _pick_best(alignments, counts)
        claims.append(np.array([rows[best], owners[best]]))
    rows, owners = np.hstack(claims)
    rows, firsts, times = np.unique(rows, return_index=True, return_counts=True)
    owners = owners[firsts]
    if (is_contested := times > 1).any():
        owners[is_contested] = _settle(rows[is_contested], candidates, truth, predicted, budget)

    overlaps, alignments = np.array(measure(owners, rows, truth[:, owners]), np.float64)
    most = np.zeros((2, len(numbers)))
    np.maximum.at(most[0], owners, overlaps)
    np.maximum.at(most[1], owners, alignments)
    return Positives(rows, owners, alignments * (most[0] / (most[1] + 1e-9))[owners])


def _pick_best(alignments: Array, counts: Array) -> Array:
    """Return the positions of the best ten above 0 in each run of `counts`, and of any NaN. The first wins a tie."""
    ends, least = counts.cumsum(), np.zeros(len(counts), alignments.dtype)
    for at, (start, end) in enumerate(pairwise([0, *ends.tolist()])):
        if end - start > _CLAIMS_FOR_A_BOX:
            least[at] = np.partition(alignments[start:end], -_CLAIMS_FOR_A_BOX)[-_CLAIMS_FOR_A_BOX]
    best = np.flatnonzero(~(alignments < least.repeat(counts)) & (alignments != 0))
    owners = ends.searchsorted(best, "right")
    best = best[np.lexsort((-np.nan_to_num(alignments[best], nan=np.inf), owners))]
    return best[np.arange(len(best)) - owners.searchsorted(owners) < _CLAIMS_FOR_A_BOX]


def _settle(contested: Array, candidates: Candidates, truth: Array, predicted: Array, budget: Budget) -> Array:
    """Return, for each of some rows, the box that it overlaps most of all those for which it is a candidate."""
    is_contested, highest = np.zeros(predicted.shape[1], bool), np.zeros(predicted.shape[1], predicted.dtype)
    is_contested[contested], winners = True, np.zeros(len(highest), np.intp)
    for some, rows in candidates:
        budget.check_time()
        pairs = np.flatnonzero(is_contested[rows])
        rows, owners = rows[pairs], some.start + candidates.counts[some].cumsum().searchsorted(pairs, "right")
        overlaps, before = complete_ious(predicted.take(rows, axis=1), truth.take(owners, axis=1)), highest[rows]
        np.fmax.at(highest, rows, overlaps)
        wins = np.flatnonzero((overlaps > before) & (overlaps == highest[rows]))[
            ::-1
        ]  # so that the first is written last
        winners[rows[wins]] = owners[wins]
    return winners[contested]


GAINS = {"box": 7.5, "classification": 0.5, "dfl": 1.5}

_MIN_PROBABILITY, _MAX_PROBABILITY = 1e-9, 1 - 1e-7
_SMALL = 2**-9  # under this, `x - x*x/2` is `log1p(x)` to about float32's precision
_BYTES_FOR_A_ROW, _BYTES_FOR_A_BOX = 400, 1500


class NoLossError(Exception):
    """These values can have no loss, and the message says why. The rest of the answer stands."""


def compute_yolov8_loss(call: "Evaluate", budget: Budget) -> dict[str, Array]:
    """Return each part of the loss by name, as `[N]`. It may take half the time that the request has left."""
    own = Budget(bytes_allowed=budget.bytes_allowed - budget.working_bytes)
    own.seconds_allowed, gains = budget.seconds_left / 2, GAINS | as_mapping(call.loss_options)
    own.start_clock()
    arrays, images = list(map(fetch_to_host, call.job.arrays)), []
    try:
        for at, (boxes, class_ids) in enumerate(call.loss_truth):
            rows = _Rows(call.job.plan, arrays, at, own)
            images.append(_compute_parts(rows, Candidates(boxes, call.grids), boxes, class_ids))
            if not math.isfinite(sum(images[-1].values())):
                raise NoLossError(f"image {at} has a NaN or an infinity among the values that it reads")
    except OverLimitError:
        raise NoLossError("it would pass max_cpu_seconds or max_working_bytes, so send less at a time") from None
    return {name: gains[name] * np.array([parts[name] for parts in images]) for name in images[0]}


def _compute_parts(rows: "_Rows", candidates: Candidates, boxes: Array, class_ids: Array) -> dict[str, float]:
    """The class part is what it would be with every target 0, less `target * logit` for each positive."""
    parts = {"box": 0.0, "classification": rows.sum_negatives(), **({"dfl": 0.0} if rows.bins > 1 else {})}
    if not len(boxes):
        return parts
    rows.budget.check_memory(rows.count * _BYTES_FOR_A_ROW + len(boxes) * _BYTES_FOR_A_BOX)
    predicted = describe_boxes(rows.decode())

    def probabilities(owners: Array, at: Array) -> Array:
        values = rows.read_classes(class_ids[owners], at)
        return sigmoid(values) if rows.has_logits else values.clip(0, 1)

    truth = describe_boxes(boxes.T)
    positives = assign(candidates, truth.astype(predicted.dtype), predicted, probabilities, rows.budget)
    at, owners, targets = positives
    logits = rows.read_classes(class_ids[owners], at).astype(np.float64)
    if not rows.has_logits:
        logits = np.log((held := logits.clip(_MIN_PROBABILITY, _MAX_PROBABILITY)) / (1 - held))
    parts["classification"] -= targets @ np.where(targets > 0, logits, 0)
    parts["box"] = targets @ (1 - complete_ious(predicted[:, at], truth[:, owners]))
    if rows.bins > 1:
        parts["dfl"] = float(targets @ _distribution_losses(rows, positives, boxes))
    return {name: value / max(1, targets.sum()) for name, value in parts.items()}


def _distribution_losses(rows: "_Rows", positives: Positives, boxes: Array) -> Array:
    """Return each positive's mean cross-entropy over its four sides, whose true lengths lie between two bins."""
    priors, truth = rows.priors[positives.rows].T, boxes[positives.owners].T
    sides = np.vstack([priors[:2] - truth[:2], truth[2:] - priors[:2]]) / priors[2]
    weights = 1 - np.abs(sides.clip(0, rows.bins - 1.01) - np.arange(rows.bins)[:, None, None])
    logits = subtract_max(rows.read_codes(positives.rows).reshape(4, rows.bins, -1).swapaxes(0, 1).astype(np.float64))
    losses: Array = np.log(np.exp(logits).sum(axis=0)) - np.where(weights > 0, weights * logits, 0).sum(axis=0)
    return np.asarray(losses.mean(axis=0))


class _Rows:
    """One image's rows, read where they lie."""

    def __init__(self, plan: Plan, arrays: list[Array], image: int, budget: Budget) -> None:
        self._plan, self._layout, self.budget = plan, plan.layout, budget
        self._codes, self._classes = (
            [
                (head := plan.heads[span.head], head.view(arrays[span.head], image, span).reshape(-1, span.length).T)
                for span in spans
            ]
            for spans in zip(*((level.box, level.classes) for level in plan.layout.levels), strict=True)
        )
        """For each level, its head and `[values, rows]` as they are stored."""
        self.count, self.bins = sum(plan.count_rows(arrays)), plan.layout.levels[0].box.length // 4
        self.has_logits = plan.layout.activation == Activation.SIGMOID

    @property
    def priors(self) -> Array:
        return self._layout.priors.table(self._plan.real)

    def read_classes(self, class_ids: Array, rows: Array) -> Array:
        """Return each of some rows' value for its own of `class_ids`."""
        found, first = np.empty(len(rows), self._plan.real), 0
        for head, values in self._classes:
            own = np.flatnonzero((rows >= first) & (rows < first + values.shape[1]))
            found[own] = head.dequantize(values[class_ids[own], rows[own] - first], self._plan.real)
            first += values.shape[1]
        return found

    def read_codes(self, rows: Array) -> Array:
        """Return `[4 * bins, K]`, for `K` ascending rows."""
        parts = []
        for head, values in self._codes:
            parts.append(head.dequantize(values[:, rows[rows < values.shape[1]]], self._plan.real))
            rows = rows[parts[-1].shape[1] :] - values.shape[1]
        return np.hstack(parts)

    def decode(self) -> Array:
        """Return `[4, rows]` corners in input pixels."""
        codes = np.empty((4, self.count), self._plan.real)  # in this order, whichever the heads have
        np.concatenate([self._mean_bins(piece) for piece in self._pieces(self._codes, by_row=True)], axis=1, out=codes)
        if self._layout.coding == Coding.DISTANCES:
            point, stride = np.split(self.priors.T[:3].copy(), [2])
            return np.vstack([point - codes[:2] * stride, point + codes[2:] * stride])
        center, size = np.split(codes * np.array(self._layout.code_scales, codes.dtype)[:, None], 2)
        return np.vstack([center - size / 2, center + size / 2])

    def _mean_bins(self, codes: Array) -> Array:
        """Logits of a usual size need no shift before their exponentials, which saves two passes."""
        if self.bins == 1:
            return codes
        shares, weights = np.exp(codes), np.array([[1] * self.bins, range(self.bins)], codes.dtype)
        if shares.flags.c_contiguous:
            totals, moments = (weights @ shares.reshape(4, self.bins, -1)).swapaxes(0, 1)
        else:
            totals, moments = (weights @ shares.T.reshape(-1, self.bins).T).reshape(2, -1, 4).swapaxes(1, 2)
        if totals.min() > 1e-20 and totals.max() < 1e20:
            return np.asarray(moments / totals)
        return np.tensordot(weights[1], softmax(codes.reshape(4, self.bins, -1).swapaxes(0, 1)), 1)

    def sum_negatives(self) -> float:
        """Return the cross-entropy of every class of every row with a target of 0.

        That is a sum of `log1p(x)`, where nearly every `x` is tiny, so only the few others take a logarithm.
        """
        total = 0.0
        for piece in self._pieces(self._classes, by_row=False):
            small = (np.exp(piece) if self.has_logits else piece.clip(_MIN_PROBABILITY, 1)).ravel("K")
            large = small[at := np.flatnonzero(small > _SMALL)].astype(np.float64)
            logs = np.log1p(large) if self.has_logits else -np.log1p(-np.minimum(large, _MAX_PROBABILITY))
            small[at] = 0
            own = logs.sum() + float(small.sum()) + float(small @ small) * (-0.5 if self.has_logits else 0.5)
            total += own if own < math.inf else softplus(piece).sum(dtype=np.float64)  # an exponential overflowed
        return total

    def _pieces(self, levels: list[tuple[Head, Array]], *, by_row: bool) -> Iterator[Array]:
        """Yield `[values, rows]` as real numbers, a cache's worth at a time. With `by_row`, each has whole rows."""
        for head, values in levels:
            own = values.T if (is_turned := by_row or head.channels_last) else values
            for chunk in chunks(*own.shape):
                self.budget.check_time()
                yield head.dequantize(own[chunk].T if is_turned else own[chunk], self._plan.real)
