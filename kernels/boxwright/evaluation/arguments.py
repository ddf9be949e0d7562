"""The arguments and response of `evaluate`."""

from dataclasses import dataclass, field, fields
from typing import Annotated

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.fields import Between, Divisor, Fraction, Index, Positive, as_mapping
from boxwright.diagnosis.notices import Notice
from boxwright.errors import BadArgumentError, BadShapeError
from boxwright.evaluation.results import Evaluation
from boxwright.evaluation.true_boxes import TrueBoxes, refuse_row
from boxwright.operators.detect import Detect
from boxwright.operators.multibox.arguments import count_matching_values
from boxwright.operators.selecting import DetectionsResponse
from boxwright.operators.truth import LARGEST_SIDE
from boxwright.operators.yolo_loss.arguments import count_loss_values
from boxwright.specs.families import Ssd, YoloV3

_PAIRS_FOR_PADDING = 256  # the loss pads each image's boxes to the longest list, which `box_pairs` must bound too
_BYTES_FOR_A_BOX = 300


@dataclass(frozen=True, kw_only=True)
class _YoloSettings:
    ignore_thresh: Fraction | None = None
    """For `yolov3`; 0.7 by default."""
    use_label_smooth: bool | None = None
    """For `yolov3`; true by default."""
    scale_x_y: Positive | None = None
    """For `yolov3`; the spec's by default."""


@dataclass(frozen=True, kw_only=True)
class _SsdSettings:
    overlap_threshold: Annotated[float, Between(-1, 1)] | None = None
    """For `ssd`; 0.5 by default."""
    negative_mining_ratio: float | None = None
    """For `ssd`; 3 by default."""
    negative_mining_thresh: Fraction | None = None
    """For `ssd`; 0.5 by default."""
    minimum_negative_samples: Index | None = None
    """For `ssd`; 10 by default, so that false alarms on an empty image count."""
    variances: tuple[Divisor, Divisor, Divisor, Divisor] | None = None
    """For `ssd`; the spec's by default."""


@dataclass(frozen=True, kw_only=True)
class LossOptions(_SsdSettings, _YoloSettings):
    """Settings of `yolo_loss` or of `ssd_loss`."""


_SETTINGS = {"yolov3": _YoloSettings, "ssd": _SsdSettings}


@dataclass(frozen=True, eq=False)
class EvaluateResponse(DetectionsResponse):
    """One result for each image."""

    results: tuple[Evaluation, ...]


@dataclass(eq=False, kw_only=True)
class Evaluate(Detect):
    """Detect, and compare with the true boxes: matches, misses and the training loss."""

    name = "evaluate"
    response = EvaluateResponse

    truth: tuple[TrueBoxes, ...]
    """One for each image. Without `images`, the boxes are in input pixels."""
    match_iou: Fraction = 0.5
    """A detection can take a true box of its class whose IoU with it is at least this."""
    loss_options: LossOptions = field(default_factory=LossOptions)
    return_loss: bool = True
    """Without the loss, heads may be sparse, and there is no `no_loss` warning."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.detector, str):
            for at, one in enumerate(self.truth):
                one.check(f"truth[{at}]")
            return
        spec = self.spec
        if self.crops and len(self.truth) != len(self.crops.frames):
            message = f"truth has {len(self.truth)} entries, but images has {len(self.crops.frames)} frames."
            raise BadShapeError(message, "truth")
        if not self.crops and len(self.truth) != self.batch:
            raise BadShapeError(f"truth has {len(self.truth)} images, but heads has a batch of {self.batch}.", "truth")
        for at, one in enumerate(self.truth):
            one.check(f"truth[{at}]", spec.num_classes, self.plan.layout.background)
        if spec.family in _SETTINGS:
            own = [setting.name for setting in fields(_SETTINGS[spec.family])]
            for name in as_mapping(self.loss_options):
                if name not in own:
                    name = f"loss_options.{name}"
                    raise BadArgumentError(f"{name} is not for {spec.family}, which has {', '.join(own)}.", name)
        self.loss_truth = list(map(self._in_fractions, range(self.batch))) if self.has_loss else []

    def _in_fractions(self, image: int) -> tuple[Array, Array]:
        """The corners and classes that the loss sees. It has no use for crowds, or for boxes with no area."""
        truth, size = self.truth[image], self.spec.input_size
        fit = (1, 1, 0, 0) if self.fits is None else self.fits[image]
        corners = (truth.boxes.reshape(-1, 2, 2) * fit[:2] + fit[2:4]) / (size.width, size.height)
        centres, sides = corners.mean(axis=1), corners[:, 1] - corners[:, 0]
        seen = ~truth.is_crowd & (sides > 0).all(axis=1)
        outside = seen & ((centres < 0) | (centres > 1) | (sides > LARGEST_SIDE)).any(axis=1)
        remedy = "Check images, clip the box, or set return_loss to false"
        refuse_row(
            f"truth[{image}].boxes", truth.boxes, outside, f"that is mostly outside the network's input. {remedy}"
        )
        return corners[seen].reshape(-1, 4), truth.class_ids[seen]

    @property
    def why_no_loss(self) -> str | None:
        spec = self.spec
        if self.crops:
            return "the images are crops"
        if isinstance(spec, YoloV3):
            if spec.activated:
                return "it needs logits, and the spec is activated"
            if spec.iou_aware:
                return "it has no term for the IoUs of an iou_aware spec"
        elif not isinstance(spec, Ssd):
            return f"only yolov3 and ssd have one, and this is {spec.family}"
        elif spec.score_activation != "softmax" or spec.background_class is None:
            return "an ssd's needs a softmax and a background_class"
        return "it needs every row, and the heads are sparse" if self.plan.has_sparse_heads else None

    @property
    def has_loss(self) -> bool:
        return self.return_loss and not self.why_no_loss

    @property
    def needs_every_row(self) -> bool:
        return self.has_loss

    def own_notices(self) -> list[Notice]:
        notices = []
        if self.return_loss and (why := self.why_no_loss):
            notices.append(Notice("no_loss", f"There is no loss: {why}. Set return_loss to false to ask for none."))
        if 0 < max((one.boxes.max(initial=0) for one in self.truth), default=0) <= 1:
            message = "The boxes in truth are read as pixels, but all lie in [0, 1], as fractions of an image do."
            notices.append(Notice("truth_normalized", f"{message} Multiply them by the image's width and height."))
        return notices

    @property
    def is_quick(self) -> bool:
        return False

    @property
    def box_pairs(self) -> int:
        counts, classes = [len(one.boxes) for one in self.truth], self.spec.num_classes
        options = self.plan.options
        pairs = sum(counts) * min(options.max_detections, self.num_rows * (classes if options.multi_label else 1))
        pairs *= max(map(len, self.crops.frames)) if self.crops else 1
        if self.has_loss:
            pairs += sum(counts) * (self.num_rows + classes) + self.batch * max(counts, default=0) * _PAIRS_FOR_PADDING
        return pairs

    def count_working_bytes(self, answer_values: int) -> int:
        size = super().count_working_bytes(answer_values) + sum(len(one.boxes) for one in self.truth) * _BYTES_FOR_A_BOX
        if not (self.has_loss and self.batch):
            return size
        is_ssd, classes = isinstance(self.spec, Ssd), self.spec.num_classes
        values = (count_matching_values if is_ssd else count_loss_values)(self.num_rows, classes)
        for head, array in zip(self.plan.heads, self.arrays, strict=True):  # the loss reads a copy of such a head
            values += array.size * (2 if is_ssd or head.channels_last or head.quantization else 0)
        padded = self.batch * max(len(one.boxes) for one in self.truth)
        return size + values * np.dtype(self.plan.real).itemsize + padded * _BYTES_FOR_A_BOX

    @property
    def answer_values(self) -> int:
        return super().answer_values * 7 // 6 + 9 * self.batch  # a match for each detection, and counts and losses
