"""Read the rows of a YOLO label file. Each is a class, and then a box, a polygon, four corners or a pose."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from boxwright import BadArgumentError
from boxwright.core.errors import describe_value
from boxwright.specs.families.decoded import MAX_NAMED_CLASSES
from boxwright_cli.evaluation.annotations.files import read_text

_SLACK = 0.1
"""The fraction of the image by which a centre or a corner may leave it."""
_POSE_HINT = "If these are poses, give a data.yaml with their kpt_shape"


class Row(NamedTuple):
    class_id: int
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2, as fractions of the image."""


class LabelFile(NamedTuple):
    rows: list[Row]
    repeats: int
    """How many lines were left out, since an earlier one has the same numbers."""


@dataclass(frozen=True)
class RowFormat:
    """What a dataset's rows mean. Their values never decide that, since a polygon can look like a pose."""

    names: Mapping[int, str] | None
    keypoint_values: Collection[int]
    """How many numbers may follow the box of a pose. If there is no such count, a long row is a polygon."""

    @classmethod
    def of(
        cls, names: Mapping[int, str] | None, kpt_shape: Sequence[int] | None, num_keypoints: int | None
    ) -> "RowFormat":
        """The labels' own `kpt_shape` comes first. Without it, a pose model's keypoints have 2 or 3 numbers each."""
        if kpt_shape:
            return cls(names, [math.prod(kpt_shape)])
        return cls(names, [2 * num_keypoints, 3 * num_keypoints] if num_keypoints else [])

    def read_file(self, path: Path) -> LabelFile:
        rows: dict[tuple[float, ...], Row] = {}
        count = 0
        for line_number, line in enumerate(read_text(path).split("\n"), 1):
            if not line.strip():
                continue
            try:
                numbers = tuple(map(_read_number, line.split()))
                rows[numbers] = Row(self._read_class(numbers[0]), self._read_box(numbers[1:]))
            except ValueError as error:
                raise BadArgumentError(f"{path}, line {line_number}: {error}.") from None
            count += 1
        return LabelFile(list(rows.values()), count - len(rows))

    def _read_class(self, number: float) -> int:
        if number.is_integer() and int(number) in (self.names or range(MAX_NAMED_CLASSES)):
            return int(number)
        wanted = f"one of the {len(self.names)} named classes" if self.names else "a class"
        raise ValueError(f"{number:g} is not {wanted}")

    def _read_box(self, values: Sequence[float]) -> tuple[float, float, float, float]:
        if len(values) == 4 or len(values) - 4 in self.keypoint_values:
            return _read_centered_box(*values[:4])
        length = f"it has {len(values) + 1} numbers"
        if self.keypoint_values:
            counts = " or ".join(str(5 + count) for count in self.keypoint_values)
            raise ValueError(f"{length}, but by kpt_shape or the model's keypoints, a pose has {counts}")
        if len(values) < 6:
            raise ValueError(f"{length}, but a label is a class, and then x, y, width and height")
        if len(values) % 2:
            raise ValueError(f"{length}, which is neither a box nor a polygon. {_POSE_HINT}")
        if not _are_fractions(values):
            raise ValueError(f"its coordinates must be fractions of the image, from 0 to 1. {_POSE_HINT}")
        xs = values[::2]
        ys = values[1::2]
        return min(xs), min(ys), max(xs), max(ys)


def _read_centered_box(x: float, y: float, width: float, height: float) -> tuple[float, float, float, float]:
    if min(width, height) < 0:
        raise ValueError("its box has a negative size")
    if not _are_fractions([x, y, width / 2, height / 2]):
        raise ValueError("its coordinates must be fractions of the image, from 0 to 1")
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _are_fractions(values: Sequence[float]) -> bool:
    return min(values) >= -_SLACK and max(values) <= 1 + _SLACK


def _read_number(word: str) -> float:
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{describe_value(word)} is not a number")
    return number
