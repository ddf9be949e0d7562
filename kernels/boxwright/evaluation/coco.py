"""COCO's precisions and recalls for boxes, masks and keypoints, from `faster-coco-eval`."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxwright.core.errors import import_extra
from boxwright.core.geometry import ious
from boxwright.core.numerics import runs
from boxwright.core.tensors import Array
from boxwright.evaluation.records import ImageRecord

Averages = dict[str, float | None]
"""COCO's figures by name, such as `AP50`. One that no ground truth bears on is None."""

_IOU_TYPES = {"segmentation": "segm", "keypoints": "keypoints"}
"""The library's name for each field that a record's rows may have beside their boxes."""
_NUM_COCO_KEYPOINTS = 17
_AREA_RANGES = ((0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10))
_NO_AREA = -1
"""An area outside every range, by which COCO's code ignores a ground-truth box and still matches it by IoU."""
_MIN_NEAR_IOU = 0.49
"""A little under the lowest IoU at which COCO matches."""
_EMPTY_IMAGE_ID = 2**31 - 1
_FALSE_POSITIVE = {"id": 1, "image_id": _EMPTY_IMAGE_ID, "category_id": 1, "bbox": [0, 0, 0, 0]}
_EMPTY_MASK = {"size": [1, 1], "counts": "1"}


class ClassCurves(NamedTuple):
    """One class's precisions and recalls, which are -1 where it has no ground truth.

    The axes are 10 IoUs from 0.5, 101 recalls, and the sizes: all, small, medium and large.
    """

    class_id: int
    num_objects: int
    precision: Array
    """`[IoUs, recalls, sizes]`. Masks and keypoints have only the first size."""
    recall: Array
    """`[IoUs, sizes]`."""


def import_coco_library() -> Any:
    """Return the module `faster_coco_eval`, or raise an error that names the extra which has it."""
    return import_extra("faster_coco_eval", "eval")


def compute_curves(records: Sequence[ImageRecord]) -> Iterator[ClassCurves]:
    """Yield each class's curves, over every detection: for masks or keypoints if the rows have them, or else boxes.

    A mask of None is one that matches nothing. Rows may have a `size`, which is the width and the height as a file
    gave them, since subtracting corners can change their last bit. To save memory, the library gets one class and
    size at a time.
    """
    if not records:
        return
    detections = _Rows.join([record.detections for record in records])
    truth = _Rows.join([record.truth for record in records])
    class_ids, counts = np.unique(truth.values["class_id"][~truth.values["ignored"]], return_counts=True)
    for class_id, count in zip(class_ids.tolist(), counts.tolist(), strict=True):
        problem = _ClassProblem(truth.of_class(class_id), detections.of_class(class_id))
        yield ClassCurves(class_id, count, *problem.solve())


def average_curves(curves: Sequence[ClassCurves]) -> Averages:
    """Return COCO's averages over classes. Only boxes have those by size."""
    precision = np.array([curve.precision for curve in curves]) if curves else np.empty((0, 10, 101, 4))
    by_size = zip(("AP_small", "AP_medium", "AP_large"), np.moveaxis(precision, -1, 0)[1:], strict=False)
    return {
        "AP": _average_known(precision[..., 0]),
        "AP50": _average_known(precision[:, 0, :, 0]),
        "AP75": _average_known(precision[:, 5, :, 0]),
        **{name: _average_known(values) for name, values in by_size},
        "AR": _average_known(np.array([curve.recall[:, 0] for curve in curves])),
    }


def _average_known(values: Array) -> float | None:
    known = values[values >= 0]
    return float(known.mean()) if known.size else None


class _Rows(NamedTuple):
    """The detections or the ground truth of several records, and the index of each row's image."""

    values: Array
    image_of: Array

    @classmethod
    def join(cls, parts: list[Array]) -> "_Rows":
        return cls(np.concatenate(parts), np.arange(len(parts), dtype=np.int32).repeat(list(map(len, parts))))

    def take(self, selection: Array) -> "_Rows":
        return _Rows(self.values[selection], self.image_of[selection])

    def of_class(self, class_id: int) -> "_Rows":
        return self.take(self.values["class_id"] == class_id)


class _ClassProblem:
    """One class's ground truth and detections, in the form that the library takes.

    Most detections are near no object, and only their places among the others matter. So scores become ranks, in
    COCO's own order, and each run of such false positives is one annotation, listed many times.
    """

    def __init__(self, truth: _Rows, detections: _Rows) -> None:
        fields = truth.values.dtype.names or ()
        self._shape_field = next((name for name in _IOU_TYPES if name in fields), None)
        detections = detections.take(np.argsort(-detections.values["score"], kind="stable"))
        if self._shape_field:
            is_near = np.array([shape is not None for shape in detections.values[self._shape_field]], bool)
        else:
            is_near, near_counts = _find_near(truth, detections)
            # The library lets a box take one detection, but a difficult one must take all that are on it.
            copies = np.where(_is_difficult(truth.values), near_counts, 1)
            truth = truth.take(np.arange(len(copies)).repeat(copies))
        ranks = 2.0 * (len(is_near) - is_near.cumsum()) + is_near

        truth_columns = {
            "area": np.where(_is_difficult(truth.values), _NO_AREA, truth.values["area"]),
            "iscrowd": truth.values["crowd"].astype(int),
        }
        self._sigmas = None
        if self._shape_field == "keypoints":
            poses = truth.values["keypoints"]
            truth_columns["num_keypoints"] = np.array([np.count_nonzero(pose[2::3]) for pose in poses])
            num_keypoints = len(poses[0]) // 3
            if num_keypoints != _NUM_COCO_KEYPOINTS:
                self._sigmas = [1 / num_keypoints] * num_keypoints  # Ultralytics has them so.

        image_ids = [*np.union1d(truth.image_of, detections.image_of).tolist(), _EMPTY_IMAGE_ID]
        self._images = [{"id": image_id, "height": 1, "width": 1} for image_id in image_ids]
        self._truth = self._annotate(truth, truth_columns)
        self._near = self._annotate(detections.take(is_near), {"score": ranks[is_near]})
        self._far_ranks = ranks[~is_near]
        self._far_areas = _to_bboxes(detections.values)[:, 2:].prod(axis=1)[~is_near]

    def solve(self) -> tuple[Array, Array]:
        """Return the `precision` and the `recall` of `ClassCurves`."""
        area_ranges = _AREA_RANGES[:1] if self._shape_field else _AREA_RANGES
        precisions, recalls = zip(*(self._solve_size(*bounds) for bounds in area_ranges), strict=True)
        return np.stack(precisions, axis=-1), np.stack(recalls, axis=-1)

    def _solve_size(self, min_area: float, max_area: float) -> tuple[Array, Array]:
        is_in_range = (self._far_areas >= min_area) & (self._far_areas <= max_area)
        ranks, run_of = np.unique(self._far_ranks[is_in_range], return_inverse=True)
        template = {**_FALSE_POSITIVE, "area": max_area}
        if self._shape_field:
            template["segmentation"] = _EMPTY_MASK
        far_runs = [{**template, "score": rank} for rank in ranks.tolist()]
        evaluator = import_coco_library().COCOeval_faster(
            self._make_dataset(self._truth),
            self._make_dataset([*self._near, *map(far_runs.__getitem__, run_of)]),
            _IOU_TYPES[self._shape_field] if self._shape_field else "bbox",
            print_function=lambda *_: None,
            kpt_oks_sigmas=self._sigmas,
        )
        evaluator.params.maxDets = [len(self._near) + len(self._far_ranks) + 1]
        evaluator.params.areaRng = [[min_area, max_area]]
        evaluator.evaluate()
        evaluator.accumulate()
        return evaluator.eval["precision"][:, :, 0, 0, 0], evaluator.eval["recall"][:, 0, 0, 0]

    def _make_dataset(self, annotations: list[dict[str, Any]]) -> Any:
        dataset = {"images": self._images, "categories": [{"id": 1}], "annotations": annotations}
        return import_coco_library().COCO(dataset)

    def _annotate(self, rows: _Rows, extra_columns: dict[str, Array]) -> list[dict[str, Any]]:
        bboxes = _to_bboxes(rows.values)
        columns = {
            "id": np.arange(len(bboxes)) + 1,
            "image_id": rows.image_of,
            "bbox": bboxes,
            "area": bboxes[:, 2] * bboxes[:, 3],
        }
        columns |= extra_columns
        if self._shape_field:
            columns[self._shape_field] = rows.values[self._shape_field]
        values = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True), category_id=1) for row in values]


def _is_difficult(truth: Array) -> Array:
    is_difficult: Array = truth["ignored"] & ~truth["crowd"]
    return is_difficult


def _find_near(truth: _Rows, detections: _Rows) -> tuple[Array, Array]:
    """Return whether each detection is near a ground-truth box, and how many detections each such box has near it.

    Two boxes are near if they could match at any of COCO's IoUs, or if one is a crowd region that the other touches.
    """
    is_near = np.zeros(len(detections.values), bool)
    near_counts = np.zeros(len(truth.values), int)
    firsts = truth.image_of.searchsorted(detections.image_of)
    ends = truth.image_of.searchsorted(detections.image_of, "right")
    for detection_rows, truth_rows in runs(firsts, ends - firsts):
        with np.errstate(all="ignore"):
            overlaps = ious(detections.values["box"][detection_rows].T, truth.values["box"][truth_rows].T)
        is_near_pair = overlaps > np.where(truth.values["crowd"][truth_rows], 0, _MIN_NEAR_IOU)
        is_near[detection_rows[is_near_pair]] = True
        np.add.at(near_counts, truth_rows[is_near_pair], 1)
    return is_near, near_counts


def _to_bboxes(rows: Array) -> Array:
    """Return `[K, 4]` in float64: x, y, width and height."""
    corners = rows["box"].astype(np.float64)
    sizes = rows["size"] if "size" in (rows.dtype.names or ()) else corners[:, 2:] - corners[:, :2]
    return np.hstack([corners[:, :2], sizes])
