"""The arguments and response of `evaluate`."""

from dataclasses import dataclass, field, fields
from typing import Annotated

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import BadArgumentError, BadShapeError
from boxwright.core.ground_truth import GroundTruth, reject_row
from boxwright.core.tensors import Array
from boxwright.core.validation import Between, Divisor, Fraction, Index, Positive, as_mapping
from boxwright.evaluation.losses import compute_loss_parts
from boxwright.evaluation.matching import Evaluation, compare
from boxwright.evaluation.yolov8_loss import NoLossError, compute_yolov8_loss
from boxwright.operators.losses import MAX_BOX_SIDE
from boxwright.postprocess.backend import Backend
from boxwright.postprocess.calls import Detect, DetectionsResponse
from boxwright.specs.families import Ssd, YoloV3
from boxwright.specs.families.common import USUAL_STRIDES
from boxwright.specs.families.decoded import YoloV8Decoded
from boxwright.specs.families.yolo import YoloV8
from boxwright.specs.priors import Grid

_REMEDY = "Check images, clip the box, or set return_loss to false"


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
class _Gains:
    box: Annotated[float, Between(0)] | None = None
    """For YOLOv8, what that part is multiplied by; 7.5 by default."""
    classification: Annotated[float, Between(0)] | None = None
    """Likewise; 0.5 by default."""
    dfl: Annotated[float, Between(0)] | None = None
    """Likewise; 1.5 by default."""


@dataclass(frozen=True, kw_only=True)
class LossOptions(_Gains, _SsdSettings, _YoloSettings):
    """Settings of `yolo_loss` or of `ssd_loss`, or the gains of YOLOv8's loss."""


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

    truth: tuple[GroundTruth, ...]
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
        if self.job.crops and len(self.truth) != len(self.job.crops.frames):
            message = f"truth has {len(self.truth)} entries, but images has {len(self.job.crops.frames)} frames."
            raise BadShapeError(message, "truth")
        if not self.job.crops and len(self.truth) != self.batch:
            raise BadShapeError(f"truth has {len(self.truth)} images, but heads has a batch of {self.batch}.", "truth")
        for at, one in enumerate(self.truth):
            one.check(f"truth[{at}]", spec.num_classes, self.job.plan.layout.background)
        self._refuse_fractions()
        if spec.family in _SETTINGS:
            own = [setting.name for setting in fields(_SETTINGS[spec.family])]
            for name in as_mapping(self.loss_options):
                if name not in own:
                    name = f"loss_options.{name}"
                    raise BadArgumentError(f"{name} is not for {spec.family}, which has {', '.join(own)}.", name)
        self.loss_truth: list[tuple[Array, Array]] = []
        """For each image, the corners in input pixels and the classes that the loss sees."""
        self.why_no_loss = self._find_why_no_loss() if self.return_loss else None

    def _refuse_fractions(self) -> None:
        """No set of objects lies within an image's first pixel, unless the caller gave the image that size."""
        coordinates = np.concatenate([np.zeros(1), *(one.boxes.ravel() for one in self.truth)])
        is_one_pixel = self.images is not None and all(image.height == image.width == 1 for image in self.images)
        if coordinates.max() <= 1 and (coordinates % 1).any() and not is_one_pixel:
            raise BadArgumentError(
                "The boxes in truth are read as pixels, but all lie in [0, 1], as fractions of an image do. "
                "Multiply them by the image's width and height.",
                "truth",
            )

    @property
    def is_yolov8(self) -> bool:
        return type(self.spec) in (YoloV8, YoloV8Decoded)

    @property
    def grids(self) -> list[Grid]:
        """YOLOv8's levels."""
        strides = getattr(self.spec, "strides", USUAL_STRIDES)
        return [Grid(self.spec.input_size, stride, offset=0.5) for stride in strides]

    def _find_why_no_loss(self) -> str | None:
        """YOLOv8's loss never refuses a request, since callers may count on the matches alone."""
        if why := self._find_what_lacks():
            return why
        try:
            if self.is_yolov8 or not self.job.plan.has_sparse_heads:
                self.loss_truth = list(map(self._move_to_input, range(self.batch)))
        except BadArgumentError as error:
            if not self.is_yolov8:
                raise
            return str(error).removesuffix(f". {_REMEDY}.")
        return "it needs every row, and the heads are sparse" if self.job.plan.has_sparse_heads else None

    def _find_what_lacks(self) -> str | None:
        spec = self.spec
        if self.job.crops:
            return "the images are crops"
        if isinstance(spec, YoloV3):
            if spec.activated:
                return "it needs logits, and the spec is activated"
            return "it has no term for the IoUs of an iou_aware spec" if spec.iou_aware else None
        if isinstance(spec, Ssd):
            is_usual = spec.score_activation == "softmax" and spec.background_class is not None
            return None if is_usual else "an ssd's needs a softmax and a background_class"
        if not self.is_yolov8:
            return f"only yolov3, yolov8 and ssd have one, and this is {spec.family}"
        if getattr(spec, "extra_columns", None) or (spec.preset or "").startswith(("yolo26", "rtdetr")):
            return "this kind of model was trained with another than YOLOv8's"
        if self.job.num_rows != (cells := sum(grid.rows for grid in self.grids)):
            return f"it needs a row for each of the input's {cells:,} cells, and the heads have {self.job.num_rows:,}"
        return None

    def _move_to_input(self, image: int) -> tuple[Array, Array]:
        """The loss has no use for crowds, or for boxes with no area."""
        truth, size = self.truth[image], self.spec.input_size
        fit = (1, 1, 0, 0) if self.job.transforms is None else self.job.transforms[image]
        corners = truth.boxes.reshape(-1, 2, 2) * fit[:2] + fit[2:4]
        fractions = corners / (size.width, size.height)
        centers, sides = fractions.mean(axis=1), fractions[:, 1] - fractions[:, 0]
        seen = ~truth.is_crowd & (sides > 0).all(axis=1)
        outside = seen & ((centers < 0) | (centers > 1) | (sides > MAX_BOX_SIDE)).any(axis=1)
        rule = f"that is mostly outside the network's input. {_REMEDY}"
        reject_row(f"truth[{image}].boxes", truth.boxes, outside, rule)
        return corners[seen].reshape(-1, 4), truth.class_ids[seen]

    @property
    def has_loss(self) -> bool:
        return self.return_loss and not self.why_no_loss

    @property
    def needs_every_row(self) -> bool:
        return self.has_loss

    def own_warnings(self, why_no_loss: str | None) -> list[CallWarning]:
        notices = []
        if why_no_loss:
            message = f"There is no loss: {why_no_loss}. Set return_loss to false to ask for none."
            notices.append(CallWarning("no_loss", message))
        elif self.has_loss and self.is_yolov8 and (unused := as_mapping(self.loss_options).keys() - vars(_Gains())):
            message = (
                f"loss_options.{min(unused)} has no effect on YOLOv8's loss, which has {', '.join(vars(_Gains()))}."
            )
            notices.append(CallWarning("unused_option", message))
        return notices

    def compute(self, backend: Backend, budget: Budget) -> EvaluateResponse:
        detected = super().compute(backend, budget)
        losses: dict[str, Array] = {}
        why_no_loss = self.why_no_loss
        if self.has_loss and self.batch:
            try:
                losses = (
                    compute_yolov8_loss(self, budget) if self.is_yolov8 else compute_loss_parts(self, backend, budget)
                )
            except NoLossError as error:
                why_no_loss = str(error)
        results = []
        for image, (found, truth) in enumerate(zip(detected.results, self.truth, strict=True)):
            parts = {name: values.item(image) for name, values in losses.items()}
            results.append(compare(found, truth, self.match_iou, budget, parts))
        return EvaluateResponse(tuple(results), (*detected.warnings, *self.own_warnings(why_no_loss)))
