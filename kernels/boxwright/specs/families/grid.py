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
    check_columns,
    check_levels,
    reject_columns,
    resolve_background,
)
from boxwright.specs.layout import MAX_HEADS, Activation, AngleRule, Coding, KeypointRule, Layout
from boxwright.specs.priors import BoxUnit, Grid, Priors

GridColumn = Literal["box", "class_scores", "objectness", "skip", "mask_coefficients", "keypoints", "angle"]


@dataclass(frozen=True, kw_only=True, eq=False)
class GridFamily(WithExtras):
    """For each level, heads whose columns the spec names. A level is `[N, channels, H, W]`, or flattened to rows."""

    family: Literal["grid"] = "grid"
    strides: tuple[Count, ...] = USUAL_STRIDES
    """Input pixels to a cell, for each level."""
    columns: tuple[tuple[GridColumn, ...], ...]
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
    """The unit in which distances and offsets are measured."""
    box_step: Positive = 1.0
    """How many of `box_unit` a code of 1 stands for."""
    variances: tuple[Positive, Positive, Positive, Positive] = (1.0, 1.0, 1.0, 1.0)
    """What each code is multiplied by first."""
    reg_max: Count = 1
    """The DFL bins for each code. If there are several, the code is the mean bin under their softmax."""
    keypoint_scale: Positive = 1.0
    """What a keypoint's codes are multiplied by, beside the variances."""
    keypoint_offset: float = 0.0
    """A keypoint lies `code * variance * keypoint_scale + keypoint_offset` steps from its row's point."""
    angle_coding: Literal["radians", "sigmoid"] = "radians"
    """With `sigmoid`, the angle is `(sigmoid(code) - 1/4) * pi`."""

    score_activation: ScoreActivation = "none"
    """A sigmoid applies to `objectness` and to keypoints' scores too."""
    background_class: Annotated[int, Between(-1)] | None = None
    """The class that is never a detection. -1 is the last."""
    geometric_mean: bool = False
    """The score is the square root of the class's times the objectness."""

    def lay_out(self) -> Iterator[Layout]:
        """Yield the levels as rows and then as grids, or else joined. A head of keypoints alone may be left out."""
        self._check_fields()
        keypoint_rule = KeypointRule(
            scale_x=self.variances[0] * self.keypoint_scale,
            scale_y=self.variances[1] * self.keypoint_scale,
            offset=self.keypoint_offset,
        )
        exports = [self.columns]
        if ("keypoints",) in self.columns:
            exports.append(tuple(head for head in self.columns if head != ("keypoints",)))

        arrangements = [as_one_run] if self.levels_joined else [as_rows, as_grids]
        for arrange in arrangements:
            is_flattened = arrange is not as_grids
            grids = self._list_grids(by_cell=is_flattened and self.row_order == "by_cell")
            priors = Priors(grids)
            for columns in exports:
                yield Layout(
                    **self._place_with_extras(columns, arrange(grids), self.reg_max),
                    coding=Coding[self.box_coding.upper()],
                    priors=priors,
                    code_scales=self.variances,
                    keypoint_rule=keypoint_rule,
                    angle_rule=SIGMOID_ANGLE if self.angle_coding == "sigmoid" else AngleRule(),
                    activation=Activation[self.score_activation.upper()],
                    background=resolve_background(self.background_class, self.num_classes),
                    takes_root=self.geometric_mean,
                    usually_channels_last=is_flattened,
                    shaping_fields=("input_size", "strides", "columns", "num_classes", *self._extra_fields),
                )

    def _list_grids(self, *, by_cell: bool) -> list[Grid]:
        anchors = self.anchors or [[(stride, stride)] * self.rows_per_cell for stride in self.strides]
        return [
            Grid(
                self.input_size,
                stride,
                offset=self.cell_offset,
                step=self.box_step,
                anchors=level_anchors,
                unit=self.box_unit,
                by_cell=by_cell,
                is_floor_spaced=self.cell_spacing == "floor",
            )
            for stride, level_anchors in zip(self.strides, anchors, strict=True)
        ]

    def _check_fields(self) -> None:
        check_levels(self.strides, self.anchors)
        names = check_columns(self.columns)
        if "class_scores" not in names:
            reject_columns("has no 'class_scores'")
        self._check_extra_columns(names)
        if self.geometric_mean and "objectness" not in names:
            reject_columns("has no 'objectness', which geometric_mean needs")
        level_count = 1 if self.levels_joined else len(self.strides)
        head_count = len(self.columns) * level_count
        if head_count > MAX_HEADS:
            reject_columns(f"and strides make {head_count} heads, but there may be at most {MAX_HEADS}")
        if self.anchors is not None and self.rows_per_cell != 1:
            raise BadArgumentError("Give anchors or rows_per_cell, but not both.", "rows_per_cell")
