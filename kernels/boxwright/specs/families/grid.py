"""The family `grid`, in which a spec describes any model that predicts from the cells of its levels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from boxwright.core.errors import BadArgumentError
from boxwright.core.validation import Between, Count, Positive
from boxwright.specs.families.common import (
    SIGMOID_ANGLE,
    USUAL_STRIDES,
    Columns,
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
from boxwright.specs.layout import MAX_HEADS, Activation, AngleRule, Coding, KeypointOrigin, KeypointRule, Layout
from boxwright.specs.priors import BoxUnit, Grid, Priors

GridColumn = Literal[
    "box", "center", "size", "class_scores", "objectness", "skip", "mask_coefficients", "keypoints", "angle"
]
BoxCoding = Literal[
    "distances", "offset_exp", "offset_square", "offset_linear", "sigmoid_exp", "sigmoid_square", "tanh_sigmoid"
]

_RowCount = Annotated[int, Between(1, 64)]
_KEYPOINTS_ALONE = ("keypoints",)


@dataclass(frozen=True, kw_only=True, eq=False)
class GridFamily(WithExtras):
    """For each level, heads whose columns the spec names. A level is `[N, channels, H, W]`, or flattened to rows."""

    family: Literal["grid"] = "grid"
    strides: tuple[Count, ...] = USUAL_STRIDES
    """Input pixels to a cell, for each level."""
    columns: tuple[tuple[GridColumn, ...], ...]
    """For each head of a level, what its rows hold. `center` and `size` are the two halves of a `box`."""
    levels_joined: bool = False
    """Each head holds the rows of all the levels, one after another."""

    anchors: tuple[tuple[tuple[Positive, Positive], ...], ...] | None = None
    """For each level, `[width, height]` pairs in input pixels. A cell has a row for each."""
    rows_per_cell: _RowCount | tuple[_RowCount, ...] = 1
    """Without `anchors`, a cell has so many rows: one number, or one for each level. The cell is their anchor."""
    row_order: Literal["by_cell", "by_anchor"] = "by_cell"
    """In a flattened level, whether the rows of one cell lie together, or those of one anchor."""
    cell_offset: float = 0.5
    """Where a row's point lies in its cell, in cells."""
    cell_spacing: Literal["stride", "floor"] = "stride"
    """`floor` puts the cells `input size // grid size` pixels apart, as torchvision does."""

    box_coding: BoxCoding
    """How a row's four codes make its box. With `tanh_sigmoid` and no `anchors`, its anchor is the whole input."""
    box_order: Literal["xywh", "yxhw"] | None = None
    """With `yxhw`, each pair of codes has y before x, and so has each keypoint."""
    box_unit: BoxUnit = "stride"
    """The unit in which distances and offsets are measured."""
    box_step: Positive = 1.0
    """How many of `box_unit` a code of 1 stands for."""
    variances: tuple[Positive, Positive, Positive, Positive] = (1.0, 1.0, 1.0, 1.0)
    """What the codes for x, y, w and h are multiplied by first, whatever the `box_order`."""
    reg_max: Count = 1
    """The DFL bins for each code. If there are several, the code is the mean bin under their softmax."""
    keypoint_origin: KeypointOrigin | None = None
    """What keypoints measure from. By default that is their row's `point`, in steps.

    With `box` it is their box's top left corner, in its sides. With `input` the graph has decoded them, to pixels and
    probabilities, and they come in one head for all the levels: `[N, keypoints, values, rows]`.
    """
    keypoint_scale: Positive = 1.0
    """What a keypoint's codes are multiplied by, beside the variances."""
    keypoint_offset: float = 0.0
    """A keypoint lies `code * variance * keypoint_scale + keypoint_offset` units from its origin."""
    angle_coding: Literal["radians", "sigmoid"] = "radians"
    """With `sigmoid`, the angle is `(sigmoid(code) - 1/4) * pi`."""

    score_activation: ScoreActivation = "none"
    """A sigmoid applies to `objectness` and to keypoints' scores too."""
    background_class: Annotated[int, Between(-1)] | None = None
    """The class that is never a detection. -1 is the last."""
    geometric_mean: bool = False
    """The score is the square root of the class's times the objectness."""
    objectness_weight: Annotated[float, Between(0.1, 0.9)] | None = None
    """The score is `objectness^weight * class^(1 - weight)`. A weight of 0.5 is the `geometric_mean`."""

    def lay_out(self) -> Iterator[Layout]:
        """Yield the levels as rows and then as grids, or else joined. A head of keypoints alone may be left out."""
        self._check_fields()
        arrangements = [as_one_run] if self.levels_joined else [as_rows, as_grids]
        for arrange in arrangements:
            is_flattened = arrange is not as_grids
            grids = self._list_grids(by_cell=is_flattened and self.row_order == "by_cell")
            priors = Priors(grids)
            for columns, joined_rows in self._list_exports(grids):
                yield Layout(
                    **self._place_with_extras(columns, arrange(grids), self.reg_max, joined_rows=joined_rows),
                    coding=Coding[self.box_coding.upper()],
                    priors=priors,
                    code_scales=self.variances,
                    y_first=self.box_order == "yxhw",
                    keypoint_rule=self._keypoint_rule,
                    angle_rule=SIGMOID_ANGLE if self.angle_coding == "sigmoid" else AngleRule(),
                    activation=Activation[self.score_activation.upper()],
                    background=resolve_background(self.background_class, self.num_classes),
                    objectness_weight=0.5 if self.geometric_mean else self.objectness_weight,
                    usually_channels_last=is_flattened,
                    shaping_fields=("input_size", "strides", "columns", "num_classes", *self._extra_fields),
                )

    @property
    def _keypoint_rule(self) -> KeypointRule:
        origin = self.keypoint_origin or "point"
        variance_x, variance_y = (1, 1) if origin == "input" else self.variances[:2]
        return KeypointRule(
            scale_x=variance_x * self.keypoint_scale,
            scale_y=variance_y * self.keypoint_scale,
            offset=self.keypoint_offset,
            origin=origin,
            y_first=self.box_order == "yxhw",
        )

    def _list_exports(self, grids: Sequence[Grid]) -> Iterator[tuple[Columns, int]]:
        """Yield each export's columns for a level, and the rows of any head that holds all the levels' keypoints."""
        without_keypoints = [head for head in self.columns if head != _KEYPOINTS_ALONE]
        if self.keypoint_origin == "input":
            yield without_keypoints, sum(grid.rows for grid in grids)
        else:
            yield self.columns, 0
        if _KEYPOINTS_ALONE in self.columns:
            yield without_keypoints, 0

    def _list_default_anchors(self) -> list[list[tuple[int, int]]]:
        counts = self.rows_per_cell
        if not isinstance(counts, tuple):
            counts = (counts,) * len(self.strides)
        if self.box_coding == "tanh_sigmoid":  # A sigmoid's share of one cell would hold no object.
            return [[(self.input_size.width, self.input_size.height)] * count for count in counts]
        return [[(stride, stride)] * count for stride, count in zip(self.strides, counts, strict=True)]

    def _list_grids(self, *, by_cell: bool) -> list[Grid]:
        anchors = self.anchors or self._list_default_anchors()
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
        self._check_score_fields(names)
        self._check_box_fields(names)
        level_count = 1 if self.levels_joined else len(self.strides)
        head_count = len(self.columns) * level_count
        if head_count > MAX_HEADS:
            reject_columns(f"and strides make {head_count} heads, but there may be at most {MAX_HEADS}")
        if self.anchors is not None and self.rows_per_cell != 1:
            raise BadArgumentError("Give anchors or rows_per_cell, but not both.", "rows_per_cell")
        if isinstance(self.rows_per_cell, tuple) and len(self.rows_per_cell) != len(self.strides):
            message = f"rows_per_cell has {len(self.rows_per_cell)} levels, but strides has {len(self.strides)}."
            raise BadArgumentError(message, "rows_per_cell")

    def _check_score_fields(self, names: set[str]) -> None:
        for field in ("geometric_mean", "objectness_weight"):
            if getattr(self, field) and "objectness" not in names:
                reject_columns(f"has no 'objectness', which {field} needs")
        if self.geometric_mean and self.objectness_weight:
            raise BadArgumentError("Give geometric_mean or objectness_weight, but not both.", "objectness_weight")

    def _check_box_fields(self, names: set[str]) -> None:
        if "center" in names and self.box_coding == "distances":
            reject_columns("has 'center' and 'size', but distances need a 'box'")
        if self.keypoint_origin == "input" and _KEYPOINTS_ALONE not in self.columns:
            reject_columns("must have 'keypoints' in a list of its own if keypoint_origin is 'input'")
        if self.keypoint_origin == "box" and self.rotated:
            raise BadArgumentError("A rotated box has no top left corner for keypoint_origin 'box'.", "keypoint_origin")
