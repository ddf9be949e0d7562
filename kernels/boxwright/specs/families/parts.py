"""What several families have in common."""

from collections.abc import Sequence
from typing import Literal

from boxwright.errors import BadArgumentError
from boxwright.specs.columns import Run
from boxwright.specs.layout import MOST_HEADS
from boxwright.specs.priors import Grid

USUAL_STRIDES = (8, 16, 32)
OBJECTNESS, CLASSES = 4, 5
"""Where those lie in a YOLO's row, after the box's four codes."""

ScoreActivation = Literal["softmax", "sigmoid", "none"]


def check_levels(strides: Sequence[int], **by_level: Sequence[object]) -> None:
    """Refuse too many or too few levels, or another field that does not have one item for each."""
    if not 1 <= len(strides) <= MOST_HEADS:
        raise BadArgumentError(f"strides must have 1 to {MOST_HEADS} levels, not {len(strides)}.", "strides")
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
