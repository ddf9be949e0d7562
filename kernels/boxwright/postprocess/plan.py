"""Plan a call once: match its heads to its spec, and then add its options.

Matching depends only on the spec and on the tensors' shapes and dtypes, so it is done once for a stream of frames.
A call with other options, such as a new threshold, gets a copy of that plan with those options in it.
"""

from collections.abc import Hashable, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from boxwright.core.cache import LruCache
from boxwright.core.errors import BadArgumentError, BadShapeError, OverLimitError, ShapeMismatchError
from boxwright.core.images import Canvas
from boxwright.core.tensor_forms import MAX_SPARSE_DEPTH, MAX_SPARSE_ROWS, HeadTensor, Sparse
from boxwright.core.tensors import (
    Array,
    Quantized,
    Real,
    real_type,
    reject_unscaled_integers,
    stored_values,
    with_shape,
)
from boxwright.postprocess.heads import Head, Stored
from boxwright.postprocess.real_rows import keep_real_rows
from boxwright.postprocess.score_filter import find_filter_bound
from boxwright.specs.layout import ANY_LENGTH, Coding, HeadShape, Layout, Level, Span
from boxwright.specs.matching import HeadMatch, match_shapes
from boxwright.specs.options import DEFAULT_OPTIONS, MAX_CACHED_OPTIONS, Options
from boxwright.specs.spec import Spec

MAX_MATRIX_CANDIDATES = 4096
"""The most in one class. Matrix NMS cannot stop early, and may have to compare every pair."""

_MAX_COORDINATES = {np.float32: 2e18, np.float64: 1e150}  # far beyond these, the sum of two areas overflows
_MAX_CACHED_LIST = 2**11  # of class ids or thresholds, which bounds the memory that requests leave behind


class Export(NamedTuple):
    """All the heads of a table in which a `count` or an `image` column picks the rows that a back end gets."""

    layout: Layout
    heads: Sequence[Head]


@dataclass(eq=False, kw_only=True, slots=True)
class Plan:
    """All that a back end needs for `detect` or `nms`, but for the values. Nothing changes it once it is made."""

    layout: Layout
    heads: Sequence[Head]
    """How each of the layout's heads is filled."""
    options: Options = DEFAULT_OPTIONS
    box_type: Real
    score_type: Real
    """The types of the results. They differ only in `nms`, whose two tensors each keep their own precision."""
    canvas: Canvas | None = None
    """The network's input. Without one, boxes are neither moved nor clipped."""
    labels: tuple[str, ...] | None = None
    export: Export | None = None
    prototypes: Head | None = None

    for_heads: dict[Hashable, Any] = field(default_factory=dict)
    """What back ends and checks have worked out from the heads alone. Plans that differ in options share it."""

    real: Real = field(init=False)
    """The type to compute in."""
    lowest_threshold: float = field(init=False)
    gate: float = field(init=False)
    """A row whose bound is under this has no candidate. `specs/gates.py` says what the bound is."""
    has_sparse_heads: bool = field(init=False)
    for_options: dict[Hashable, Any] = field(init=False, default_factory=dict)
    """What back ends have worked out from this plan's options too. Neither cache may refer to the plan."""

    def __post_init__(self) -> None:
        self.real = self.box_type if self.score_type is np.float32 else self.score_type
        self.lowest_threshold = self.options.lowest_threshold(self.layout.num_classes)
        self.gate = float(self.score_type(find_filter_bound(self.layout, self.heads, self.lowest_threshold)))
        self.has_sparse_heads = any(head.is_sparse for head in self.heads)

    @property
    def clips(self) -> bool:
        """Whether the back end clips. It leaves rotated boxes as they are, for `backends/extras.py`."""
        return self.options.clip and self.canvas is not None and not self.layout.is_rotated

    @property
    def largest_coordinate(self) -> float:
        """A candidate whose box reaches this far is refused."""
        return float(self.box_type(_MAX_COORDINATES[self.box_type]))

    def thresholds(self) -> Array:
        """Return `[C]`: each class's threshold, rounded as its scores are, or infinity if it is not wanted."""
        return self.options.thresholds(self.layout.num_classes).astype(self.score_type).astype(self.real)

    def take_prototypes(self, tensors: Sequence[HeadTensor]) -> Stored:
        """Return the prototypes' stored values, if there are any, from among a call's tensors."""
        return (head := self.prototypes) and stored_values(tensors[head.position]).reshape(head.read_shape)

    def count_rows(self, arrays: Sequence[Stored]) -> list[int]:
        """Return each level's rows in one image."""
        if all(rows := self.layout.rows_of_level):
            return rows
        return [self.heads[level.box.head].count_rows(arrays[level.box.head]) for level in self.layout.levels]


def plan_detect(
    spec: Spec, tensors: Sequence[HeadTensor], options: Options, images: object = None
) -> tuple[Plan, list[Stored]]:
    """Return the plan for `detect`, and the tensors' stored values in the order of its heads.

    `images` matters only to a table with an `image` column, whose batch is as long.
    """
    parts: list[Hashable] = []
    for tensor in tensors:
        parts.append((tensor.shape, tensor.dtype) if type(tensor) is np.ndarray else _describe_tensor(tensor))
    shapes = tuple(parts)
    plan: Plan | None = spec.plans.get((shapes, options))
    if plan is None:
        matched = spec.plans.get(shapes) or spec.plans.put(shapes, _match_heads(spec, tensors))
        plan = replace(matched, options=_resolve_options(spec, matched.layout, options))
        _keep_if_small(spec.plans, shapes, options, plan)
    arrays = []
    for head in plan.heads:
        tensor = tensors[head.position]
        array: Stored = tensor.array if type(tensor) is Quantized else tensor
        arrays.append(array if head.read_shape is None else array.reshape(head.read_shape))
    if not plan.has_sparse_heads:
        return plan, arrays
    if plan.export is None:
        return plan, _check_sparse_heads(plan, arrays)
    layout, heads = plan.export
    arrays = [stored_values(tensors[head.position]).reshape(head.read_shape) for head in heads]
    arrays = keep_real_rows(layout, heads, arrays, len(images) if isinstance(images, Sized) else None)
    return plan, [arrays[at] for at in layout.read_heads]


def plan_nms(boxes: Array, scores: Array, options: Options) -> Plan:
    """Return the plan for `nms`. It serves any number of images and rows, since those vary from call to call."""
    num_classes = scores.shape[2]
    shapes = boxes.dtype, scores.dtype, num_classes
    plan = _nms_plans.get((shapes, options))
    if plan is None:
        matched = _nms_plans.get(shapes) or _nms_plans.put(shapes, _describe_nms_tensors(*shapes))
        plan = replace(matched, options=options.resolve(None, None, num_classes))
        _keep_if_small(_nms_plans, shapes, options, plan)
    return plan


def within_sparse_limits(plan: Plan, arrays: Sequence[Stored]) -> bool:
    deepest = max([head.depth for head in plan.layout.heads])
    return sum(plan.count_rows(arrays)) <= MAX_SPARSE_ROWS and deepest <= MAX_SPARSE_DEPTH


def _describe_tensor(tensor: Any) -> Hashable:
    """Return all that a plan depends on."""
    if type(tensor) is Quantized:
        return tensor.array.shape, tensor.array.dtype, tensor.scale, tensor.zero_point
    if type(tensor) is Sparse:
        values = tensor.values
        return Sparse, tensor.shape, tensor.dtype, values.quantization if type(values) is Quantized else None
    return tensor.shape, tensor.dtype


def _is_small(options: Options, num_classes: int) -> bool:
    return not options.by_class or max(num_classes, len(options.classes or ())) <= _MAX_CACHED_LIST


def _keep_if_small(cache: LruCache[Hashable, Plan], shapes: Hashable, options: Options, plan: Plan) -> None:
    num_classes = plan.layout.num_classes
    if _is_small(options, num_classes) and _is_small(plan.options, num_classes):
        cache.put((shapes, options), plan)


def _resolve_options(spec: Spec, layout: Layout, options: Options) -> Options:
    """Return the options in force. Finished detections get no NMS, unless the caller or the spec asks for it."""
    resolved = options.resolve(spec.options, spec.labels, spec.num_classes)
    return resolved if layout.needs_nms or options.states_nms(spec.options) else replace(resolved, nms="none")


def _match_heads(spec: Spec, tensors: Sequence[HeadTensor]) -> Plan:
    """Return the plan for these shapes and dtypes, with the default options."""
    try:
        layout, fits = match_shapes(spec.layouts, [stored_values(tensor).shape for tensor in tensors])
    except BadShapeError as error:
        raise ShapeMismatchError(str(error), error.field) from None
    if spec.quantization is not None and len(spec.quantization) != len(fits) and any(map(_needs_scale, tensors)):
        spec.reject_quantization(layout)
    every_head = [_describe_head(spec, layout, fit, tensors[fit.position]) for fit in fits]
    heads, export = [every_head[at] for at in layout.read_heads], None
    if layout.count or layout.image:
        if sparse := [head.field for head in every_head if head.is_sparse]:
            raise BadArgumentError(f"{sparse[0]} is sparse, but a count or an image column needs every row.", sparse[0])
        heads, export = [head._replace(is_sparse=True) for head in heads], Export(layout, every_head)
    prototypes = layout.prototypes and every_head[layout.prototypes.head]
    if prototypes and prototypes.is_sparse:
        raise BadArgumentError(f"{prototypes.field} holds the prototypes, which cannot be sparse.", prototypes.field)
    real = real_type(*(head.dtype for head in heads))
    return Plan(
        layout=layout.without_unread_heads(),
        heads=heads,
        box_type=real,
        score_type=real,
        canvas=Canvas(spec.input_size.width, spec.input_size.height, spec.resize),
        labels=spec.labels,
        export=export,
        prototypes=prototypes,
    )


def _needs_scale(tensor: HeadTensor) -> bool:
    values = tensor.values if isinstance(tensor, Sparse) else tensor
    return not isinstance(values, Quantized) and values.dtype.kind != "f"


def _describe_head(spec: Spec, layout: Layout, fit: HeadMatch, tensor: HeadTensor) -> Head:
    """An integer tensor that carries no scale takes the spec's. Ids and counts need none, nor does what is not read."""
    values, field = tensor.values if isinstance(tensor, Sparse) else tensor, f"heads[{fit.position}]"
    array, quantization = stored_values(values), None
    if isinstance(values, Quantized):
        quantization = values.quantization
    elif spec.quantization is not None:
        quantization = spec.quantization[fit.head] if _needs_scale(tensor) else None
    elif fit.head in layout.heads_to_scale:
        reject_unscaled_integers(array, field, ", or give the spec a quantization")
    shape, is_sparse = stored_values(tensor).shape, isinstance(tensor, Sparse)
    head = Head(layout.heads[fit.head], fit.position, field, array.dtype, fit.channels_last, quantization, is_sparse)
    is_viewed = shape != fit.shape or layout.count or layout.image or ANY_LENGTH in (head.shape.grid or ())
    return head._replace(given_shape=shape, read_shape=fit.shape) if is_viewed else head


def _describe_nms_tensors(box_dtype: np.dtype[Any], score_dtype: np.dtype[Any], num_classes: int) -> Plan:
    boxes, scores = HeadShape(4, None), HeadShape(num_classes, None)
    level = Level(box=Span(0, 0, 4), classes=Span(1, 0, num_classes))
    return Plan(
        layout=Layout(heads=[boxes, scores], levels=[level], num_classes=num_classes, coding=Coding.CORNERS),
        heads=[Head(boxes, 0, "boxes", box_dtype, True), Head(scores, 1, "scores", score_dtype, True)],
        box_type=real_type(box_dtype),
        score_type=real_type(score_dtype),
    )


_nms_plans = LruCache[Hashable, Plan](MAX_CACHED_OPTIONS)


def _check_sparse_heads(plan: Plan, arrays: list[Stored]) -> list[Stored]:
    """Refuse sparse heads that do not suit the plan. Give the rest indices of int32, and values with no scale."""
    arrays = [
        _check_sparse_head(head, array) if head.is_sparse else array
        for head, array in zip(plan.heads, arrays, strict=True)
    ]
    for other, level in enumerate(levels := plan.layout.level_of_head):
        if (first := levels.index(level)) != other:
            sent = [arrays[at].indices for at in (first, other) if plan.heads[at].is_sparse]
            if sent and (len(sent) == 1 or not np.array_equal(sent[0], sent[1])):
                names = f"{plan.heads[first].field} and {plan.heads[other].field}"
                raise BadArgumentError(f"{names} must both be dense, or be sparse with the same indices.", "heads")
    if not within_sparse_limits(plan, arrays):
        raise OverLimitError(
            f"Sparse heads are limited to {MAX_SPARSE_ROWS:,} rows an image, of {MAX_SPARSE_DEPTH:,} values each.",
            "heads",
        )
    for head, array in zip(plan.heads, arrays, strict=True):
        if head.is_sparse and plan.lowest_threshold < array.gated_at:
            raise BadArgumentError(
                f"{head.field} was gated at {array.gated_at}, so it lacks rows that the threshold "
                f"{plan.lowest_threshold} needs. Gate it at the lowest threshold in options.",
                f"{head.field}.gated_at",
            )
    return arrays


def _check_sparse_head(head: Head, sparse: Sparse) -> Sparse:
    indices, name = sparse.indices, head.field
    wanted = (len(indices), head.shape.depth)
    values = with_shape(stored_values(sparse.values), f"{name}.values", wanted, "indices and the detector imply")
    total = len(sparse) * head.count_rows(sparse)
    if len(indices) and not 0 <= indices.item(0) <= indices.item(-1) < total:
        at = 0 if indices.item(0) < 0 else len(indices) - 1
        raise BadArgumentError(
            f"{name}.indices[{at}] is {indices[at]}, which is out of range: the head has {total} rows.",
            f"{name}.indices",
        )
    return Sparse(sparse.shape, indices.astype(np.int32), np.ascontiguousarray(values), sparse.gated_at)
