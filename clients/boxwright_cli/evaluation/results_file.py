"""Detections that something else has saved, as a COCO results file."""

import json
import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boxwright import BadArgumentError, Detections
from boxwright.base.arrays import Array
from boxwright.base.fields import read
from boxwright.diagnosis.notices import Notice
from boxwright.errors import describe_value, naming_source
from boxwright.evaluation.coco import import_library
from boxwright.evaluation.matching import compare
from boxwright.evaluation.true_boxes import TrueBoxes
from boxwright.specs.spec import Spec
from boxwright.wire.masks import read_masks
from boxwright_cli.evaluation.annotations.coco import check_bboxes, is_number, read_id
from boxwright_cli.evaluation.annotations.dataset import Dataset, Id, LabelledImage
from boxwright_cli.evaluation.pairing import Classes, Pair, fold_name, pair_classes
from boxwright_cli.evaluation.shapes import find_first_of_each_class
from boxwright_cli.evaluation.sources import Seen, Settings, Source, index_names, pick_image, refuse_rotated

_COLUMNS = 7  # the bbox, the score, and the positions of the image's and the category's ids


class ResultsFile(Source):
    """As in COCO's own code, an image that is not in the file had no detections, and the cap is for each class."""

    lacked = "results"

    def __init__(self, path: Path, spec: Spec | None, settings: Settings, skip_absent: bool) -> None:
        self.path, self.spec, self._settings, self._skip_absent = path, spec, settings, skip_absent
        self._numbers, self._image_ids, self._category_ids = array("d"), dict[Id, int](), dict[Id, int]()
        self._masks: list[tuple[Any, Any]] = []
        self._points: list[Array] = []
        with naming_source(str(path)):
            table = json.loads(path.read_bytes(), object_hook=self._take)
            if not isinstance(table, list) or any(item is not ... for item in table):
                raise BadArgumentError("it must be a list of COCO results, with image_id, category_id, bbox and score.")
            if {len(self._masks), len(self._points)} - {0, len(table)} or len({*map(len, self._points)}) > 1:
                raise BadArgumentError("its results do not all have the same masks or key points.")
        self._rows = np.frombuffer(self._numbers).reshape(-1, _COLUMNS)

    def _take(self, node: dict[str, Any]) -> Any:
        """Pack each result as it is parsed, since half a million would not fit as objects."""
        if "score" not in node or "image_id" not in node:
            return node
        if "rotated_box" in node or "rbox" in node:
            raise refuse_rotated()
        field = f"result {len(self._numbers) // _COLUMNS + 1}"
        try:
            if isinstance(mask := node.get("segmentation"), dict):
                self._masks.append((tuple(mask["size"]), mask["counts"]))
            if node.get("keypoints"):
                self._points.append(np.array(node["keypoints"], np.float32).reshape(-1, 3))
            numbers = [*map(float, node.get("bbox") or self._find_bbox(field)), float(node["score"])]
        except (TypeError, ValueError, LookupError, OverflowError):
            numbers = []
        if len(numbers) != 5 or not math.isfinite(sum(numbers)) or min(numbers[2:4]) < 0:
            raise BadArgumentError(
                f"{field} must have a score, a bbox of x, y, width and height, and any shapes as COCO's."
            )
        for ids, name in ((self._image_ids, "image_id"), (self._category_ids, "category_id")):
            numbers.append(ids.setdefault(read_id(node.get(name), f"{field}'s {name}"), len(ids)))
        self._numbers.extend(numbers)
        return ...

    def _find_bbox(self, field: str) -> Any:
        if self._masks:
            return import_library().mask.toBbox(self._to_masks([-1], field).to_coco()[0])
        low, high = self._points[-1][:, :2].min(axis=0), self._points[-1][:, :2].max(axis=0)
        return [*low, *(high - low)]

    def _to_masks(self, positions: Sequence[int], field: str) -> Any:
        return read_masks([dict(zip(("size", "counts"), self._masks[at], strict=True)) for at in positions], field)

    def attach(self, dataset: Dataset) -> None:
        with naming_source(str(self.path)):
            owners, class_ids = list(self._find_images(dataset)), self._find_classes(dataset)
        self._class_ids, owner_of = np.array(class_ids, int)[self._rows[:, 6].astype(int)], self._rows[:, 5].astype(int)
        self._positions: dict[LabelledImage, list[Array]] = defaultdict(list)
        for image, own in zip(owners, np.split(owner_of.argsort(), np.bincount(owner_of).cumsum()), strict=False):
            self._positions[image].append(own)
        absent = {image for image in dataset.images if image not in self._positions}
        self.places = {image: self.path for image in dataset.images if not (self._skip_absent and image in absent)}
        sizes = np.reshape([(image.width, image.height) for image in owners], (-1, 2))
        self.notices = check_bboxes(self.path, self._rows[:, :4], sizes[owner_of])
        if not self._skip_absent and (missed := sum(bool(image.objects) for image in absent)):
            message = f"{missed:,} of the images with objects are not in it, so all those are missed"
            self.notices.append(
                Notice("absent_images", f"{self.path}: {message}. If they were not run, add --skip-absent.")
            )

    def _find_images(self, dataset: Dataset) -> Iterator[LabelledImage]:
        """Without COCO's ids, a result names its photo, as a number if that is its name."""
        by_id, by_name = {image.id: image for image in dataset.images}, index_names(dataset.images)
        by_number: dict[Id, set[LabelledImage]] = {int(name): own for name, own in by_name.items() if name.isdecimal()}
        has_ids = self._image_ids.keys() <= by_id.keys()
        for key in self._image_ids:
            named = {by_id[key]} if has_ids else by_name.get(str(key)) or by_number.get(key, set())
            stray = key if named or key not in by_id else next(one for one in self._image_ids if one not in by_id)
            with naming_source(f"image_id {describe_value(stray)}"):
                yield pick_image(named, "Give the whole file_name.")

    def _find_classes(self, dataset: Dataset) -> list[int]:
        """Set `classes`, and return the class of each category_id. One in text may be a category's name."""
        has_ids = dataset.lists_all or all(is_number(one.id) for one in dataset.categories)
        if not has_ids and any(isinstance(key, int) for key in self._category_ids):
            if not self.spec or not all(key in range(self.spec.num_classes) for key in self._category_ids):
                raise BadArgumentError("VOC has no ids, so each category_id must be a name, or a class of --detector.")
            self.classes = pair_classes(self.spec, dataset)
            return list(map(int, self._category_ids))
        labels = [one.name or str(one.id) for one in dataset.categories]
        pairs = [Pair(one.id, one.name, at, None, "id") for at, one in enumerate(dataset.categories)]
        self.classes, class_ids = Classes(pairs, labels), []
        by_id, by_name = self.classes.of_category, {fold_name(label): at for at, label in enumerate(labels)}
        for key in self._category_ids:
            if (class_id := by_id.get(key, by_name.get(fold_name(key)) if isinstance(key, str) else None)) is None:
                if dataset.lists_all:
                    raise BadArgumentError(f"it has category_id {describe_value(key)}, but the annotations have not.")
                class_id = len(labels)
                labels.append(str(key))
            class_ids.append(class_id)
        return class_ids

    def evaluate(self, images: Sequence[LabelledImage], truth: list[dict[str, Any]]) -> Iterator[Seen]:
        at = np.sort(np.concatenate(self._positions[images[0]] or [np.empty(0, int)]))
        at = at[np.argsort(-self._rows[at, 4], kind="stable")]
        kept = at[find_first_of_each_class(self._class_ids[at], self._settings.max_detections)]
        shapes: dict[str, Any] = {"masks": self._to_masks(kept.tolist(), "segmentation")} if self._masks else {}
        if self._points:
            shapes["keypoints"] = np.reshape([self._points[one] for one in kept], (-1, *self._points[0].shape))[..., :2]
        rows, checked = self._rows[kept], read(TrueBoxes, truth[0])
        checked.check("truth")
        boxes = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]])
        found = Detections(boxes, rows[:, 4], self._class_ids[kept], len(kept) < len(at), **shapes)
        with np.errstate(all="ignore"):
            yield Seen(*[compare(found, checked, self._settings.match_iou)] * 2)
