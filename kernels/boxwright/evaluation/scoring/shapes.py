"""Keep what the AP of masks and of keypoints needs, and no more."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from boxwright.core.detections import Detections
from boxwright.core.errors import BadArgumentError, describe_value, naming_source
from boxwright.core.masks import Masks, parse_masks
from boxwright.core.tensors import Array
from boxwright.core.validation import Index, parser_for
from boxwright.datasets.dataset import Dataset, LabeledImage, LabeledObject
from boxwright.evaluation.coco import Averages, average_curves, compute_curves, import_coco_library
from boxwright.evaluation.records import ImageRecord, add_field

_MAX_POSES = 20  # COCO counts this many detections of a class in an image.
_MIN_IOU = 0.5  # COCO matches nothing under this.
_MAX_POLYGON_REACH = 4  # This is in multiples of the image's longer side.


class ShapeRecords:
    """Each image's records for masks and for keypoints, where both the detections and the dataset have them."""

    def __init__(self, dataset: Dataset) -> None:
        objects = [item for image in dataset.images for item in image.objects]
        self._has_masks = any(item.segmentation for item in objects)
        self._has_keypoints = any(item.keypoints for item in objects)
        self._records: dict[str, dict[LabeledImage, ImageRecord]] = defaultdict(dict)

    def add(self, image: LabeledImage, record: ImageRecord, found: Detections) -> None:
        """Keep an image's shapes, given the record of its boxes and the detections that it was made from."""
        with naming_source(f"The annotations of {describe_value(image.file_name)}", TypeError, LookupError):
            if self._has_masks and found.masks is not None:
                self._records["masks"][image] = _with_masks(image, record, found.masks)
            if self._has_keypoints and found.keypoints is not None:
                self._records["keypoints"][image] = _with_keypoints(image, record, found.keypoints)

    def average(self, images: Sequence[LabeledImage]) -> dict[str, Averages]:
        """Return COCO's averages over these images, for `masks` and for `keypoints`."""
        averages = {}
        for kind, records in self._records.items():
            chosen = [records[image] for image in images if image in records]
            averages[kind] = average_curves(list(compute_curves(chosen)))
        return averages


def find_first_of_each_class(class_ids: Array, limit: int) -> Array:
    """Return the indices, ascending, of the first `limit` entries of each class."""
    order = class_ids.argsort(kind="stable")
    ordered = class_ids[order]
    ranks = np.arange(len(order)) - ordered.searchsorted(ordered)
    return np.sort(order[ranks < limit])


def _with_masks(image: LabeledImage, record: ImageRecord, masks: Masks) -> ImageRecord:
    """A mask that could match nothing is not kept. An object with no mask counts as a crowd region."""
    if len(masks) and masks.size != (image.height, image.width):
        height, width = masks.size
        raise BadArgumentError(f"the image is {image.width} by {image.height}, but a mask is {width} by {height}.")
    truth = record.truth.copy()
    truth["crowd"] |= np.array([not item.segmentation for item in image.objects], bool)
    truth["ignored"] = truth["crowd"]
    true_masks = [_encode_mask(item, image.height, image.width) for item in image.objects]
    found_masks = masks.to_coco()
    is_near = np.zeros(len(found_masks), bool)
    if true_masks and found_masks:
        is_crowd = truth["crowd"].astype(int).tolist()
        overlaps = np.asarray(import_coco_library().mask.iou(found_masks, true_masks, is_crowd))
        is_same_class = record.detections["class_id"][:, None] == truth["class_id"]
        is_near = ((overlaps >= _MIN_IOU) & is_same_class).any(axis=1)
    near_masks = [mask if is_kept else None for mask, is_kept in zip(found_masks, is_near, strict=True)]
    detections = _add_object_field(record.detections, "segmentation", near_masks)
    return replace(record, detections=detections, truth=_add_object_field(truth, "segmentation", true_masks))


def _encode_mask(item: LabeledObject, height: int, width: int) -> dict[str, Any]:
    """Return an object's mask as compressed run lengths. The library trusts its input, so that is checked here."""
    x1, y1, x2, y2 = item.box
    segmentation = item.segmentation or [[x1, y1, x2, y1, x2, y2, x1, y2]]
    if isinstance(segmentation, list):
        return _encode_polygons(segmentation, height, width)
    if list(segmentation["size"]) != [height, width]:
        raise BadArgumentError("a segmentation's size is not the image's height and width.")
    if isinstance(segmentation["counts"], str):
        return dict(parse_masks([segmentation], "segmentation").to_coco()[0])
    counts = parser_for(tuple[Index, ...])(segmentation["counts"], "segmentation.counts")
    if sum(counts) != height * width:
        raise BadArgumentError("a segmentation's counts do not add up to the image's pixels.")
    run_lengths = {"size": [height, width], "counts": list(counts)}
    return dict(import_coco_library().mask.frPyObjects(run_lengths, height, width))


def _encode_polygons(coordinates: list[Any], height: int, width: int) -> dict[str, Any]:
    polygons = [np.reshape(polygon, (-1, 2)).astype(float) for polygon in coordinates]
    if not all((np.abs(polygon) <= _MAX_POLYGON_REACH * max(height, width)).all() for polygon in polygons):
        raise BadArgumentError("a polygon lies far outside the image.")
    parts = [polygon.ravel().tolist() for polygon in polygons if len(polygon) > 2]
    empty_triangle = [0.0] * 6
    library = import_coco_library().mask
    return dict(library.merge(library.frPyObjects(parts or [empty_triangle], height, width)))


def _with_keypoints(image: LabeledImage, record: ImageRecord, keypoints: Array) -> ImageRecord:
    """Only the best 20 poses of a class count, unless the image has more objects than that."""
    num_keypoints = keypoints.shape[1]
    pose_length = 3 * num_keypoints
    true_poses = [np.array(item.keypoints or [0] * pose_length, float).ravel() for item in image.objects]
    for pose in true_poses:
        if len(pose) != pose_length:
            message = f"keypoints has {len(pose)} numbers, but the detector has {num_keypoints} points of 3."
            raise BadArgumentError(message)
    limit = _MAX_POSES if record.num_objects <= _MAX_POSES else len(keypoints)
    kept = find_first_of_each_class(record.detections["class_id"], limit)
    visible_keypoints = np.pad(keypoints[kept], ((0, 0), (0, 0), (0, 1)), constant_values=1)
    found_poses = list(visible_keypoints.reshape(-1, pose_length))
    detections = _add_object_field(record.detections[kept], "keypoints", found_poses)
    return replace(record, detections=detections, truth=_add_object_field(record.truth, "keypoints", true_poses))


def _add_object_field(rows: Array, name: str, values: Sequence[object]) -> Array:
    return add_field(rows, name, np.fromiter(values, object, len(rows)))
