"""Phrase a detector's whole loss as calls to the loss operators."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.errors import BadArgumentError, NotFiniteError
from boxwright.core.tensors import Array, TensorValue, fetch_to_host, not_finite_error
from boxwright.core.validation import as_mapping
from boxwright.operators.ssd_loss import SsdLoss
from boxwright.operators.yolo_loss import YoloLoss
from boxwright.postprocess.backend import Backend
from boxwright.postprocess.calls import Call
from boxwright.specs.families import Ssd, YoloV3
from boxwright.specs.layout import Span

if TYPE_CHECKING:
    from boxwright.evaluation.evaluate import Evaluate


class Term(NamedTuple):
    call: Call[Any]
    origin: Callable[[str, tuple[int, ...]], TensorValue]
    """Finds a value of the call's, by its field and position, in the caller's heads, for an error message."""


def loss_terms(call: "Evaluate") -> Iterator[Term]:
    """Yield the calls to loss operators whose results add up to the loss of a call that `has_loss`."""
    labels = np.full((call.batch, max(len(ids) for _, ids in call.loss_truth), 5), -1.0)  # as `ssd_loss` pads them
    size = call.spec.input_size
    for rows, (corners, class_ids) in zip(labels, call.loss_truth, strict=True):
        rows[: len(class_ids)] = np.column_stack([class_ids, corners / ([size.width, size.height] * 2)])
    spec = call.spec
    if isinstance(spec, Ssd):
        yield _ssd(call, spec, labels)
    elif isinstance(spec, YoloV3):
        yield from _yolo(call, spec, labels)


def _yolo(call: "Evaluate", spec: YoloV3, labels: Array) -> Iterator[Term]:
    low, high = labels[..., 1:3], labels[..., 3:]
    anchors, first = tuple(side for level in spec.anchors for anchor in level for side in anchor), 0
    for at, (stride, scale_x_y) in enumerate(zip(spec.strides, spec.center_ranges, strict=True)):
        level = YoloLoss(
            x=_channels_first(call, at),
            gt_box=np.dstack([(low + high) / 2, high - low]),  # padding has no size
            gt_label=labels[..., 0],
            anchors=anchors,
            anchor_mask=tuple(range(first, first := first + len(spec.anchors[at]))),
            class_num=spec.num_classes,
            downsample_ratio=stride,
            **_settings(call, ignore_thresh=0.7, scale_x_y=scale_x_y),
        )
        yield Term(level, partial(_locate_in_level, call, at))


def _locate_in_level(call: "Evaluate", at: int, _: str, position: tuple[int, ...]) -> TensorValue:
    (image, channel, down, across), shape = position, call.job.plan.layout.heads[at]
    anchor, within = divmod(channel, shape.depth)
    height, width = shape.grid or ()
    return _locate(call, at, image, (anchor * height + down) * width + across, within)


def _locate(call: "Evaluate", at: int, image: int, row: int, within: int) -> TensorValue:
    return call.job.plan.heads[at].locate(call.job.arrays[at], image, row, Span(at, within))[0]


def _ssd(call: "Evaluate", spec: Ssd, labels: Array) -> Term:
    background = spec.background_class or 0
    code_order = [1, 0, 3, 2] if spec.box_order == "yxhw" else [0, 1, 2, 3]
    class_order = np.r_[background, :background, background + 1 : spec.num_classes]
    labels[..., 0] -= labels[..., 0] > background
    codes, logits = (_channels_first(call, at, to_host=True) for at in range(2))
    centers, sizes = np.hsplit(spec.centered_priors(), 2)
    try:
        loss = SsdLoss(
            anchor=spec.priors
            if spec.prior_format == "xyxy"
            else np.hstack([centers - sizes / 2, centers + sizes / 2]),
            label=labels,
            cls_pred=logits[:, class_order] if background else logits,
            loc_pred=codes.transpose(0, 2, 1)[..., code_order],
            **_settings(call, variances=spec.variances, minimum_negative_samples=10),
        )
    except BadArgumentError as error:  # all else has been checked
        raise BadArgumentError(
            f"The loss cannot use the spec's priors as anchors: {error}", "detector.priors"
        ) from None

    def origin(field: str, position: tuple[int, ...]) -> TensorValue:
        image, second, third = position
        if field == "loc_pred":
            return _locate(call, 0, image, second, code_order[third])
        return _locate(call, 1, image, third, int(class_order[second]))

    return Term(loss, origin)


def _settings(call: "Evaluate", **usual: object) -> dict[str, Any]:
    return usual | as_mapping(call.loss_options)


def _channels_first(call: "Evaluate", at: int, *, to_host: bool = False) -> Array:
    """Return a head as real numbers with channels first. One on a GPU stays there if it is in that form already."""
    head = call.job.plan.heads[at]
    values: Array = call.job.arrays[at]
    if not (to_host or head.channels_last or head.quantization):
        return values
    values = fetch_to_host(values)
    if values.ndim == 5:
        values = np.moveaxis(values, -1, 2).reshape(call.batch, head.shape.channels, *values.shape[2:4])
    elif head.channels_last:
        values = np.moveaxis(values, -1, 1)
    return head.dequantize(values, call.job.plan.real) if head.quantization else values


def compute_loss_parts(call: "Evaluate", backend: Backend, budget: Budget) -> dict[str, Array]:
    """Return each part of the loss by name, as `[N]`."""
    sums: dict[str, Array] = defaultdict(lambda: np.zeros(call.batch))
    for term, origin in loss_terms(call):
        try:
            parts = cast(Any, term.compute(backend, budget)).parts
        except NotFiniteError as error:
            if error.location is None:
                raise
            refusal = not_finite_error([origin(*error.location)])
            raise NotFiniteError(f"There can be no loss: {refusal}", refusal.field) from None
        for name, values in vars(parts).items():
            sums[name] += values
    if not np.isfinite(sum(sums.values())).all():
        raise NotFiniteError("The loss is too large to be finite.", "heads")
    return sums
