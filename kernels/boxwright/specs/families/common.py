"""What several families have in common."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from boxwright.core.errors import BadArgumentError
from boxwright.core.validation import Between, Count
from boxwright.specs.layout import (
    ANY_LENGTH,
    MAX_HEADS,
    Columns,
    HeadShape,
    Prototypes,
    Run,
    place_columns,
    reject_columns,
)
from boxwright.specs.priors import Grid
from boxwright.specs.spec import Spec

USUAL_STRIDES = (8, 16, 32)
OBJECTNESS, CLASSES = 4, 5
"""Where those lie in a YOLO's row, after the box's four codes."""

ScoreActivation = Literal["softmax", "sigmoid", "none"]


def check_levels(strides: Sequence[int], **by_level: Sequence[object]) -> None:
    """Refuse too many or too few levels, or another field that does not have one item for each."""
    if not 1 <= len(strides) <= MAX_HEADS:
        raise BadArgumentError(f"strides must have 1 to {MAX_HEADS} levels, not {len(strides)}.", "strides")
    for name, values in by_level.items():
        if len(values) != len(strides):
            raise BadArgumentError(f"{name} has {len(values)} levels, but strides has {len(strides)}.", name)
    if not all(by_level.get("anchors", ())):
        raise BadArgumentError("anchors must have at least one pair for each level.", "anchors")


def check_background(background: int | None, num_classes: int) -> int | None:
    """Return the background's column. -1 stands for the last."""
    if background is not None and not max(background, 1) < num_classes:
        raise BadArgumentError(
            f"background_class is {background}, but num_classes is {num_classes}, and must count the background and "
            "at least one other class. If there is no background, set it to null.",
            "background_class",
        )
    return None if background is None else background % num_classes


def as_grids(grids: Sequence[Grid]) -> list[Run]:
    """Describe levels that come as they are, with a height and a width."""
    return [Run(f"stride {grid.stride}", grid.shape, len(grid.anchors) if grid.anchors else None) for grid in grids]


def as_rows(grids: Sequence[Grid]) -> list[Run]:
    """Describe levels that are each flattened to rows."""
    return [Run(f"stride {grid.stride}", (grid.rows,)) for grid in grids]


def as_one_run(grids: Sequence[Grid]) -> list[Run]:
    """Describe levels that are flattened, and then joined."""
    return [Run(grid=(sum(grid.rows for grid in grids),))]


PROTOTYPE_STRIDE = 4
"""The usual one."""
SIGMOID_ANGLE = math.pi, -math.pi / 4
"""The scale and the offset that take a sigmoid's value to radians."""

_FIELD_OF_COLUMN = {"mask_coefficients": "mask_channels", "keypoints": "keypoint_shape", "angle": "rotated"}


@dataclass(frozen=True, kw_only=True, eq=False)
class WithExtras(Spec):
    """Unless a spec names its columns, these follow a row's classes, in this order."""

    mask_channels: Count | None = None
    """The mask coefficients in a row. One more head then holds the prototypes, `[N, mask_channels, H, W]`."""
    keypoint_shape: tuple[Count, Annotated[int, Between(2, 3)]] | None = None
    """The key points in a row, and the values of each: x, y and perhaps a score."""
    rotated: bool | None = None
    """A row has an angle, by which its box is turned."""

    @property
    def extra_columns(self) -> list[str]:
        return [column for column, field in _FIELD_OF_COLUMN.items() if getattr(self, field)]

    def _place(self, columns: Columns, runs: Sequence[Run], bins: int = 1) -> dict[str, Any]:
        """Return the fields of a `Layout` that say where values lie, the prototypes among them."""
        widths = {"box": 4 * bins, "class_scores": self.num_classes, "mask_coefficients": self.mask_channels or 0}
        fields = place_columns(columns, widths | {"keypoints": math.prod(self.keypoint_shape or [0])}, runs)
        if self.mask_channels:
            fields["prototypes"] = Prototypes(len(fields["heads"]), Grid(self.input_size, PROTOTYPE_STRIDE).shape)
            fields["heads"].append(HeadShape(self.mask_channels, (ANY_LENGTH, ANY_LENGTH), name="the prototypes"))
        return fields | {"keypoint_shape": self.keypoint_shape, "num_classes": self.num_classes}

    def _check_extra_columns(self, names: set[str]) -> None:
        for column, field in _FIELD_OF_COLUMN.items():
            if (column in names) != bool(getattr(self, field)):
                raise reject_columns(f"must have {column!r} if the spec has {field}, and not otherwise")

    def _name_shaping_fields(self, *others: str) -> str:
        names = [*others, *(_FIELD_OF_COLUMN[column] for column in self.extra_columns)]
        return f"{', '.join(names[:-1])}{' and ' * (len(names) > 1)}{names[-1]}"
