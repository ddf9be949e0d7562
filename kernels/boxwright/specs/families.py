"""The head families. Each is its spec's own fields, and the layout that they imply. No back end names one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np

from boxwright.base.arrays import Array, TensorValue, not_finite_error, with_shape
from boxwright.base.fields import LARGEST, Between, Count, Fraction, Index, Positive, ReadWith
from boxwright.errors import BadArgumentError
from boxwright.results.images import Resize
from boxwright.specs.layout import MOST_HEADS, Activation, Coding, Grid, HeadShape, Layout, Level, Span
from boxwright.specs.spec import Spec
from boxwright.wire.tensors import read_tensor

USUAL_STRIDES = (8, 16, 32)
OBJECTNESS, CLASSES = 4, 5
"""Where those lie in a YOLO's row, after the box's four codes."""


def _check_strides(strides: Sequence[int]) -> None:
    if not 1 <= len(strides) <= MOST_HEADS:
        raise BadArgumentError(f"strides must have 1 to {MOST_HEADS} levels, not {len(strides)}.", "strides")


def _yolo_level(head: int, num_classes: int, *, has_iou: bool = False) -> Level:
    """Describe rows that hold a box, an objectness and the classes, after a predicted IoU if there is one."""
    return Level(
        box=Span(head, int(has_iou), 4),
        objectness=Span(head, has_iou + OBJECTNESS),
        classes=Span(head, has_iou + CLASSES, num_classes),
        iou=Span(head, 0) if has_iou else None,
    )


def _activation_remedy(activated: bool) -> str:
    return f"Set activated to {'false' if activated else 'true'}."


def _family_remedy(family: str) -> str:
    return f"Check family, since {family} takes only probabilities, or apply the sigmoid to them first."


@dataclass(frozen=True, kw_only=True, eq=False)
class Decoded(Spec):
    """The fields of the families whose graph has worked out the boxes. Their one head has any number of rows."""

    resize: Resize = "letterbox"
    normalized: bool = False
    """Coordinates are fractions of the input size."""

    def _lay_out_rows(self, level: Level, depth: int, coding: Coding, *, usually_channels_last: bool) -> Layout:
        x, y = (self.input_size.width, self.input_size.height) if self.normalized else (1, 1)
        return Layout(
            heads=[HeadShape("the output", depth, None)],
            levels=[level],
            num_classes=self.num_classes,
            coding=coding,
            code_scales=(x, y, x, y),
            usually_channels_last=usually_channels_last,
            shaped_by="family and num_classes",
            activation_remedy=_family_remedy(self.family),
            normalized=self.normalized,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV5Decoded(Decoded):
    """`[N, M, 5+C]`, or with channels first: centre, size, objectness and classes."""

    family: Literal["yolov5_decoded"] = "yolov5_decoded"

    def lay_out(self) -> Layout:
        level = _yolo_level(0, self.num_classes)
        return self._lay_out_rows(level, CLASSES + self.num_classes, Coding.CENTRE_SIZE, usually_channels_last=True)


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV8Decoded(Decoded):
    """`[N, 4+C, M]`, or with channels last: centre, size and classes."""

    family: Literal["yolov8_decoded"] = "yolov8_decoded"

    def lay_out(self) -> Layout:
        level = Level(box=Span(0, 0, 4), classes=Span(0, 4, self.num_classes))
        return self._lay_out_rows(level, 4 + self.num_classes, Coding.CENTRE_SIZE, usually_channels_last=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class EndToEnd(Decoded):
    """`[N, K, 6]`: x1, y1, x2, y2, score and class. Each row is a finished detection, as in YOLOv10 and 26."""

    family: Literal["end_to_end"] = "end_to_end"
    num_classes: Annotated[int, Between(1, 2**16)]
    """It has a limit because no tensor's size bounds it."""

    def lay_out(self) -> Layout:
        level = Level(box=Span(0, 0, 4), classes=Span(0, 4), class_id=Span(0, 5))
        layout = self._lay_out_rows(level, 6, Coding.CORNERS, usually_channels_last=True)
        # K may vary from frame to frame, so a frame with six detections must not be refused as ambiguous.
        return replace(layout, needs_nms=False, square_is_channels_last=True, shaped_by="family and layout")


@dataclass(frozen=True, kw_only=True, eq=False)
class Anchored(Spec):
    """The fields of the YOLOs that scale anchor boxes."""

    strides: tuple[Count, ...]
    """Input pixels to a cell, for each level."""
    anchors: tuple[tuple[tuple[Positive, Positive], ...], ...]
    """For each level, `[width, height]` pairs in input pixels."""
    activated: bool = False
    """The exported graph has already applied every sigmoid."""

    def _lay_out_grids(self, coding: Coding, centre_ranges: Sequence[float], iou_weight: float | None) -> Layout:
        _check_strides(self.strides)
        for name, values in (("anchors", self.anchors), ("scale_x_y", centre_ranges)):
            if len(values) != len(self.strides):
                raise BadArgumentError(f"{name} has {len(values)} levels, but strides has {len(self.strides)}.", name)
        if not all(self.anchors):
            raise BadArgumentError("anchors must have at least one pair for each level.", "anchors")
        has_iou = iou_weight is not None
        grids = [
            Grid(self.input_size, stride, offset=-(cells - 1) / 2, step=cells, anchors=anchors)
            for stride, cells, anchors in zip(self.strides, centre_ranges, self.anchors, strict=True)
        ]
        return Layout(
            heads=[
                HeadShape(f"stride {grid.stride}", has_iou + CLASSES + self.num_classes, grid.shape, len(own), has_iou)
                for grid, own in zip(grids, self.anchors, strict=True)
            ],
            levels=[_yolo_level(head, self.num_classes, has_iou=has_iou) for head in range(len(grids))],
            num_classes=self.num_classes,
            coding=coding,
            priors=grids,
            activation=Activation.NONE if self.activated else Activation.SIGMOID,
            iou_weight=iou_weight or 0.0,
            shaped_by=f"input_size, strides, anchors{', iou_aware' * has_iou} and num_classes",
            activation_remedy=_activation_remedy(self.activated),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV3(Anchored):
    """One head a level: `[N, A*(5+C), H, W]`, the same with channels last, or `[N, A, H, W, 5+C]`."""

    family: Literal["yolov3"] = "yolov3"
    scale_x_y: Positive | tuple[Positive, ...] = 1.0
    """How far a centre may move, in cells: one number, or one a level."""
    iou_aware: bool = False
    """Each head starts with one predicted IoU for each anchor, as PP-YOLO's do."""
    iou_aware_factor: Fraction = 0.5
    """The predicted IoU's weight in the confidence."""

    @property
    def centre_ranges(self) -> tuple[float, ...]:
        """Each level's `scale_x_y`."""
        return self.scale_x_y if isinstance(self.scale_x_y, tuple) else (self.scale_x_y,) * len(self.strides)

    def lay_out(self) -> Layout:
        coding = Coding.OFFSET_EXP if self.activated else Coding.SIGMOID_EXP
        return self._lay_out_grids(coding, self.centre_ranges, self.iou_aware_factor if self.iou_aware else None)


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV5(Anchored):
    """Heads shaped as `yolov3`'s, whose centres have twice the range and whose sizes are squared sigmoids."""

    family: Literal["yolov5"] = "yolov5"
    resize: Resize = "letterbox"
    strides: tuple[Count, ...] = USUAL_STRIDES

    decoded_family = YoloV5Decoded

    def lay_out(self) -> Layout:
        coding = Coding.OFFSET_SQUARE if self.activated else Coding.SIGMOID_SQUARE
        return self._lay_out_grids(coding, [2.0] * len(self.strides), None)


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloX(Spec):
    """`[N, M, 5+C]`, with boxes as offsets from cells. Rows run by level, then down the grid, then across."""

    family: Literal["yolox"] = "yolox"
    resize: Resize = "letterbox_top_left"
    strides: tuple[Count, ...] = USUAL_STRIDES
    """Input pixels to a cell, for each level."""

    def lay_out(self) -> Layout:
        _check_strides(self.strides)
        grids = [Grid(self.input_size, stride) for stride in self.strides]
        rows = sum(math.prod(grid.shape) for grid in grids)
        return Layout(
            heads=[HeadShape("the output", CLASSES + self.num_classes, (rows,))],
            levels=[_yolo_level(0, self.num_classes)],
            num_classes=self.num_classes,
            coding=Coding.OFFSET_EXP,
            priors=grids,
            usually_channels_last=True,
            shaped_by="input_size, strides and num_classes",
            activation_remedy=_family_remedy(self.family),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV8(Spec):
    """One head a level, `[N, 4*reg_max + C, H, W]` or with channels last. v9, 11 and 12 have the same."""

    family: Literal["yolov8"] = "yolov8"
    resize: Resize = "letterbox"
    strides: tuple[Count, ...] = USUAL_STRIDES
    """Input pixels to a cell, for each level."""
    reg_max: Count = 16
    """The channels for each distance. If it is 1, that channel is the distance itself."""
    activated: bool = False
    """The exported graph has already applied the classes' sigmoid."""

    decoded_family = YoloV8Decoded

    def lay_out(self) -> Layout:
        _check_strides(self.strides)
        grids, bins = [Grid(self.input_size, stride, offset=0.5) for stride in self.strides], 4 * self.reg_max
        return Layout(
            heads=[HeadShape(f"stride {grid.stride}", bins + self.num_classes, grid.shape) for grid in grids],
            levels=[Level(Span(head, 0, bins), Span(head, bins, self.num_classes)) for head in range(len(grids))],
            num_classes=self.num_classes,
            coding=Coding.DISTANCES,
            priors=grids,
            activation=Activation.NONE if self.activated else Activation.SIGMOID,
            shaped_by="input_size, strides, reg_max and num_classes",
            activation_remedy=_activation_remedy(self.activated),
        )


def _read_priors(value: object, field: str) -> Array:
    """Copy them, since a spec outlives the request, or the caller's array, that its priors came in."""
    return read_tensor(value, field).copy()


@dataclass(frozen=True, kw_only=True, eq=False)
class Ssd(Spec):
    """Two heads, codes `[N, P, 4]` and class scores `[N, P, C]`, or the same with channels first."""

    family: Literal["ssd"] = "ssd"
    priors: Annotated[Array, ReadWith(_read_priors)]
    """`[P, 4]`, in fractions of the input size."""
    prior_format: Literal["xyxy", "cxcywh", "cycxhw"] = "xyxy"
    box_order: Literal["xywh", "yxhw"] = "xywh"
    """The order of the four codes."""
    variances: tuple[Positive, Positive, Positive, Positive] = (0.1, 0.1, 0.2, 0.2)
    """For x, y, w and h, whatever the `box_order`."""
    score_activation: Literal["softmax", "sigmoid", "none"] = "softmax"
    """What turns the class head's values into scores."""
    background_class: Index | None = 0
    """The column that is never a detection, or null."""

    def lay_out(self) -> Layout:
        self._check_fields()
        centres, sizes = np.hsplit(self.centred_priors() * ([self.input_size.width, self.input_size.height] * 2), 2)
        if (inverted := (sizes < 0).any(axis=1)).any():
            raise BadArgumentError(
                f"priors[{inverted.argmax()}] has a negative size when read as {self.prior_format!r}. "
                "Check prior_format.",
                "priors",
            )
        rows, others = (len(self.priors),), "'softmax' or 'sigmoid'" if self.score_activation == "none" else "'none'"
        return Layout(
            heads=[HeadShape("the codes", 4, rows), HeadShape("the class scores", self.num_classes, rows)],
            levels=[Level(box=Span(0, 0, 4), classes=Span(1, 0, self.num_classes))],
            num_classes=self.num_classes,
            coding=Coding.OFFSET_EXP,
            priors=[np.hstack([centres, sizes * self.variances[:2], sizes / 2])],
            code_scales=(1, 1, *self.variances[2:]),
            y_first=self.box_order == "yxhw",
            activation=Activation[self.score_activation.upper()],
            background=self.background_class,
            usually_channels_last=True,
            shaped_by="priors and num_classes",
            activation_remedy=f"Set score_activation to {others}.",
        )

    def centred_priors(self) -> Array:
        """Return the priors as `[P, 4]` float64: centre x, centre y, width and height, in fractions of the input."""
        priors: Array = self.priors.astype(np.float64)
        if self.prior_format == "xyxy":
            return np.hstack([(priors[:, :2] + priors[:, 2:]) / 2, priors[:, 2:] - priors[:, :2]])
        return priors if self.prior_format == "cxcywh" else priors[:, [1, 0, 3, 2]]

    def _check_fields(self) -> None:
        with_shape(self.priors, "priors", ("P", 4), "it must be")
        if not len(self.priors):
            raise BadArgumentError("priors must have at least one box.", "priors")
        if not (is_usable := np.abs(self.priors, dtype=np.float64) <= LARGEST).all():
            raise not_finite_error([TensorValue("priors", self.priors, divmod(int(is_usable.argmin()), 4))])
        if self.background_class is not None and not max(self.background_class, 1) < self.num_classes:
            raise BadArgumentError(
                f"background_class is {self.background_class}, but num_classes is {self.num_classes}, and must "
                "count the background and at least one other class. If there is no background, set it to null.",
                "background_class",
            )


AnySpec = YoloV3 | YoloV5 | YoloV5Decoded | YoloX | YoloV8 | YoloV8Decoded | EndToEnd | Ssd
"""Every family. Reading a spec, the OpenAPI schema and the error messages all follow from this list."""
