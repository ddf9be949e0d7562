"""A whole detector's training loss: its options, the ground truth that it sees, and its terms for YOLOv3 and SSD.

Each term is a call to one of the loss operators. YOLOv8's loss has no operator, and is in `yolov8_loss.py`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Annotated, Any, NamedTuple, cast

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.errors import BadArgumentError, NotFiniteError
from boxwright.core.ground_truth import GroundTruth
from boxwright.core.tensors import Array, TensorValue, fetch_to_host, not_finite_error
from boxwright.core.validation import Between, Divisor, Fraction, Index, Positive, as_mapping
from boxwright.operators.losses import MAX_BOX_SIDE
from boxwright.operators.ssd_loss import SsdLoss
from boxwright.operators.yolo_loss import YoloLoss
from boxwright.postprocess.backend import Backend
from boxwright.postprocess.calls import Call
from boxwright.postprocess.job import Job
from boxwright.specs.families import Ssd, YoloV3
from boxwright.specs.layout import Span
from boxwright.specs.spec import Spec


@dataclass(frozen=True, kw_only=True)
class _YoloOptions:
    ignore_thresh: Fraction | None = None
    """For `yolov3`; 0.7 by default."""
    use_label_smooth: bool | None = None
    """For `yolov3`; true by default."""
    scale_x_y: Positive | None = None
    """For `yolov3`; the spec's by default."""


@dataclass(frozen=True, kw_only=True)
class _SsdOptions:
    overlap_threshold: Annotated[float, Between(-1, 1)] | None = None
    """For `ssd`; 0.5 by default."""
    negative_mining_ratio: float | None = None
    """For `ssd`; 3 by default."""
    negative_mining_thresh: Fraction | None = None
    """For `ssd`; 0.5 by default."""
    minimum_negative_samples: Index | None = None
    """For `ssd`; 10 by default, so that false positives on an empty image count."""
    variances: tuple[Divisor, Divisor, Divisor, Divisor] | None = None
    """For `ssd`; the spec's by default."""


@dataclass(frozen=True, kw_only=True)
class _YoloV8Gains:
    box: Annotated[float, Between(0)] | None = None
    """For YOLOv8, what the box loss is multiplied by; 7.5 by default."""
    classification: Annotated[float, Between(0)] | None = None
    """For YOLOv8, what the classification loss is multiplied by; 0.5 by default."""
    dfl: Annotated[float, Between(0)] | None = None
    """For YOLOv8, what the distribution focal loss is multiplied by; 1.5 by default."""


@dataclass(frozen=True, kw_only=True)
class LossOptions(_YoloV8Gains, _SsdOptions, _YoloOptions):
    """The options of `yolo_loss` or of `ssd_loss`, or the gains of YOLOv8's loss."""


_OPTIONS_OF_FAMILY = {"yolov3": _YoloOptions, "ssd": _SsdOptions}


class NoLossError(Exception):
    """A call can have no loss, and the message is a clause that says why. The rest of the response stands."""


class OutsideInputError(NoLossError):
    """A ground-truth box in `field` is mostly outside the network's input, so that no cell is responsible for it."""

    def __init__(self, message: str, field: str) -> None:
        super().__init__(message)
        self.field = field


class InputTruth(NamedTuple):
    """The `M` objects of one image that a loss sees."""

    boxes: Array
    """`[M, 4]`: x1, y1, x2, y2, in the pixels of the network's input."""
    class_ids: Array
    """`[M]`."""


def check_loss_options(spec: Spec, options: LossOptions) -> None:
    """Reject an option that belongs to another family's loss, if the spec is a YOLOv3 or an SSD."""
    if spec.family not in _OPTIONS_OF_FAMILY:
        return
    valid_names = [option.name for option in fields(_OPTIONS_OF_FAMILY[spec.family])]
    for name in as_mapping(options):
        if name not in valid_names:
            field = f"loss_options.{name}"
            raise BadArgumentError(f"{field} is not for {spec.family}, which has {', '.join(valid_names)}.", field)


def check_has_loss(spec: Spec) -> None:
    """Raise `NoLossError` unless the spec is a YOLOv3 or an SSD whose loss the operators can compute."""
    if isinstance(spec, YoloV3):
        if spec.activated:
            raise NoLossError("it needs logits, and the spec is activated")
        if spec.iou_aware:
            raise NoLossError("it has no term for the IoUs of an iou_aware spec")
    elif isinstance(spec, Ssd):
        if spec.score_activation != "softmax" or spec.background_class is None:
            raise NoLossError("an ssd's needs a softmax and a background_class")
    else:
        raise NoLossError(f"only yolov3, yolov8 and ssd have one, and this is {spec.family}")


def move_to_input(spec: Spec, job: Job, truths: Sequence[GroundTruth]) -> list[InputTruth]:
    """Return each image's ground truth in the pixels of the network's input, without crowds or boxes of no area.

    Raises:
        NoLossError: If the job's heads are sparse.
        OutsideInputError: If a box's center is outside the input, or the box is far larger than the input.
    """
    if job.plan.has_sparse_heads:
        raise NoLossError("it needs every row, and the heads are sparse")
    moved = []
    for image, truth in enumerate(truths):
        transform = (1, 1, 0, 0) if job.transforms is None else job.transforms[image]
        corners = truth.boxes.reshape(-1, 2, 2) * transform[:2] + transform[2:4]
        fractions = corners / (spec.input_size.width, spec.input_size.height)
        centers = fractions.mean(axis=1)
        sides = fractions[:, 1] - fractions[:, 0]
        is_seen = ~truth.is_crowd & (sides > 0).all(axis=1)
        is_outside = is_seen & ((centers < 0) | (centers > 1) | (sides > MAX_BOX_SIDE)).any(axis=1)
        if is_outside.any():
            raise _outside_input_error(f"truth[{image}].boxes", truth.boxes, int(is_outside.argmax()))
        moved.append(InputTruth(corners[is_seen].reshape(-1, 4), truth.class_ids[is_seen]))
    return moved


def compute_loss_parts(
    spec: Spec, job: Job, truths: Sequence[InputTruth], options: LossOptions, backend: Backend, budget: Budget
) -> dict[str, Array]:
    """Return each part of the loss by name, as `[N]`, for a spec that passes `check_has_loss`."""
    sums: dict[str, Array] = defaultdict(lambda: np.zeros(job.batch))
    for term in _list_terms(spec, job, _pad_truth(spec, truths), as_mapping(options)):
        try:
            parts = cast(Any, term.call.compute(backend, budget)).parts
        except NotFiniteError as error:
            if error.location is None:
                raise
            cause = not_finite_error([term.locate(*error.location)])
            raise NotFiniteError(f"There can be no loss: {cause}", cause.field) from None
        for name, values in vars(parts).items():
            sums[name] += values
    if not np.isfinite(sum(sums.values())).all():
        raise NotFiniteError("The loss is too large to be finite.", "heads")
    return sums


def _outside_input_error(field: str, boxes: Array, row: int) -> OutsideInputError:
    box = ", ".join(f"{value:.8g}" for value in boxes[row].tolist())
    return OutsideInputError(f"{field}[{row}] is {box}, but that is mostly outside the network's input", field)


class _Term(NamedTuple):
    call: Call[Any]
    locate: Callable[[str, tuple[int, ...]], TensorValue]
    """Takes the field and the position of one of the call's values, and finds it in the job's heads for an error."""


def _pad_truth(spec: Spec, truths: Sequence[InputTruth]) -> Array:
    """Return `[N, M, 5]`: a class, and corners in fractions of the input. Spare rows are -1, as `ssd_loss` has them."""
    size = spec.input_size
    labels = np.full((len(truths), max(len(truth.boxes) for truth in truths), 5), -1.0)
    for rows, (boxes, class_ids) in zip(labels, truths, strict=True):
        fractions = boxes / (size.width, size.height, size.width, size.height)
        rows[: len(boxes)] = np.column_stack([class_ids, fractions])
    return labels


def _list_terms(spec: Spec, job: Job, labels: Array, options: dict[str, Any]) -> Iterator[_Term]:
    if isinstance(spec, Ssd):
        yield _make_ssd_term(spec, job, labels, options)
    elif isinstance(spec, YoloV3):
        yield from _list_yolo_terms(spec, job, labels, options)


def _list_yolo_terms(spec: YoloV3, job: Job, labels: Array, options: dict[str, Any]) -> Iterator[_Term]:
    """Yield a term for each level."""
    top_left = labels[..., 1:3]
    bottom_right = labels[..., 3:]
    boxes = np.dstack([(top_left + bottom_right) / 2, bottom_right - top_left])  # Padding has no size.
    anchors = tuple(side for level in spec.anchors for anchor in level for side in anchor)
    first_anchor = 0
    for level, (stride, scale_x_y) in enumerate(zip(spec.strides, spec.center_ranges, strict=True)):
        end_anchor = first_anchor + len(spec.anchors[level])
        call = YoloLoss(
            x=_read_channels_first(job, level),
            gt_box=boxes,
            gt_label=labels[..., 0],
            anchors=anchors,
            anchor_mask=tuple(range(first_anchor, end_anchor)),
            class_num=spec.num_classes,
            downsample_ratio=stride,
            **{"ignore_thresh": 0.7, "scale_x_y": scale_x_y, **options},
        )
        yield _Term(call, partial(_locate_in_level, job, level))
        first_anchor = end_anchor


def _make_ssd_term(spec: Ssd, job: Job, labels: Array, options: dict[str, Any]) -> _Term:
    """`ssd_loss` takes codes as x, y, width and height, and the background as class 0, so both are put in order."""
    background = spec.background_class or 0
    code_order = [1, 0, 3, 2] if spec.box_order == "yxhw" else [0, 1, 2, 3]
    class_order = np.r_[background, :background, background + 1 : spec.num_classes]
    labels[..., 0] -= labels[..., 0] > background
    codes = _read_channels_first(job, 0, to_host=True)
    logits = _read_channels_first(job, 1, to_host=True)
    try:
        call = SsdLoss(
            anchor=_find_prior_corners(spec),
            label=labels,
            cls_pred=logits[:, class_order] if background else logits,
            loc_pred=codes.transpose(0, 2, 1)[..., code_order],
            **{"variances": spec.variances, "minimum_negative_samples": 10, **options},
        )
    except BadArgumentError as error:  # All else has been checked.
        message = f"The loss cannot use the spec's priors as anchors: {error}"
        raise BadArgumentError(message, "detector.priors") from None

    def locate(field: str, position: tuple[int, ...]) -> TensorValue:
        if field == "loc_pred":
            image, row, code = position
            return _locate(job, 0, image, row, code_order[code])
        image, class_index, row = position
        return _locate(job, 1, image, row, int(class_order[class_index]))

    return _Term(call, locate)


def _find_prior_corners(spec: Ssd) -> Array:
    if spec.prior_format == "xyxy":
        return spec.priors
    centers, sizes = np.hsplit(spec.centered_priors(), 2)
    return np.hstack([centers - sizes / 2, centers + sizes / 2])


def _read_channels_first(job: Job, index: int, *, to_host: bool = False) -> Array:
    """Return a head as real numbers with channels first. One on a GPU stays there if it is in that form already."""
    head = job.plan.heads[index]
    values: Array = job.arrays[index]
    if not (to_host or head.channels_last or head.quantization):
        return values
    values = fetch_to_host(values)
    if values.ndim == 5:
        values = np.moveaxis(values, -1, 2).reshape(job.batch, head.shape.channels, *values.shape[2:4])
    elif head.channels_last:
        values = np.moveaxis(values, -1, 1)
    return head.dequantize(values, job.plan.real) if head.quantization else values


def _locate_in_level(job: Job, level: int, _field: str, position: tuple[int, ...]) -> TensorValue:
    image, channel, y, x = position
    shape = job.plan.layout.heads[level]
    anchor, column = divmod(channel, shape.depth)
    height, width = shape.grid or ()
    return _locate(job, level, image, (anchor * height + y) * width + x, column)


def _locate(job: Job, index: int, image: int, row: int, column: int) -> TensorValue:
    return job.plan.heads[index].locate(job.arrays[index], image, row, Span(index, column))[0]
