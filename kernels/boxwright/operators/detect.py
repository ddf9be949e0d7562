"""The arguments of `detect`."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from boxwright.base.arrays import Array
from boxwright.base.fields import ReadWith
from boxwright.base.quantized import Quantized
from boxwright.diagnosis.hints import fits_spec, suggest_fix
from boxwright.errors import BadArgumentError, BadShapeError, UnknownDetectorError, describe_value
from boxwright.operators.selecting import Selecting
from boxwright.plan import Plan, plan_detect
from boxwright.results.images import Canvas, Image, Images, fit_images
from boxwright.results.tiles import Crops, refuse_masks
from boxwright.specs.families import AnySpec
from boxwright.specs.heads import Stored
from boxwright.specs.options import DEFAULT_OPTIONS, GivenOptions, Options
from boxwright.specs.presets import PRESETS
from boxwright.specs.remembered import remembered_spec
from boxwright.specs.spec import Spec
from boxwright.wire.sparse import HeadTensor, Sparse
from boxwright.wire.tensors import is_array_like

Heads = Sequence[ArrayLike | Quantized] | Mapping[str, ArrayLike | Quantized] | ArrayLike | Quantized
"""A network's outputs, as a runtime gives them: in a list, by name, or alone."""

_BYTES_A_VALUE = 4


def list_heads(heads: Any, spec: Spec | None = None) -> Any:
    """Turn any form of `Heads` into the list that a request has. A lone array is one head, unless `is_stack`."""
    if isinstance(heads, (list, tuple)):
        return heads
    if isinstance(heads, Mapping):
        return list(heads.values())
    if spec and is_stack(heads, lambda tensors: fits_spec(spec, tensors)):
        return list(heads)
    return [heads] if isinstance(heads, Quantized) or is_array_like(heads) else heads


def may_be_stack(heads: object) -> bool:
    """Whether `heads` could be several heads of one shape, or one, as `numpy.array(outputs)` stacks them."""
    return isinstance(heads, np.ndarray) and heads.ndim > 3


def is_stack(heads: Any, rate: Callable[[list[Any]], float]) -> bool:
    """Whether a lone array is a stack of heads: it may be, and `rate` likes it better so than as one head."""
    return may_be_stack(heads) and rate(list(heads)) > rate([heads])


def plan_or_suggest(
    spec: Spec, heads: Sequence[HeadTensor], options: Options, images: object
) -> tuple[Plan, list[Stored]]:
    """Call `plan_detect`. If the heads do not fit, add to its error what they would fit."""
    try:
        return plan_detect(spec, heads, options, images)
    except BadShapeError as error:
        if Sparse in map(type, heads):
            raise
        fix = suggest_fix(spec, cast(Any, heads))
        raise BadShapeError(f"{error}{fix}", error.field) from None


def place_images(images: Sequence[Image], canvas: Canvas, batch: int, has_masks: bool) -> tuple[Array, Crops | None]:
    """Return each image's `ImageFit`, and where they lie if they are crops."""
    fits, crops = fit_images(images, canvas, batch), Crops.of(images)
    if crops and has_masks:
        raise refuse_masks()
    return fits, crops


@dataclass(frozen=True)
class FromPreset:
    """A preset, and any fields of a spec that override its own."""

    preset: Literal[PRESETS]  # type: ignore[valid-type]


def _read_detector(value: object, field: str) -> str | Spec:
    return value if isinstance(value, str) else remembered_spec(value, field)


@dataclass(eq=False, kw_only=True)
class Detect(Selecting):
    """Turn a detector's raw outputs into final boxes."""

    name = "detect"
    tensor_fields = ("heads",)

    detector: Annotated[AnySpec | FromPreset | str, ReadWith(_read_detector)]
    """A spec, or the name of a preset or of a detector that the server was started with."""
    heads: tuple[HeadTensor, ...]
    """The network's outputs, in any order."""
    images: Images | None = None
    """Each original image's size. Without it, boxes are in input pixels."""
    options: GivenOptions = field(default_factory=lambda: DEFAULT_OPTIONS)
    detector_sha256: str | None = None
    """Of the body of `GET /v1/detectors/{name}`. The request is refused if that name's spec is now another."""

    def __post_init__(self) -> None:
        if isinstance(self.detector, str):
            return  # only the server knows the spec, and it puts that in place of the name and its digest
        if self.detector_sha256 is not None:
            raise BadArgumentError("detector_sha256 goes with a detector's name, not with a spec.", "detector_sha256")
        self.use_plan(*plan_or_suggest(cast(Spec, self.detector), self.heads, self.options, self.images))
        self.prototypes = self.plan.take_prototypes(self.heads)
        if self.images is not None:
            self.fits, self.crops = place_images(
                self.images, cast(Canvas, self.plan.canvas), self.batch, bool(self.plan.prototypes)
            )

    def with_sparse_heads(self, arrays: list[Sparse]) -> "Detect":
        """Return this call for another frame, whose heads the caller has checked and put in the plan's order."""
        call = object.__new__(type(self))
        vars(call).update(vars(self), heads=arrays)
        call.use_plan(self.plan, arrays)
        return call

    @property
    def spec(self) -> Spec:
        if isinstance(self.detector, str):
            raise UnknownDetectorError(f"Only a server knows the detector {describe_value(self.detector)}.", "detector")
        return cast(Spec, self.detector)

    @property
    def request(self) -> tuple[Spec, Sequence[HeadTensor], Options, object]:
        """The fields of a `verdict.Request`."""
        return cast(Spec, self.detector), self.heads, self.options, self.images

    @property
    def needs_every_row(self) -> bool:
        """Whether gating the heads would lose some of the answer."""
        return False

    @property
    def is_quick(self) -> bool:
        options, values = self.plan.options, 0
        for array in self.arrays:
            values += array.values.size if type(array) is Sparse else array.size  # type: ignore[union-attr]
        is_small = values <= 2**15 and (batch := self.batch) <= 8 and batch * self.num_rows <= 2**15
        is_usual = options.nms in ("greedy", "none") and options.max_detections <= Options.max_detections
        is_usual &= options.overlap == "iou" and not (self.crops or self.plan.prototypes or self.plan.layout.is_rotated)
        return is_small and is_usual and self.plan.layout.num_classes <= 2**10 and self.answer_values <= 2**16

    @property
    def answer_values(self) -> int:
        extra = self.plan.prepared.get(_measure_labels)
        return self.count_answer_values(self.plan.prepare(_measure_labels) if extra is None else extra)


def _measure_labels(plan: Plan) -> int:
    """Return how many values the longest label counts for. In JSON, one character can take twelve bytes."""
    return math.ceil(max(map(len, map(json.dumps, plan.labels or ())), default=0) / _BYTES_A_VALUE)
