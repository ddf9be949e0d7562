"""Compute the loss of one YOLOv3 head, in NumPy and on a GPU. `yolo_loss` has the operators that call this.

A head has a prediction for each of its `A` anchors in each of its `H * W` cells. These are its rows, which count by
anchor, then down the grid, then across. A ground-truth box owns the row of its best anchor in its center's cell.
"""

import math
from collections.abc import Iterator
from ctypes import Structure, c_double, c_int, c_void_p
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from boxwright.core.budget import UNLIMITED, Budget
from boxwright.core.numerics import chunks, runs, scaled_sigmoid, sigmoid
from boxwright.core.tensors import Array, Real, TensorValue, not_finite_error, position_of_largest, real_type
from boxwright.devices.kernels import Kernel, blocks_for
from boxwright.devices.stream import Stream
from boxwright.operators.losses import PackedTruth, binary_cross_entropy, softplus
from boxwright.postprocess.structs import View, fields_of, upload_view
from boxwright.specs.families.common import CLASSES, OBJECTNESS

_SIZE_CODES = slice(2, 4)
_IGNORED = -1
_MIN_SCORE = 1e-5
"""A row whose ground-truth box scores no more than this counts as background."""
_ROUNDING_MARGIN = 1e-3
"""The bounds on ignored rows are loosened by this share, so that rounding cannot lose one."""
_WINDOW_VALUES_PER_CHUNK = 3 * 2**14
_MAX_WINDOW_SHARE = 1 / 4
"""Picking rows from a window that covers more of the grid can cost more than trying them all."""


@dataclass(frozen=True, kw_only=True, eq=False)
class LevelProblem:
    """The checked inputs of one head's loss, from either interface."""

    x: Array
    """`[N, A*(5+C), H, W]`."""
    truth: PackedTruth
    """The `M` boxes are center x, center y, width and height, in fractions of the image."""
    scores: Array
    """`[M]`: each box's weight."""
    anchors: Array
    """`[all levels' anchors, 2]`: widths and heights, in fractions of the input."""
    anchor_mask: tuple[int, ...]
    class_num: int
    ignore_thresh: float
    scale_x_y: float = 1.0
    smoothing: float = 0.0
    """The target of each wrong class. The right one's is 1 minus this."""
    return_masks: bool = False
    loss_grad: Array | None
    """`[N]`, if the gradient is wanted."""

    @property
    def real(self) -> Real:
        """The type to compute in."""
        return real_type(self.x.dtype)

    @property
    def head_anchors(self) -> Array:
        """`[A, 2]`: the anchors that this head has."""
        return self.anchors[list(self.anchor_mask)]

    @property
    def mask_shape(self) -> tuple[int, ...]:
        """`[N, A, H, W]`, the shape of an array with a value for each row."""
        return len(self.x), len(self.anchor_mask), *self.x.shape[2:]


class LevelLosses(NamedTuple):
    """What a back end makes of a `LevelProblem`."""

    parts: Array
    """`[4, N]`: xy, wh, objectness and classification."""
    matches: Array
    """`[M]`: the position in `anchor_mask` of each ground-truth box's anchor, or -1."""
    objectness_mask: Array | None
    x_grad: Array | None


class _Targets(NamedTuple):
    """What the head should predict, with an entry for each of the batch's `M` ground-truth boxes."""

    matches: Array
    """The position of its anchor in `anchor_mask`, or -1 if another level has that anchor."""
    rows: Array
    """The row that it owns, or a negative number if there is none."""
    codes: Array
    """`[M, 4]`: what `sigmoid(tx)`, `sigmoid(ty)`, `tw` and `th` should be."""
    weights: Array
    """The weight of those four terms. Small boxes count for more."""


def compute_in_numpy(problem: LevelProblem, budget: Budget) -> LevelLosses:
    """Compute the losses an image at a time.

    Raises:
        NotFiniteError: If an image's loss is not finite. It names the value in `x` that is the likeliest cause.
    """
    batch = len(problem.x)
    targets = _assign_targets(problem, budget)
    ignored_rows = _IgnoredRows(problem, budget)
    parts = np.empty((4, batch), problem.real)
    masks = np.empty(problem.mask_shape, problem.real) if problem.return_masks else None
    x_grad = None if problem.loss_grad is None else np.zeros(problem.x.shape, problem.real)
    for image in range(batch):
        budget.check_time()
        loss = _ImageLoss(problem, targets, image, x_grad)
        mask = loss.make_objectness_mask(ignored_rows)
        xy, wh, classification = loss.sum_box_losses(budget)
        objectness = loss.sum_objectness_loss(mask)
        parts[:, image] = (xy, wh, objectness, classification)
        if not math.isfinite(parts[:, image].sum()):
            raise not_finite_error(loss.suspects)
        if masks is not None:
            masks[image] = mask.reshape(masks.shape[1:])
    return LevelLosses(parts, targets.matches, masks, x_grad)


def _assign_targets(problem: LevelProblem, budget: Budget) -> _Targets:
    centers = problem.truth.boxes[:, :2]
    sizes = problem.truth.boxes[:, 2:]
    best_anchors = _find_best_anchors(sizes, problem.anchors, budget)
    positions = np.full(len(problem.anchors), -1, np.int32)
    # Assigned in reverse, an anchor that the mask names twice is left with its first position.
    positions[list(problem.anchor_mask[::-1])] = np.arange(len(problem.anchor_mask))[::-1]
    matches = positions[best_anchors]

    height, width = problem.x.shape[2:]
    grid_centers = centers * np.array([width, height], centers.dtype)
    cells = np.minimum(grid_centers.astype(np.int32), np.array([width - 1, height - 1], np.int32))
    rows = (matches * height + cells[:, 1]) * width + cells[:, 0]
    center_codes = grid_centers - cells.astype(grid_centers.dtype)
    size_codes = np.log(sizes / problem.anchors[best_anchors])
    weights = (2 - sizes[:, 0] * sizes[:, 1]) * problem.scores
    return _Targets(matches, rows, np.hstack([center_codes, size_codes]), weights)


def _find_best_anchors(sizes: Array, anchors: Array, budget: Budget) -> Array:
    """Return the anchor whose shape has the highest IoU with each of `[M, 2]` sizes. The first wins a tie."""
    anchor_widths, anchor_heights = anchors.T
    best_anchors = np.empty(len(sizes), np.intp)
    for chunk in chunks(len(sizes), len(anchors)):
        budget.check_time()
        widths = sizes[chunk, :1]
        heights = sizes[chunk, 1:]
        intersections = np.minimum(widths, anchor_widths) * np.minimum(heights, anchor_heights)
        unions = anchor_widths * anchor_heights + widths * heights - intersections
        best_anchors[chunk] = (intersections / unions).argmax(axis=1)
    return best_anchors


class _IgnoredRows:
    """Finds the rows whose boxes have an IoU above `ignore_thresh` with some ground-truth box.

    Two bounds spare it from decoding most rows. For an IoU above `t`, a row's width and its height are each within a
    factor `t` of the box's, and its center is within `(1 - t) / 2t` of the box's size from the box's. So each box has a
    window of cells, in which only the rows with nearly the right size codes are decoded.
    """

    def __init__(self, problem: LevelProblem, budget: Budget) -> None:
        height, width = problem.x.shape[2:]
        self._budget = budget
        self._anchors = problem.head_anchors
        self._scale = problem.real(problem.scale_x_y)
        self._grid_size = np.array([width, height])
        self._threshold = problem.real(problem.ignore_thresh)
        loose = problem.ignore_thresh * (1 - _ROUNDING_MARGIN)
        self._max_code_error = -math.log(loose) if loose else math.inf
        self._reach = (1 - loose) / (2 * loose) if loose else math.inf

    def find(self, codes: Array, boxes: Array) -> Iterator[Array]:
        """Yield arrays of ignored rows, for one image's `[A, 4, H * W]` codes and `[B, 4]` boxes. Rows may repeat."""
        grid_size = self._grid_size
        centers = boxes[:, :2] * grid_size - 0.5
        radii = (boxes[:, 2:] * self._reach + 1e-6) * grid_size + self._scale / 2
        window_starts = np.ceil(centers - radii).clip(0, grid_size).astype(np.intp)
        window_stops = (np.floor(centers + radii) + 1).clip(window_starts, grid_size).astype(np.intp)
        window_sizes = window_stops - window_starts
        is_wide = window_sizes[:, 0] * window_sizes[:, 1] > _MAX_WINDOW_SHARE * codes.shape[2]
        if is_wide.any():
            yield from self._search_grid(codes, boxes[is_wide])
            window_sizes[is_wide] = 0
        yield from self._search_windows(codes, boxes, window_starts, window_sizes)

    def _search_grid(self, codes: Array, boxes: Array) -> Iterator[Array]:
        anchors, cells = np.indices((len(codes), codes.shape[2])).reshape(2, -1)
        centers, sizes = self._decode(codes.transpose(1, 0, 2).reshape(4, -1), anchors, cells)
        for chunk in chunks(len(boxes), len(cells)):
            self._budget.check_time()
            ious = _center_form_ious(centers[:, None], sizes[:, None], boxes[chunk].T[..., None])
            yield np.flatnonzero((ious > self._threshold).any(axis=0))

    def _search_windows(self, codes: Array, boxes: Array, starts: Array, sizes: Array) -> Iterator[Array]:
        """Search each box's window. `starts` and `sizes` are `[B, 2]`, in cells across and down."""
        grid_width = self._grid_size[0]
        exact_codes = np.log(boxes[:, 2:].T / self._anchors[:, :, None])  # [A, 2, B]
        first_cells = starts[:, 1] * grid_width + starts[:, 0]
        counts = sizes[:, 0] * sizes[:, 1]
        for owners, offsets in runs(np.zeros_like(counts), counts, _WINDOW_VALUES_PER_CHUNK // len(codes)):
            self._budget.check_time()
            down, across = np.divmod(offsets, sizes[:, 0][owners])
            cells = first_cells[owners] + down * grid_width + across

            width_errors = np.abs(codes[:, 2].take(cells, axis=1) - exact_codes[:, 0].take(owners, axis=1))
            anchors, kept = np.divmod(np.flatnonzero(width_errors <= self._max_code_error), len(cells))
            owners = owners[kept]
            cells = cells[kept]

            height_errors = np.abs(codes[anchors, 3, cells] - exact_codes[anchors, 1, owners])
            kept = np.flatnonzero(height_errors <= self._max_code_error)
            anchors = anchors[kept]
            owners = owners[kept]
            cells = cells[kept]

            row_centers, row_sizes = self._decode(codes[anchors, :, cells].T, anchors, cells)
            ious = _center_form_ious(row_centers, row_sizes, boxes[owners].T)
            rows = anchors * codes.shape[2] + cells
            yield rows[ious > self._threshold]

    def _decode(self, codes: Array, anchors: Array, cells: Array) -> tuple[Array, Array]:
        """Return `[2, K]` centers and sizes from `[4, K]` codes."""
        ys, xs = np.divmod(cells, self._grid_size[0])
        centers = np.array([xs, ys], codes.dtype) + scaled_sigmoid(codes[:2], self._scale)
        centers -= (self._scale - 1) / 2
        centers /= self._grid_size[:, None].astype(codes.dtype)
        sizes = np.exp(codes[2:]) * self._anchors.T.take(anchors, axis=1)
        return centers, sizes


def _center_form_ious(centers: Array, sizes: Array, boxes: Array) -> Array:
    """Return the IoUs of `[2, ...]` centers and sizes with `[4, ...]` boxes, by the very steps of `yolo_loss.cu`."""
    shared_sides = (sizes + boxes[2:]) / 2 - np.abs(centers - boxes[:2])
    np.minimum(shared_sides, sizes, out=shared_sides)
    shared_sides.clip(0, boxes[2:], out=shared_sides)
    intersections = shared_sides[0] * shared_sides[1]
    ious: Array = intersections / (sizes[0] * sizes[1] + boxes[2] * boxes[3] - intersections)
    return ious


class _ImageLoss:
    """Computes the parts of one image's loss. Each also adds its gradient to `x_grad`, if there is one."""

    def __init__(self, problem: LevelProblem, targets: _Targets, image: int, x_grad: Array | None) -> None:
        _, num_anchors, height, width = problem.mask_shape
        span = problem.truth.span(image)
        self._problem = problem
        self._targets = targets
        self._image = image
        self._boxes = problem.truth.boxes[span]
        self._owners = (targets.rows[span] >= 0).nonzero()[0] + span.start
        self._logits = problem.x[image].reshape(num_anchors, -1, height, width)  # This is a view, however `x` lies.
        # Every row's codes and objectness are read, but only the owned rows' classes.
        self._dense = self._logits[:, :CLASSES].astype(problem.real, copy=False).reshape(num_anchors, CLASSES, -1)
        self._gradient = None if x_grad is None else x_grad[image].reshape(self._logits.shape)
        self._loss_grad = None if problem.loss_grad is None else problem.loss_grad[image]
        self.suspects: list[TensorValue] = []
        """The logits behind the largest terms."""

    def make_objectness_mask(self, ignored_rows: _IgnoredRows) -> Array:
        """Return a value for each row: the score of the box that owns it, -1 if it is ignored, or else 0."""
        codes = self._dense[:, :OBJECTNESS]
        num_anchors, _, num_cells = codes.shape
        mask = np.zeros(num_anchors * num_cells, codes.dtype)
        if not len(self._boxes):
            return mask
        if math.isnan(codes.max()):  # A NaN could hide a row that should be ignored.
            anchor, channel, cell = position_of_largest(codes)
            raise not_finite_error([self._locate(anchor * num_cells + cell, channel)])
        for rows in ignored_rows.find(codes, self._boxes):
            mask[rows] = _IGNORED
        mask[self._targets.rows[self._owners]] = self._problem.scores[self._owners]  # A row's last owner stays.
        return mask

    def sum_objectness_loss(self, mask: Array) -> Any:
        """Return the objectness part, which has a term for every row that `mask` does not ignore."""
        logits = self._dense[:, OBJECTNESS].ravel()
        marked = (mask != 0).nonzero()[0]
        ignored = marked[mask[marked] < 0]
        owned = marked[mask[marked] > _MIN_SCORE]
        terms = softplus(logits)
        terms[ignored] = 0
        terms[owned] = mask[owned] * softplus(-logits[owned])
        self.suspects.append(self._locate(int(terms.argmax()), OBJECTNESS))
        if self._gradient is not None:
            slopes = sigmoid(logits)
            slopes[ignored] = 0
            slopes[owned] = -mask[owned] * sigmoid(-logits[owned])
            self._gradient[:, OBJECTNESS] = (slopes * self._loss_grad).reshape(self._problem.mask_shape[1:])
        return terms.sum()

    def sum_box_losses(self, budget: Budget) -> Array:
        """Return the parts xy, wh and classification, which have terms for each box that owns a row."""
        problem = self._problem
        depth = self._logits.shape[1]
        totals = np.zeros(depth, problem.real)
        for chunk in chunks(len(self._owners), depth):
            budget.check_time()
            owners = self._owners[chunk]
            rows = self._targets.rows[owners]
            anchors, ys, xs = np.unravel_index(rows, problem.mask_shape[1:])
            logits = self._logits[anchors, :, ys, xs].astype(problem.real, copy=False)  # [B, 5 + C]
            logits[:, OBJECTNESS] = 0  # It has a part of its own.
            expected, weights = self._make_row_targets(owners, logits)

            size_errors = logits[:, _SIZE_CODES] - expected[:, _SIZE_CODES]
            terms = binary_cross_entropy(logits, expected)
            terms[:, _SIZE_CODES] = np.abs(size_errors)
            terms *= weights
            totals += terms.sum(axis=0)
            worst, channel = position_of_largest(np.abs(terms))
            self.suspects.append(self._locate(rows.item(worst), channel))

            if self._gradient is not None:
                slopes = sigmoid(logits) - expected
                slopes[:, _SIZE_CODES] = np.where(size_errors > 0, 1, -1)
                indices = np.ravel_multi_index((anchors, np.arange(depth)[:, None], ys, xs), self._gradient.shape)
                np.add.at(self._gradient.reshape(-1), indices.T.ravel(), (slopes * weights * self._loss_grad).ravel())
        return np.add.reduceat(totals, [0, _SIZE_CODES.start, OBJECTNESS])

    def _make_row_targets(self, owners: Array, logits: Array) -> tuple[Array, Array]:
        """Return the target and the weight of each of the `[B, 5 + C]` logits in the rows that those boxes own."""
        problem = self._problem
        expected = np.full_like(logits, problem.smoothing)
        expected[:, :OBJECTNESS] = self._targets.codes[owners]
        expected[np.arange(len(owners)), CLASSES + problem.truth.labels[owners]] = 1 - problem.smoothing
        weights = np.zeros_like(logits)
        weights[:, :OBJECTNESS] = self._targets.weights[owners, None]
        weights[:, CLASSES:] = problem.scores[owners, None]
        return expected, weights

    def _locate(self, row: int, channel: int) -> TensorValue:
        _, depth, height, width = self._logits.shape
        anchor, cell = divmod(row, height * width)
        return TensorValue("x", self._problem.x, (self._image, anchor * depth + channel, *divmod(cell, width)))


class Problem(Structure):
    """The ctypes mirror of the struct that the kernels in `yolo_loss.cu` take."""

    _fields_ = (
        ("x", View),
        *fields_of(c_void_p, "anchors starts boxes labels scores rows codes weights"),
        *fields_of(c_void_p, "loss_grad block_losses parts objectness_mask x_grad"),
        *fields_of(c_int, "images image_blocks num_anchors classes height width"),
        *fields_of(c_double, "ignore_thresh scale_x_y smoothing"),
    )


def compute_on_gpu(stream: Stream, level: LevelProblem) -> LevelLosses:
    """Assign the targets on the host, and compute the losses on the GPU. The caller checks that they are finite."""
    real = level.real
    targets = _assign_targets(level, UNLIMITED)
    batch, num_anchors, height, width = level.mask_shape
    image_blocks = blocks_for(num_anchors * height * width)
    gpu_outputs = {"parts": stream.allocate((4, batch), real)}
    if level.return_masks:
        gpu_outputs["objectness_mask"] = stream.allocate(level.mask_shape, real)
    if level.loss_grad is not None:
        gpu_outputs["x_grad"] = stream.zeros(level.x.shape, real)
    problem = Problem(
        x=upload_view(stream, level.x, channel_axis=1),
        **stream.addresses(
            anchors=level.head_anchors,
            **level.truth._asdict(),
            scores=level.scores,
            rows=targets.rows,
            codes=targets.codes,
            weights=targets.weights,
            loss_grad=level.loss_grad,
            block_losses=stream.allocate((batch, image_blocks), real),
            **gpu_outputs,
        ),
        images=batch,
        image_blocks=image_blocks,
        num_anchors=num_anchors,
        classes=level.class_num,
        height=height,
        width=width,
        ignore_thresh=level.ignore_thresh,
        scale_x_y=level.scale_x_y,
        smoothing=level.smoothing,
    )
    stream.launch(Kernel("yolo_loss.cu", "objectness_loss", real), batch * image_blocks, problem)
    stream.launch(Kernel("yolo_loss.cu", "box_losses", real), batch, problem)
    outputs = dict(zip(gpu_outputs, stream.download(*gpu_outputs.values()), strict=True))
    return LevelLosses(outputs["parts"], targets.matches, outputs.get("objectness_mask"), outputs.get("x_grad"))
