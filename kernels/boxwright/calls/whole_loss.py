"""Phrase a detector's whole loss as calls to the loss operators."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from boxwright.arrays import Array, Place
from boxwright.calls.base import Call
from boxwright.calls.evaluate import Evaluate
from boxwright.calls.ssd_loss import SsdLoss
from boxwright.calls.yolo_loss import YoloLoss
from boxwright.errors import BadArgumentError
from boxwright.families.anchored import YoloV3
from boxwright.families.heads import Head
from boxwright.families.ssd import Ssd
from boxwright.fields import as_mapping
from boxwright.gpu_tensors import on_host


class Term(NamedTuple):
    call: Call[Any]
    origin: Callable[[str, tuple[int, ...]], Place]
    """Finds a value of the call's, by its field and position, in the caller's heads, for an error message."""


def loss_terms(call: Evaluate) -> Iterator[Term]:
    """For a call that `has_loss`. The terms add up to it."""
    labels = np.full((call.batch, max(len(ids) for _, ids in call.loss_truth), 5), -1.0)  # as `ssd_loss` pads them
    for rows, (corners, class_ids) in zip(labels, call.loss_truth, strict=True):
        rows[: len(class_ids)] = np.column_stack([class_ids, corners])
    spec = call.spec
    if isinstance(spec, Ssd):
        yield _ssd(call, spec, labels)
    elif isinstance(spec, YoloV3):
        yield from _yolo(call, spec, labels)


def _yolo(call: Evaluate, spec: YoloV3, labels: Array) -> Iterator[Term]:
    low, high = labels[..., 1:3], labels[..., 3:]
    anchors, first = tuple(side for level in spec.anchors for anchor in level for side in anchor), 0
    for head, stride, scale_x_y in zip(call.matched, spec.strides, spec.centre_ranges, strict=True):
        level = YoloLoss(
            x=_channels_first(call, head),
            gt_box=np.dstack([(low + high) / 2, high - low]),  # padding has no size
            gt_label=labels[..., 0],
            anchors=anchors,
            anchor_mask=tuple(range(first, first := first + head.anchors)),
            class_num=spec.num_classes,
            downsample_ratio=stride,
            **_settings(call, ignore_thresh=0.7, scale_x_y=scale_x_y),
        )
        yield Term(level, partial(_in_level, head))


def _in_level(head: Head, _: str, position: tuple[int, ...]) -> Place:
    image, channel, down, across = position
    anchor, within = divmod(channel, head.depth)
    return head.places(image, anchor * head.cells + down * head.grid[1] + across)[within]


def _ssd(call: Evaluate, spec: Ssd, labels: Array) -> Term:
    (code_head, class_head), background = call.matched, spec.background or 0
    code_order = [1, 0, 3, 2] if spec.box_order == "yxhw" else [0, 1, 2, 3]
    class_order = np.r_[background, :background, background + 1 : spec.num_classes]
    labels[..., 0] -= labels[..., 0] > background
    codes, logits = (_channels_first(call, head, to_host=True) for head in call.matched)
    try:
        loss = SsdLoss(
            anchor=spec.prior_corners,
            label=labels,
            cls_pred=logits[:, class_order] if background else logits,
            loc_pred=codes.transpose(0, 2, 1)[..., code_order],
            **_settings(call, variances=spec.variances, minimum_negative_samples=10),
        )
    except BadArgumentError as error:  # all else has been checked
        raise BadArgumentError(
            f"The loss cannot use the spec's priors as anchors: {error}", "detector.priors"
        ) from None

    def origin(field: str, position: tuple[int, ...]) -> Place:
        image, second, third = position
        if field == "loc_pred":
            return code_head.places(image, second)[code_order[third]]
        return class_head.places(image, third)[int(class_order[second])]

    return Term(loss, origin)


def _settings(call: Evaluate, **usual: object) -> dict[str, Any]:
    return usual | as_mapping(call.loss_options)


def _channels_first(call: Evaluate, head: Head, *, to_host: bool = False) -> Array:
    """As real numbers. A head on a GPU stays there if it is in that form already."""
    if not (to_host or head.channels_last or head.quantization):
        return head.tensor
    values: Array = on_host(head.tensor)
    if head.has_anchor_axis:
        values = np.moveaxis(values, -1, 2).reshape(call.batch, head.channels, *head.grid)
    elif head.channels_last:
        values = np.moveaxis(values, -1, 1)
    return head.widen(values, call.real) if head.quantization else values
