"""Read a COCO results file into arrays."""

import json
import math
from array import array
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from boxwright import BadArgumentError, Masks
from boxwright.core.errors import naming_source
from boxwright.core.masks import parse_masks
from boxwright.core.tensors import Array
from boxwright.evaluation.coco import import_library
from boxwright_cli.evaluation.annotations.coco import read_id
from boxwright_cli.evaluation.annotations.dataset import Id
from boxwright_cli.evaluation.sources import refuse_rotated

_COLUMNS = 7  # the bbox, the score, and the positions of the image's and the category's keys


class ImageKey(NamedTuple):
    """What a result says of its image."""

    image_id: Id
    file_name: str | None

    @property
    def is_ultralytics(self) -> bool:
        """Whether the id is only the photo's name, as a number if it can be one."""
        stem = PurePosixPath(self.file_name or "").stem
        return bool(stem) and str(self.image_id) in (stem, stem.lstrip("0") or "0")


class ResultsTable:
    """A file's `N` results, as parallel arrays in its own order and in float64."""

    bboxes: Array
    """`[N, 4]`: x, y, width and height."""
    scores: Array
    image_keys: list[ImageKey]
    image_of: Array
    """`[N]`: each result's position in `image_keys`."""
    category_keys: list[Id]
    category_of: Array
    """`[N]`: each result's position in `category_keys`."""

    def __init__(self, path: Path) -> None:
        self._numbers = array("d")
        self._image_positions: dict[ImageKey, int] = {}
        self._category_positions: dict[Id, int] = {}
        self._masks: list[tuple[Any, Any]] = []
        self._keypoints: list[Array] = []
        with naming_source(str(path)):
            table = json.loads(path.read_bytes(), object_hook=self._take)
            if not isinstance(table, list) or any(item is not ... for item in table):
                raise BadArgumentError("it must be a list of COCO results, with image_id, category_id, bbox and score.")
            if {len(self._masks), len(self._keypoints)} - {0, len(table)} or len({*map(len, self._keypoints)}) > 1:
                raise BadArgumentError("its results do not all have the same masks or key points.")
        rows = np.frombuffer(self._numbers).reshape(-1, _COLUMNS)
        self.bboxes = rows[:, :4]
        self.scores = rows[:, 4]
        self.image_keys = list(self._image_positions)
        self.image_of = rows[:, 5].astype(np.int32)
        self.category_keys = list(self._category_positions)
        self.category_of = rows[:, 6].astype(np.int32)

    @property
    def is_ultralytics(self) -> bool:
        """Whether it names its images as Ultralytics' `predictions.json` has since 2025."""
        return bool(self.image_keys) and all(key.is_ultralytics for key in self.image_keys)

    @property
    def has_masks(self) -> bool:
        return bool(self._masks)

    @property
    def num_keypoints(self) -> int | None:
        return len(self._keypoints[0]) if self._keypoints else None

    def corners(self, rows: Array) -> Array:
        """Return `[K, 4]`: x1, y1, x2, y2."""
        bboxes = self.bboxes[rows]
        return np.hstack([bboxes[:, :2], bboxes[:, :2] + bboxes[:, 2:]])

    def shapes(self, rows: Array) -> dict[str, Any]:
        """Return any `masks` and `keypoints` of some results, as `Detections` takes them."""
        shapes: dict[str, Any] = {}
        if self._masks:
            shapes["masks"] = self._read_masks(rows.tolist(), "segmentation")
        if self._keypoints:
            keypoints = np.reshape([self._keypoints[row] for row in rows], (-1, *self._keypoints[0].shape))
            shapes["keypoints"] = keypoints[..., :2]
        return shapes

    def _take(self, node: dict[str, Any]) -> Any:
        """Pack each result as it is parsed, since half a million would not fit as objects."""
        if "score" not in node or "image_id" not in node:
            return node
        if "rotated_box" in node or "rbox" in node:
            raise refuse_rotated()
        field = f"result {len(self._numbers) // _COLUMNS + 1}"
        self._numbers.extend(self._take_values(node, field))
        file_name = node.get("file_name")
        image_id = read_id(node["image_id"], f"{field}'s image_id")
        image_key = ImageKey(image_id, file_name if isinstance(file_name, str) else None)
        category_key = read_id(node.get("category_id"), f"{field}'s category_id")
        self._numbers.append(self._image_positions.setdefault(image_key, len(self._image_positions)))
        self._numbers.append(self._category_positions.setdefault(category_key, len(self._category_positions)))
        return ...

    def _take_values(self, node: dict[str, Any], field: str) -> list[float]:
        """Keep a result's mask and keypoints, and return its bbox and its score."""
        try:
            mask = node.get("segmentation")
            if isinstance(mask, dict):
                self._masks.append((tuple(mask["size"]), mask["counts"]))
            if node.get("keypoints"):
                self._keypoints.append(np.array(node["keypoints"], np.float64).reshape(-1, 3))
            numbers = [*map(float, node.get("bbox") or self._find_last_bbox(field)), float(node["score"])]
        except (TypeError, ValueError, LookupError, OverflowError):
            numbers = []
        if len(numbers) != 5 or not math.isfinite(sum(numbers)) or min(numbers[2:4]) < 0:
            raise BadArgumentError(
                f"{field} must have a score, a bbox of x, y, width and height, and any shapes as COCO's."
            )
        return numbers

    def _find_last_bbox(self, field: str) -> Any:
        if self._masks:
            return import_library().mask.toBbox(self._read_masks([-1], field).to_coco()[0])
        low = self._keypoints[-1][:, :2].min(axis=0)
        high = self._keypoints[-1][:, :2].max(axis=0)
        return [*low, *(high - low)]

    def _read_masks(self, rows: Sequence[int], field: str) -> Masks:
        return parse_masks([dict(zip(("size", "counts"), self._masks[row], strict=True)) for row in rows], field)
