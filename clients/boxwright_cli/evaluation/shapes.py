"""Keep what the AP of masks and of key points needs, and no more."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from boxwright import BadArgumentError, Detections, Masks
from boxwright.core.errors import describe_value, naming_source
from boxwright.core.masks import parse_masks
from boxwright.core.tensors import Array
from boxwright.core.validation import Index, parser_for
from boxwright.evaluation.coco import class_curves, import_library
from boxwright.evaluation.records import ImageRecord, add_field
from boxwright.evaluation.summary import average
from boxwright_cli.evaluation.annotations.dataset import Dataset, LabelledImage, TrueObject

_read_counts = parser_for(tuple[Index, ...])
_MAX_POSES, _MIN_IOU = 20, 0.5  # as COCO has them


class Shapes:
    """The records of whichever of the two both the detections and the annotations have."""

    def __init__(self, dataset: Dataset) -> None:
        objects = [one for image in dataset.images for one in image.objects]
        self._has_masks, self._has_points = (
            any(one.segmentation for one in objects),
            any(one.keypoints for one in objects),
        )
        self._records: dict[str, dict[LabelledImage, ImageRecord]] = defaultdict(dict)

    def add(self, image: LabelledImage, record: ImageRecord, found: Detections) -> None:
        with naming_source(f"The annotations of {describe_value(image.file_name)}", TypeError, LookupError):
            if self._has_masks and found.masks is not None:
                self._records["masks"][image] = _with_masks(image, record, found.masks)
            if self._has_points and found.keypoints is not None:
                self._records["keypoints"][image] = _with_points(image, record, found.keypoints)

    def average(self, images: Sequence[LabelledImage]) -> dict[str, dict[str, float | None]]:
        """Return COCO's averages over these images, for `masks` and for `keypoints`."""
        averages = {}
        for kind, records in self._records.items():
            chosen = [records[image] for image in images if image in records]
            averages[kind] = average(list(class_curves(chosen)))
        return averages


def find_first_of_each_class(class_ids: Array, most: int) -> Array:
    """Return the positions, ascending, of up to so many of each class."""
    order = class_ids.argsort(kind="stable")
    ordered = class_ids[order]
    return np.sort(order[np.arange(len(order)) - ordered.searchsorted(ordered) < most])


def _with_masks(image: LabelledImage, record: ImageRecord, masks: Masks) -> ImageRecord:
    """A mask that could match nothing is not kept. An object with no mask is neither missed nor false."""
    size, truth = (image.height, image.width), record.truth.copy()
    if len(masks) and masks.size != size:
        raise BadArgumentError(
            f"the image is {size[1]} by {size[0]}, but a mask is {masks.size[1]} by {masks.size[0]}."
        )
    truth["crowd"] |= np.array([not one.segmentation for one in image.objects], bool)
    truth["ignored"] = truth["crowd"]
    true_masks, found = [_encode(one, *size) for one in image.objects], masks.to_coco()
    is_near = np.zeros(len(found), bool)
    if true_masks and found:
        overlaps = np.asarray(import_library().mask.iou(found, true_masks, truth["crowd"].astype(int).tolist()))
        is_near = ((overlaps >= _MIN_IOU) & (record.detections["class_id"][:, None] == truth["class_id"])).any(axis=1)
    near = [mask if is_kept else None for mask, is_kept in zip(found, is_near, strict=True)]
    detections = _add_objects(record.detections, "segmentation", near)
    return replace(record, detections=detections, truth=_add_objects(truth, "segmentation", true_masks))


def _encode(one: TrueObject, height: int, width: int) -> dict[str, Any]:
    """Return a true mask as compressed run lengths. The library trusts its input, so that is checked here."""
    library, (x1, y1, x2, y2) = import_library().mask, one.box
    if isinstance(given := one.segmentation or [[x1, y1, x2, y1, x2, y2, x1, y2]], list):
        polygons = [np.reshape(polygon, (-1, 2)).astype(float) for polygon in given]
        if not all((np.abs(polygon) <= 4 * max(height, width)).all() for polygon in polygons):
            raise BadArgumentError("a polygon lies far outside the image.")
        parts = [polygon.ravel().tolist() for polygon in polygons if len(polygon) > 2] or [[0.0] * 6]
        return dict(library.merge(library.frPyObjects(parts, height, width)))
    if list(given["size"]) != [height, width]:
        raise BadArgumentError("a segmentation's size is not the image's height and width.")
    if isinstance(given["counts"], str):
        return dict(parse_masks([given], "segmentation").to_coco()[0])
    if sum(counts := _read_counts(given["counts"], "segmentation.counts")) != height * width:
        raise BadArgumentError("a segmentation's counts do not add up to the image's pixels.")
    return dict(library.frPyObjects({"size": [height, width], "counts": list(counts)}, height, width))


def _with_points(image: LabelledImage, record: ImageRecord, points: Array) -> ImageRecord:
    """Only the best 20 of a class count, unless the image has more objects than that."""
    true_points = [np.array(one.keypoints or [0] * 3 * points.shape[1], float).ravel() for one in image.objects]
    if odd := [len(own) for own in true_points if len(own) != 3 * points.shape[1]]:
        raise BadArgumentError(f"keypoints has {odd[0]} numbers, but the detector has {points.shape[1]} points of 3.")
    most = _MAX_POSES if record.num_objects <= _MAX_POSES else len(points)
    kept = find_first_of_each_class(record.detections["class_id"], most)
    found = list(np.pad(points[kept], ((0, 0), (0, 0), (0, 1)), constant_values=1).reshape(-1, 3 * points.shape[1]))
    detections = _add_objects(record.detections[kept], "keypoints", found)
    return replace(record, detections=detections, truth=_add_objects(record.truth, "keypoints", true_points))


def _add_objects(rows: Array, name: str, values: Sequence[object]) -> Array:
    return add_field(rows, name, np.fromiter(values, object, len(rows)))
