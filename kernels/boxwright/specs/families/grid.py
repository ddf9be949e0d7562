"""The family `grid`, in which a spec describes any model that predicts from the cells of its levels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from boxwright.core.errors import BadArgumentError
from boxwright.core.validation import Between, Count, Positive
from boxwright.specs.families.common import (
    SIGMOID_ANGLE,
    USUAL_STRIDES,
    ScoreActivation,
    WithExtras,
    as_grids,
    as_one_run,
    as_rows,
    check_background,
    check_levels,
)
from boxwright.specs.layout import MAX_HEADS, Activation, AngleRule, Coding, Layout, check_columns, reject_columns
from boxwright.specs.priors import BoxUnit, Grid, Priors

Column = Literal["box", "class_scores", "objectness", "skip", "mask_coefficients", "keypoints", "angle"]


@dataclass(frozen=True, kw_only=True, eq=False)
class GridFamily(WithExtras):
    """For each level, heads whose columns the spec names. A level is `[N, channels, H, W]`, or flattened to rows."""

    family: Literal["grid"] = "grid"
    strides: tuple[Count, ...] = USUAL_STRIDES
    """Input pixels to a cell, for each level."""
    columns: tuple[tuple[Column, ...], ...]
    """For each head of a level, what its rows hold."""
    levels_joined: bool = False
    """Each head holds the rows of all the levels, one after another."""

    anchors: tuple[tuple[tuple[Positive, Positive], ...], ...] | None = None
    """For each level, `[width, height]` pairs in input pixels. A cell has a row for each."""
    rows_per_cell: Annotated[int, Between(1, 64)] = 1
    """Without `anchors`, a cell has so many rows, whose anchors are all the cell itself."""
    row_order: Literal["by_cell", "by_anchor"] = "by_cell"
    """In a flattened level, whether the rows of one cell lie together, or those of one anchor."""
    cell_offset: float = 0.5
    """Where a row's point lies in its cell, in cells."""
    cell_spacing: Literal["stride", "floor"] = "stride"
    """`floor` puts the cells `input size // grid size` pixels apart, as torchvision does."""

    box_coding: Literal["distances", "offset_exp", "offset_square", "sigmoid_exp", "sigmoid_square"]
    """How a row's four codes make its box, from its point and its anchor."""
    box_unit: BoxUnit = "stride"
    """What a distance or an offset of 1 stands for, once it is multiplied by `box_step`."""
    box_step: Positive = 1.0
    variances: tuple[Positive, Positive, Positive, Positive] = (1.0, 1.0, 1.0, 1.0)
    """What each code is multiplied by first."""
    reg_max: Count = 1
    """The channels for each code. If there are several, the code is the mean of their numbers under a softmax."""
    keypoint_scale: Positive = 1.0
    keypoint_offset: float = 0.0
    """A key point lies `code * variance * keypoint_scale + keypoint_offset` steps from its row's point."""
    angle_coding: Literal["radians", "sigmoid"] = "radians"
    """With `sigmoid`, the angle is `(sigmoid(code) - 1/4) * pi`."""

    score_activation: ScoreActivation = "none"
    """A sigmoid applies to `objectness` and to key points' scores too."""
    background_class: Annotated[int, Between(-1)] | None = None
    """The class that is never a detection. -1 is the last."""
    geometric_mean: bool = False
    """The score is the square root of the class's times the objectness."""

    def lay_out(self) -> Iterator[Layout]:
        self._check_fields()
        x, y = (variance * self.keypoint_scale for variance in self.variances[:2])
        without_points = tuple(own for own in self.columns if own != ("keypoints",))
        for arrange in (as_one_run,) if self.levels_joined else (as_rows, as_grids):
            priors = Priors(grids := self._list_grids(by_cell=self.row_order == "by_cell" and arrange is not as_grids))
            for columns in dict.fromkeys((self.columns, without_points)):
                yield Layout(
                    **self._place(columns, arrange(grids), self.reg_max),
                    coding=Coding[self.box_coding.upper()],
                    priors=priors,
                    code_scales=self.variances,
                    keypoint_rule=(x, y, self.keypoint_offset),
                    angle_rule=AngleRule(True, *SIGMOID_ANGLE) if self.angle_coding == "sigmoid" else AngleRule(),
                    activation=Activation[self.score_activation.upper()],
                    background=check_background(self.background_class, self.num_classes),
                    takes_root=self.geometric_mean,
                    usually_channels_last=arrange is not as_grids,
                    shaped_by=self._name_shaping_fields("input_size", "strides", "columns", "num_classes"),
                )

    def _list_grids(self, *, by_cell: bool) -> list[Grid]:
        anchors = self.anchors or [[(stride, stride)] * self.rows_per_cell for stride in self.strides]
        rules = self.box_unit, by_cell, self.cell_spacing == "floor"
        return [
            Grid(self.input_size, stride, self.cell_offset, self.box_step, own, *rules)
            for stride, own in zip(self.strides, anchors, strict=True)
        ]

    def _check_fields(self) -> None:
        check_levels(self.strides, **({} if self.anchors is None else {"anchors": self.anchors}))
        names = check_columns(self.columns)
        if "class_scores" not in names:
            raise reject_columns("has no 'class_scores'")
        self._check_extra_columns(names)
        if self.geometric_mean and "objectness" not in names:
            raise reject_columns("has no 'objectness', which geometric_mean needs")
        if (heads := len(self.columns) * (1 if self.levels_joined else len(self.strides))) > MAX_HEADS:
            raise reject_columns(f"and strides make {heads} heads, but there may be at most {MAX_HEADS}")
        if self.anchors is not None and self.rows_per_cell != 1:
            raise BadArgumentError("Give anchors or rows_per_cell, but not both.", "rows_per_cell")
