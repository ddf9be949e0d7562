"""The YOLOs that scale anchor boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from boxwright.core.images import Resize
from boxwright.core.validation import Count, Fraction, Positive
from boxwright.specs.families.common import (
    SIGMOID_ANGLE,
    USUAL_STRIDES,
    WithExtras,
    as_grids,
    as_one_run,
    as_rows,
    check_levels,
)
from boxwright.specs.families.decoded import YoloV5Decoded, YoloV8Decoded, lay_out_finished, list_yolo_columns
from boxwright.specs.layout import Activation, AngleRule, Coding, Layout, place_columns
from boxwright.specs.preprocessing import OF_MODEL
from boxwright.specs.priors import Grid, Priors
from boxwright.specs.spec import Spec


@dataclass(frozen=True, kw_only=True, eq=False)
class Anchored(Spec):
    """The fields of the YOLOs that scale anchor boxes."""

    strides: tuple[Count, ...]
    """Input pixels to a cell, for each level."""
    anchors: tuple[tuple[tuple[Positive, Positive], ...], ...]
    """For each level, `[width, height]` pairs in input pixels."""
    activated: bool = False
    """The exported graph has already applied every sigmoid."""

    def _list_grids(self, center_ranges: Sequence[float]) -> list[Grid]:
        check_levels(self.strides, anchors=self.anchors, scale_x_y=center_ranges)
        return [
            Grid(self.input_size, stride, offset=-(cells - 1) / 2, step=cells, anchors=anchors)
            for stride, cells, anchors in zip(self.strides, center_ranges, self.anchors, strict=True)
        ]

    @property
    def _activation(self) -> Activation:
        return Activation.NONE if self.activated else Activation.SIGMOID


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV3(Anchored):
    """One head a level: `[N, A*(5+C), H, W]`, the same with channels last, or `[N, A, H, W, 5+C]`."""

    family: Literal["yolov3"] = "yolov3"
    family_preprocessing = OF_MODEL["yolov3"]
    scale_x_y: Positive | tuple[Positive, ...] = 1.0
    """How far a centre may move, in cells: one number, or one a level."""
    iou_aware: bool = False
    """Each head starts with one predicted IoU for each anchor, as PP-YOLO's do."""
    iou_aware_factor: Fraction = 0.5
    """The predicted IoU's weight in the confidence."""

    @property
    def center_ranges(self) -> tuple[float, ...]:
        """Each level's `scale_x_y`."""
        return self.scale_x_y if isinstance(self.scale_x_y, tuple) else (self.scale_x_y,) * len(self.strides)

    def lay_out(self) -> Iterator[Layout]:
        columns, grids = (
            ["iou"] * self.iou_aware + ["box", "objectness", "class_scores"],
            self._list_grids(self.center_ranges),
        )
        layout = Layout(
            **place_columns([columns], {"box": 4, "class_scores": self.num_classes}, as_grids(grids)),
            activation=self._activation,
            num_classes=self.num_classes,
            coding=Coding.OFFSET_EXP if self.activated else Coding.SIGMOID_EXP,
            priors=Priors(grids),
            shaped_by=f"input_size, strides, anchors{', iou_aware' * self.iou_aware} and num_classes",
        )
        if self.iou_aware:
            heads = [head._replace(has_ious=True) for head in layout.heads]
            layout = replace(layout, heads=heads, iou_weight=self.iou_aware_factor)
        yield layout


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV5(Anchored, WithExtras):
    """Heads shaped as `yolov3`'s, whose centres have twice the range and whose sizes are squared sigmoids."""

    family: Literal["yolov5"] = "yolov5"
    family_preprocessing = OF_MODEL["yolov5"]
    resize: Resize = "letterbox"
    strides: tuple[Count, ...] = USUAL_STRIDES
    objectness_only: bool | None = None
    """The one class was never trained, so the score is the objectness alone."""

    decoded_family = YoloV5Decoded

    def lay_out(self) -> Iterator[Layout]:
        priors = Priors(grids := self._list_grids([2.0] * len(self.strides)))
        usual, extras = list_yolo_columns(self.objectness_only, self.num_classes), self.extra_columns
        for columns in ([usual + extras], [usual, extras])[: 1 + bool(extras)]:
            yield Layout(
                **self._place(columns, as_grids(grids)),
                activation=self._activation,
                coding=Coding.OFFSET_SQUARE if self.activated else Coding.SIGMOID_SQUARE,
                priors=priors,
                shaped_by=self._name_shaping_fields("input_size", "strides", "anchors", "num_classes"),
            )
        if self.preset:
            yield from self.as_family(YoloV5Decoded).layouts


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloX(Spec):
    """`[N, M, 5+C]`, or a `[N, 5+C, H, W]` for each level. Boxes are offsets from cells."""

    family: Literal["yolox"] = "yolox"
    family_preprocessing = OF_MODEL["yolox"]
    resize: Resize = "letterbox_top_left"
    strides: tuple[Count, ...] = USUAL_STRIDES
    """Input pixels to a cell, for each level."""

    def lay_out(self) -> Iterator[Layout]:
        check_levels(self.strides)
        priors = Priors(grids := [Grid(self.input_size, stride) for stride in self.strides])
        columns, widths = [["box", "objectness", "class_scores"]], {"box": 4, "class_scores": self.num_classes}
        for arrange in (as_one_run, as_grids, as_rows):
            yield Layout(
                **place_columns(columns, widths, arrange(grids)),
                num_classes=self.num_classes,
                coding=Coding.OFFSET_EXP,
                priors=priors,
                usually_channels_last=arrange is not as_grids,
                shaped_by="input_size, strides and num_classes",
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV8(WithExtras):
    """One head a level, `[N, 4*reg_max + C, H, W]`, or distances and classes apart. v9, 11 and 12 have the same."""

    family: Literal["yolov8"] = "yolov8"
    family_preprocessing = OF_MODEL["yolov8"]
    resize: Resize = "letterbox"
    strides: tuple[Count, ...] = USUAL_STRIDES
    """Input pixels to a cell, for each level."""
    reg_max: Count = 16
    """The channels for each distance. If it is 1, that channel is the distance itself."""
    activated: bool = False
    """The exported graph has already applied the classes' sigmoid."""

    decoded_family = YoloV8Decoded

    def lay_out(self) -> Iterator[Layout]:
        usual, *others = self._lay_out_raw((2, 2, -0.5), AngleRule(not self.activated, *SIGMOID_ANGLE))
        yield usual
        if self.preset:
            yield from self.as_family(YoloV8Decoded).layouts
        yield from others

    def _lay_out_raw(self, keypoint_rule: tuple[float, float, float], angle_rule: AngleRule) -> Iterator[Layout]:
        check_levels(self.strides)
        priors = Priors(grids := [Grid(self.input_size, stride, offset=0.5) for stride in self.strides])
        extras = [self.extra_columns] if self.extra_columns else []
        joined, apart = [["box", "class_scores", *self.extra_columns]], [["box"], ["class_scores"], *extras]
        by_level = [
            joined,
            apart,
            [*apart[:2], ["class_sum"], *extras],
            *([["box", "class_scores"], own] for own in extras),
        ]
        for arrange, columns in (*product((as_grids, as_rows), by_level), (as_one_run, apart)):
            yield Layout(
                **self._place(columns, arrange(grids), self.reg_max),
                keypoint_rule=keypoint_rule,
                angle_rule=angle_rule,
                coding=Coding.DISTANCES,
                priors=priors,
                activation=Activation.NONE if self.activated else Activation.SIGMOID,
                shaped_by=self._name_shaping_fields("input_size", "strides", "reg_max", "num_classes"),
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class Yolo26(YoloV8):
    """The heads of `yolov8_decoded`, of `end_to_end` with channels last, or of `yolov8`."""

    family: Literal["yolo26"] = "yolo26"  # type: ignore[assignment]
    family_preprocessing = OF_MODEL["yolo26"]
    reg_max: Count = 1
    """The channels for each distance. If it is 1, that channel is the distance itself."""
    normalized: bool = False
    """Decoded coordinates are fractions of the input size."""

    decoded_family = None  # type: ignore[assignment]

    def lay_out(self) -> Iterator[Layout]:
        yield from self.as_family(YoloV8Decoded).lay_out_beside([lay_out_finished(self)])
        yield from self._lay_out_raw((1, 1, 0), AngleRule())
