"""YOLOv8's training loss and its task-aligned assignment, for each image as a batch of one. It runs on the host.

Each ground-truth box claims the ten cells within it whose predictions align with it best. Those cells are the
positives. The box loss and the distribution focal loss (DFL) are over them, and the classification loss over all cells.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.errors import OverLimitError
from boxwright.core.numerics import chunks, runs, sigmoid, softmax, subtract_max
from boxwright.core.tensors import Array, fetch_to_host
from boxwright.core.validation import as_mapping
from boxwright.evaluation.losses import InputTruth, LossOptions, NoLossError
from boxwright.operators.losses import softplus
from boxwright.postprocess.heads import Head
from boxwright.postprocess.job import Job
from boxwright.postprocess.plan import Plan
from boxwright.specs.families.common import USUAL_STRIDES
from boxwright.specs.families.decoded import YoloV8Decoded
from boxwright.specs.families.yolo import YoloV8
from boxwright.specs.layout import Activation, Coding, Span
from boxwright.specs.priors import Grid
from boxwright.specs.spec import Spec

DEFAULT_GAINS = {"box": 7.5, "classification": 0.5, "dfl": 1.5}
"""What each part of the loss is multiplied by."""

_CLAIMS_PER_BOX = 10
_PAIRS_AT_ONCE = 2**14
_MIN_PROBABILITY = 1e-9
_MAX_PROBABILITY = 1 - 1e-7
_MAX_FOR_SERIES = 2**-9  # Under this, `x - x*x/2` is `log1p(x)` to about float32's precision.
_BYTES_PER_ROW = 400
_BYTES_PER_BOX = 1500


def is_yolov8(spec: Spec) -> bool:
    """Return whether a spec's family is one that is trained with this loss."""
    return type(spec) in (YoloV8, YoloV8Decoded)


def check_has_yolov8_loss(spec: Spec, job: Job) -> None:
    """Raise `NoLossError` if a model of that family was trained in another way, or if its heads lack some cells."""
    if getattr(spec, "extra_columns", None) or (spec.preset or "").startswith(("yolo26", "rtdetr")):
        raise NoLossError("this kind of model was trained with another than YOLOv8's")
    num_cells = sum(grid.rows for grid in _list_grids(spec))
    if job.num_rows != num_cells:
        need = f"it needs a row for each of the input's {num_cells:,} cells"
        raise NoLossError(f"{need}, and the heads have {job.num_rows:,}")


def compute_yolov8_loss(
    spec: Spec, job: Job, truths: Sequence[InputTruth], options: LossOptions, budget: Budget
) -> dict[str, Array]:
    """Return each part of the loss by name, as `[N]`. It may take half the time that the budget has left.

    Raises:
        NoLossError: If it reads a value that is not finite, or would pass the budget.
    """
    bytes_left = budget.bytes_allowed - budget.working_bytes
    loss_budget = Budget(bytes_allowed=bytes_left, seconds_allowed=budget.seconds_left / 2)
    loss_budget.start_clock()
    arrays = list(map(fetch_to_host, job.arrays))
    grids = _list_grids(spec)
    images = []
    try:
        for image, truth in enumerate(truths):
            parts = _compute_parts(_Predictions(job.plan, arrays, image, loss_budget), truth, grids, loss_budget)
            if not math.isfinite(sum(parts.values())):
                raise NoLossError(f"image {image} has a NaN or an infinity among the values that it reads")
            images.append(parts)
    except OverLimitError:
        raise NoLossError("it would pass max_cpu_seconds or max_working_bytes, so send less at a time") from None
    gains = DEFAULT_GAINS | as_mapping(options)
    return {name: gains[name] * np.array([parts[name] for parts in images]) for name in images[0]}


def _list_grids(spec: Spec) -> list[Grid]:
    strides = getattr(spec, "strides", USUAL_STRIDES)
    return [Grid(spec.input_size, stride, offset=0.5) for stride in strides]


def _compute_parts(
    predictions: "_Predictions", truth: InputTruth, grids: Sequence[Grid], budget: Budget
) -> dict[str, float]:
    """The classification loss is what it would be with every target 0, less `target * logit` for each positive."""
    parts = {"box": 0.0, "classification": predictions.sum_negative_losses()}
    if predictions.has_dfl:
        parts["dfl"] = 0.0
    if not len(truth.boxes):
        return parts
    budget.check_memory(predictions.num_rows * _BYTES_PER_ROW + len(truth.boxes) * _BYTES_PER_BOX)
    predicted = _describe_boxes(predictions.decode_boxes())
    expected = _describe_boxes(truth.boxes.T)

    def find_probabilities(owners: Array, rows: Array) -> Array:
        values = predictions.read_classes(truth.class_ids[owners], rows)
        return sigmoid(values) if predictions.has_logits else values.clip(0, 1)

    candidates = _Candidates(truth.boxes, grids)
    positives = _assign(candidates, expected.astype(predicted.dtype), predicted, find_probabilities, budget)
    rows, owners, targets = positives
    logits = predictions.read_classes(truth.class_ids[owners], rows).astype(np.float64)
    if not predictions.has_logits:
        probabilities = logits.clip(_MIN_PROBABILITY, _MAX_PROBABILITY)
        logits = np.log(probabilities / (1 - probabilities))
    parts["classification"] -= targets @ np.where(targets > 0, logits, 0)
    parts["box"] = targets @ (1 - _complete_ious(predicted[:, rows], expected[:, owners]))
    if predictions.has_dfl:
        parts["dfl"] = float(targets @ _compute_dfl(predictions, positives, truth.boxes))
    return {name: value / max(1, targets.sum()) for name, value in parts.items()}


def _compute_dfl(predictions: "_Predictions", positives: "_Positives", boxes: Array) -> Array:
    """Return each positive's mean cross-entropy over its four sides, whose true lengths lie between two DFL bins."""
    num_bins = predictions.num_bins
    priors = predictions.priors[positives.rows].T
    corners = boxes[positives.owners].T
    sides = np.vstack([priors[:2] - corners[:2], corners[2:] - priors[:2]]) / priors[2]
    weights = 1 - np.abs(sides.clip(0, num_bins - 1.01) - np.arange(num_bins)[:, None, None])
    codes = predictions.read_codes(positives.rows).reshape(4, num_bins, -1)
    logits = subtract_max(codes.swapaxes(0, 1).astype(np.float64))
    losses: Array = np.log(np.exp(logits).sum(axis=0)) - np.where(weights > 0, weights * logits, 0).sum(axis=0)
    return np.asarray(losses.mean(axis=0))


def _describe_boxes(corners: Array) -> Array:
    """Return `[4, K]` corners with two more rows: each box's area, and the angle of its diagonal."""
    width, height = corners[2:] - corners[:2]
    return np.vstack([corners, width * height, np.arctan2(width, height) * (2 / math.pi)])


def _complete_ious(a: Array, b: Array) -> Array:
    """Return the CIoUs of pairs from `_describe_boxes`: the IoU, less what differs in place and in shape."""
    shared_sides = np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0)
    iou = shared_sides[0] * shared_sides[1]
    iou /= a[4] + b[4] - iou
    shifts = a[:4] - b[:4]
    center_squares = np.square(shifts[:2] + shifts[2:])
    hull_squares = np.square(np.maximum(a[2:4], b[2:4]) - np.minimum(a[:2], b[:2]))
    distance_penalty = (center_squares[0] + center_squares[1]) / (4 * (hull_squares[0] + hull_squares[1]))
    aspect_gap = np.square(a[5] - b[5])
    result: Array = iou - distance_penalty - aspect_gap**2 / (1 - iou + aspect_gap + 1e-7)
    return result


# The task-aligned assignment.


class _Positives(NamedTuple):
    """The `K` cells that are responsible for a ground-truth box."""

    rows: Array
    owners: Array
    """The index of each one's box."""
    targets: Array
    """The score that each should have for that box's class."""


class _Candidates:
    """The cells whose centers lie strictly within each of `[B, 4]` boxes, as a window of each level's grid.

    A side that is shorter than the second stride is first widened to it, so that a tiny box has candidates too.
    """

    def __init__(self, boxes: Array, grids: Sequence[Grid]) -> None:
        strides = np.array([[grid.stride] for grid in grids])
        grid_sides = np.array([grid.shape[::-1] for grid in grids])
        min_side = np.sort(strides, axis=None)[:2].max()
        margins = np.maximum(min_side - (boxes[:, 2:] - boxes[:, :2]), 0) / 2
        firsts = np.floor((boxes[:, :2] - margins)[:, None] / strides + 0.5).clip(0, grid_sides).astype(np.intp)
        ends = np.ceil((boxes[:, 2:] + margins)[:, None] / strides - 0.5).clip(0, grid_sides).astype(np.intp)
        self._widths, self._heights = np.moveaxis(np.maximum(ends - firsts, 0), 2, 0)  # Each is `[B, levels]`.
        self._grid_widths = grid_sides[:, 0]
        num_cells = grid_sides.prod(axis=1)
        self._first_rows = num_cells.cumsum() - num_cells + firsts[..., 1] * self._grid_widths + firsts[..., 0]
        self.counts: Array = (self._widths * self._heights).sum(axis=1)

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        """Yield some boxes at a time, with the rows of all their candidates, box by box and ascending."""
        starts = np.flatnonzero(np.diff(self.counts.cumsum() // _PAIRS_AT_ONCE, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(self.counts)]):
            heights = self._heights[start:stop].ravel()
            windows, lines = next(runs(np.zeros_like(heights), heights, heights.sum()))
            levels = windows % len(self._grid_widths)
            firsts = self._first_rows[start:stop].take(windows) + lines * self._grid_widths[levels]
            widths = self._widths[start:stop].take(windows)
            yield slice(start, stop), np.arange(widths.sum()) + (firsts + widths - widths.cumsum()).repeat(widths)


def _assign(
    candidates: _Candidates,
    expected: Array,
    predicted: Array,
    find_probabilities: Callable[[Array, Array], Array],
    budget: Budget,
) -> _Positives:
    """Choose the positives. A NaN in a candidate's box gives a NaN among their targets.

    `expected` and `predicted` come from `_describe_boxes`. `find_probabilities` takes some pairs' owners and rows.
    """

    def measure(owners: Array, rows: Array, owner_boxes: Array) -> tuple[Array, Array]:
        overlaps = np.maximum(_complete_ious(predicted.take(rows, axis=1), owner_boxes), 0)
        alignments = np.sqrt(find_probabilities(owners, rows)) * np.square(overlaps * overlaps * overlaps)
        return overlaps, alignments

    claims = [np.empty((2, 0), np.intp)]
    box_indices = np.arange(expected.shape[1])
    for boxes, rows in candidates:
        budget.check_time()
        counts = candidates.counts[boxes]
        owners = box_indices[boxes].repeat(counts)
        _, alignments = measure(owners, rows, expected[:, boxes].repeat(counts, axis=1))
        best = _pick_best(alignments, counts)
        claims.append(np.array([rows[best], owners[best]]))
    rows, owners = np.hstack(claims)
    rows, first_claims, num_claims = np.unique(rows, return_index=True, return_counts=True)
    owners = owners[first_claims]
    is_contested = num_claims > 1
    if is_contested.any():
        owners[is_contested] = _resolve_contests(rows[is_contested], candidates, expected, predicted, budget)

    overlaps, alignments = np.array(measure(owners, rows, expected[:, owners]), np.float64)
    max_overlaps = np.zeros(len(box_indices))
    max_alignments = np.zeros(len(box_indices))
    np.maximum.at(max_overlaps, owners, overlaps)
    np.maximum.at(max_alignments, owners, alignments)
    return _Positives(rows, owners, alignments * (max_overlaps / (max_alignments + 1e-9))[owners])


def _pick_best(alignments: Array, counts: Array) -> Array:
    """Return the indices of the best ten above 0 in each run of `counts`, and of any NaN. The first wins a tie."""
    ends = counts.cumsum()
    cutoffs = np.zeros(len(counts), alignments.dtype)
    for box, (start, end) in enumerate(pairwise([0, *ends.tolist()])):
        if end - start > _CLAIMS_PER_BOX:
            cutoffs[box] = np.partition(alignments[start:end], -_CLAIMS_PER_BOX)[-_CLAIMS_PER_BOX]
    best = np.flatnonzero(~(alignments < cutoffs.repeat(counts)) & (alignments != 0))
    owners = ends.searchsorted(best, "right")
    best = best[np.lexsort((-np.nan_to_num(alignments[best], nan=np.inf), owners))]
    ranks = np.arange(len(best)) - owners.searchsorted(owners)
    return best[ranks < _CLAIMS_PER_BOX]


def _resolve_contests(
    contested: Array, candidates: _Candidates, expected: Array, predicted: Array, budget: Budget
) -> Array:
    """Return, for each of some rows, the box that it overlaps most of all those for which it is a candidate."""
    num_rows = predicted.shape[1]
    is_contested = np.zeros(num_rows, bool)
    is_contested[contested] = True
    max_overlaps = np.zeros(num_rows, predicted.dtype)
    winners = np.zeros(num_rows, np.intp)
    for boxes, candidate_rows in candidates:
        budget.check_time()
        pairs = np.flatnonzero(is_contested[candidate_rows])
        rows = candidate_rows[pairs]
        owners = boxes.start + candidates.counts[boxes].cumsum().searchsorted(pairs, "right")
        overlaps = _complete_ious(predicted.take(rows, axis=1), expected.take(owners, axis=1))
        earlier_max = max_overlaps[rows]
        np.fmax.at(max_overlaps, rows, overlaps)
        wins = np.flatnonzero((overlaps > earlier_max) & (overlaps == max_overlaps[rows]))
        wins = wins[::-1]  # The first box wins a tie, so it is written last.
        winners[rows[wins]] = owners[wins]
    return winners[contested]


# Reading the heads.


class _Predictions:
    """One image's rows, read where they lie in the heads."""

    def __init__(self, plan: Plan, arrays: list[Array], image: int, budget: Budget) -> None:
        def view(span: Span) -> tuple[Head, Array]:
            """Return a span's head, and `[values, rows]` as they are stored."""
            head = plan.heads[span.head]
            return head, head.view(arrays[span.head], image, span).reshape(-1, span.length).T

        self._layout = plan.layout
        self._real = plan.real
        self._budget = budget
        self._codes = [view(level.box) for level in plan.layout.levels]
        self._classes = [view(level.classes) for level in plan.layout.levels]
        self.num_rows = sum(plan.count_rows(arrays))
        self.num_bins = plan.layout.levels[0].box.length // 4
        self.has_dfl = self.num_bins > 1
        self.has_logits = plan.layout.activation == Activation.SIGMOID

    @property
    def priors(self) -> Array:
        return self._layout.priors.table(self._real)

    def read_classes(self, class_ids: Array, rows: Array) -> Array:
        """Return, for each of some rows, its value for the class at the same place in `class_ids`."""
        result = np.empty(len(rows), self._real)
        first_row = 0
        for head, values in self._classes:
            in_level = np.flatnonzero((rows >= first_row) & (rows < first_row + values.shape[1]))
            result[in_level] = head.dequantize(values[class_ids[in_level], rows[in_level] - first_row], self._real)
            first_row += values.shape[1]
        return result

    def read_codes(self, rows: Array) -> Array:
        """Return `[4 * num_bins, K]`, for `K` ascending rows."""
        parts = []
        for head, values in self._codes:
            in_level = rows[rows < values.shape[1]]
            parts.append(head.dequantize(values[:, in_level], self._real))
            rows = rows[len(in_level) :] - values.shape[1]
        return np.hstack(parts)

    def decode_boxes(self) -> Array:
        """Return `[4, rows]` corners in input pixels."""
        codes = np.empty((4, self.num_rows), self._real)  # It is in C order, whichever order the heads have.
        pieces = self._read_pieces(self._codes, whole_rows=True)
        np.concatenate([self._average_bins(piece) for piece in pieces], axis=1, out=codes)
        if self._layout.coding == Coding.DISTANCES:
            points, strides = np.split(self.priors.T[:3].copy(), [2])
            return np.vstack([points - codes[:2] * strides, points + codes[2:] * strides])
        centers, sizes = np.split(codes * np.array(self._layout.code_scales, codes.dtype)[:, None], 2)
        return np.vstack([centers - sizes / 2, centers + sizes / 2])

    def sum_negative_losses(self) -> float:
        """Return the cross-entropy of every class of every row with a target of 0.

        That is a sum of `log1p(x)`, where nearly every `x` is tiny, so only the few others take a logarithm.
        """
        total = 0.0
        square_weight = -0.5 if self.has_logits else 0.5
        for piece in self._read_pieces(self._classes, whole_rows=False):
            values = (np.exp(piece) if self.has_logits else piece.clip(_MIN_PROBABILITY, 1)).ravel("K")
            large_indices = np.flatnonzero(values > _MAX_FOR_SERIES)
            large = values[large_indices].astype(np.float64)
            logarithms = np.log1p(large) if self.has_logits else -np.log1p(-np.minimum(large, _MAX_PROBABILITY))
            values[large_indices] = 0
            loss = logarithms.sum() + float(values.sum()) + float(values @ values) * square_weight
            total += loss if loss < math.inf else softplus(piece).sum(dtype=np.float64)  # An exponential overflowed.
        return total

    def _average_bins(self, codes: Array) -> Array:
        """Return `[4, K]`: each side's mean bin. Moderate logits need no shift before `exp`, which saves two passes."""
        if not self.has_dfl:
            return codes
        shares = np.exp(codes)
        weights = np.array([[1] * self.num_bins, range(self.num_bins)], codes.dtype)
        if shares.flags.c_contiguous:
            totals, moments = (weights @ shares.reshape(4, self.num_bins, -1)).swapaxes(0, 1)
        else:
            totals, moments = (weights @ shares.T.reshape(-1, self.num_bins).T).reshape(2, -1, 4).swapaxes(1, 2)
        if totals.min() > 1e-20 and totals.max() < 1e20:
            return np.asarray(moments / totals)
        return np.tensordot(weights[1], softmax(codes.reshape(4, self.num_bins, -1).swapaxes(0, 1)), 1)

    def _read_pieces(self, levels: list[tuple[Head, Array]], *, whole_rows: bool) -> Iterator[Array]:
        """Yield `[values, rows]` as real numbers, a cache's worth at a time."""
        for head, values in levels:
            is_cut_by_row = whole_rows or head.channels_last
            cut = values.T if is_cut_by_row else values
            for chunk in chunks(*cut.shape):
                self._budget.check_time()
                yield head.dequantize(cut[chunk].T if is_cut_by_row else cut[chunk], self._real)
