"""COCO's precisions and recalls, from `faster-coco-eval`."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxwright.core.errors import import_extra
from boxwright.core.geometry import ious
from boxwright.core.numerics import runs
from boxwright.core.tensors import Array
from boxwright.evaluation.records import ImageRecord

_KINDS = {"segmentation": "segm", "keypoints": "keypoints"}
"""The library's name for each field that a record's rows may have beside their boxes."""
_COCO_POINTS, _NOWHERE = 17, 2**31 - 1
_AREAS = ([0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10])
_NO_AREA = -1
"""An area outside every range, by which COCO's code ignores a true box and still matches it by IoU."""
_MIN_NEAR_IOU = 0.49
"""A little under the lowest IoU at which COCO matches."""
_FALSE_ALARM = {"id": 1, "image_id": _NOWHERE, "category_id": 1, "bbox": [0] * 4}
_EMPTY_MASK = {"segmentation": {"size": [1, 1], "counts": "1"}}


class ClassCurves(NamedTuple):
    """The axes are 10 IoUs from 0.5, 101 recalls, and the sizes: all, small, medium and large. -1 means no box."""

    class_id: int
    true_boxes: int
    precision: Array
    """`[IoUs, recalls, sizes]`. Masks and key points have only the first size."""
    recall: Array
    """`[IoUs, sizes]`."""


def import_library() -> Any:
    return import_extra("faster_coco_eval", "eval")


def class_curves(records: Sequence[ImageRecord]) -> Iterator[ClassCurves]:
    """Yield each class's curves, over every detection: for masks or key points if the rows have them, or else boxes.

    A mask of None is one that matches nothing. Rows may have a `size`, which is the width and the height as a file
    gave them, since subtracting corners can change their last bit. To save memory, the library gets one class and
    size at a time.
    """
    if not records:
        return
    found, found_in = _join_rows([record.detections for record in records])
    truth, truth_in = _join_rows([record.truth for record in records])
    class_ids, counts = np.unique(truth["class_id"][~truth["ignored"]], return_counts=True)
    for class_id, count in zip(class_ids.tolist(), counts.tolist(), strict=True):
        own_found, own_truth = found["class_id"] == class_id, truth["class_id"] == class_id
        yield ClassCurves(
            class_id, count, *_judge(truth[own_truth], truth_in[own_truth], found[own_found], found_in[own_found])
        )


def _judge(truth: Array, truth_in: Array, found: Array, found_in: Array) -> tuple[Array, Array]:
    """Most detections are near no true box, and only their places among the others matter.

    So scores become ranks, in COCO's own order, and each run of such false alarms is one object, listed many times.
    """
    shape = next((name for name in _KINDS if name in (truth.dtype.names or ())), "")
    order = np.argsort(-found["score"], kind="stable")
    found = found[order]
    found_in = found_in[order]
    if shape:
        is_near = np.array([one is not None for one in found[shape]], bool)
    else:
        is_near, near_counts = _find_near(truth, truth_in, found, found_in)
        # The library lets a true box take one detection, but a difficult one must take all that are on it.
        copies = np.where(_is_difficult(truth), near_counts, 1)
        truth = truth.repeat(copies)
        truth_in = truth_in.repeat(copies)
    scores = 2.0 * (len(found) - is_near.cumsum()) + is_near
    true_columns = {
        "area": np.where(_is_difficult(truth), _NO_AREA, truth["area"]),
        "iscrowd": truth["crowd"].astype(int),
    }
    points = len(truth[shape][0]) // 3 if shape == "keypoints" else _COCO_POINTS
    if shape == "keypoints":
        true_columns["num_keypoints"] = np.array([np.count_nonzero(own[2::3]) for own in truth[shape]])
    true = _annotate(truth, truth_in, shape, true_columns)
    near = _annotate(found[is_near], found_in[is_near], shape, {"score": scores[is_near]})
    images = [{"id": at, "height": 1, "width": 1} for at in (*np.union1d(truth_in, found_in).tolist(), _NOWHERE)]
    areas = _to_bboxes(found)[:, 2:].prod(axis=1)
    library = import_library()

    def judge_size(least: float, most: float) -> tuple[Array, Array]:
        ranks, rank_of = np.unique(scores[~is_near & (areas >= least) & (areas <= most)], return_inverse=True)
        alarms = [
            {**_FALSE_ALARM, "score": rank, "area": most, **(_EMPTY_MASK if shape else {})} for rank in ranks.tolist()
        ]
        judge = library.COCOeval_faster(
            *(
                library.COCO({"images": images, "categories": [{"id": 1}], "annotations": annotations})
                for annotations in (true, [*near, *map(alarms.__getitem__, rank_of)])
            ),
            _KINDS.get(shape, "bbox"),
            print_function=lambda *_: None,
            kpt_oks_sigmas=None if points == _COCO_POINTS else [1 / points] * points,  # as Ultralytics has them
        )
        judge.params.maxDets, judge.params.areaRng = [len(found) + 1], [[least, most]]
        judge.evaluate()
        judge.accumulate()
        return judge.eval["precision"][:, :, 0, 0, 0], judge.eval["recall"][:, 0, 0, 0]

    precisions, recalls = zip(*(judge_size(*size) for size in _AREAS[: 1 if shape else None]), strict=True)
    return np.stack(precisions, axis=-1), np.stack(recalls, axis=-1)


def _join_rows(parts: list[Array]) -> tuple[Array, Array]:
    """Join the images' rows, and return them with the image of each."""
    return np.concatenate(parts), np.arange(len(parts), dtype=np.int32).repeat(list(map(len, parts)))


def _is_difficult(truth: Array) -> Array:
    is_difficult: Array = truth["ignored"] & ~truth["crowd"]
    return is_difficult


def _find_near(truth: Array, truth_in: Array, found: Array, found_in: Array) -> tuple[Array, Array]:
    """Return whether each detection is near a true box, and how many detections each true box has near it.

    Two boxes are near if they could match at any of COCO's IoUs, or if one is a crowd region that the other touches.
    """
    is_near = np.zeros(len(found), bool)
    near_counts = np.zeros(len(truth), int)
    firsts = truth_in.searchsorted(found_in)
    for found_at, true_at in runs(firsts, truth_in.searchsorted(found_in, "right") - firsts):
        with np.errstate(all="ignore"):
            overlaps = ious(found["box"][found_at].T, truth["box"][true_at].T)
        is_near_pair = overlaps > np.where(truth["crowd"][true_at], 0, _MIN_NEAR_IOU)
        is_near[found_at[is_near_pair]] = True
        np.add.at(near_counts, true_at[is_near_pair], 1)
    return is_near, near_counts


def _to_bboxes(rows: Array) -> Array:
    """Return `[K, 4]` in float64: x, y, width and height."""
    corners = rows["box"].astype(np.float64)
    sizes = rows["size"] if "size" in (rows.dtype.names or ()) else corners[:, 2:] - corners[:, :2]
    return np.hstack([corners[:, :2], sizes])


def _annotate(rows: Array, image_of: Array, shape: str, columns: dict[str, Array]) -> list[dict[str, Any]]:
    bboxes = _to_bboxes(rows)
    usual = {"image_id": image_of, "bbox": bboxes, "area": bboxes[:, 2] * bboxes[:, 3], "id": np.arange(len(rows)) + 1}
    columns = usual | columns | ({shape: rows[shape]} if shape else {})
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True), category_id=1) for row in values]
