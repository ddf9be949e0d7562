"""The YOLOs that predict one box from each cell."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal

from boxwright.base.fields import Count
from boxwright.results.images import Resize
from boxwright.specs.columns import place_columns
from boxwright.specs.families.decoded import YoloV8Decoded, lay_out_finished
from boxwright.specs.families.extras import SIGMOID_ANGLE, WithExtras
from boxwright.specs.families.parts import (
    USUAL_STRIDES,
    as_grids,
    as_one_run,
    as_rows,
    check_levels,
)
from boxwright.specs.layout import Activation, Coding, Layout
from boxwright.specs.priors import Grid, Priors
from boxwright.specs.spec import Spec


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloX(Spec):
    """`[N, M, 5+C]`, or a `[N, 5+C, H, W]` for each level. Boxes are offsets from cells."""

    family: Literal["yolox"] = "yolox"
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
    resize: Resize = "letterbox"
    strides: tuple[Count, ...] = USUAL_STRIDES
    """Input pixels to a cell, for each level."""
    reg_max: Count = 16
    """The channels for each distance. If it is 1, that channel is the distance itself."""
    activated: bool = False
    """The exported graph has already applied the classes' sigmoid."""

    decoded_family = YoloV8Decoded

    def lay_out(self) -> Iterator[Layout]:
        usual, *others = self._lay_out_raw((2, 2, -0.5), (not self.activated, *SIGMOID_ANGLE))
        yield usual
        if self.preset:
            yield from self.as_family(YoloV8Decoded).layouts
        yield from others

    def _lay_out_raw(
        self, keypoint_rule: tuple[float, float, float], angle_rule: tuple[bool, float, float]
    ) -> Iterator[Layout]:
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
    reg_max: Count = 1
    """The channels for each distance. If it is 1, that channel is the distance itself."""
    normalized: bool = False
    """Decoded coordinates are fractions of the input size."""

    decoded_family = None  # type: ignore[assignment]

    def lay_out(self) -> Iterator[Layout]:
        yield from self.as_family(YoloV8Decoded).lay_out_beside([lay_out_finished(self)])
        yield from self._lay_out_raw((1, 1, 0), (False, 1, 0))
