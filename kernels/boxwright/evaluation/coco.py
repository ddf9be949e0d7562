"""COCO's precisions and recalls, from `faster-coco-eval`."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxwright.base.arrays import Array
from boxwright.errors import import_extra
from boxwright.evaluation.records import ImageRecord

_KINDS = {"segmentation": "segm", "keypoints": "keypoints"}
"""The library's name for each field that a record's rows may have beside their boxes."""
_COCO_POINTS = 17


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

    They are found a class at a time, since the library takes a kilobyte a box.
    """
    if not records:
        return
    found, found_in = _join_rows([record.detections for record in records])
    truth, truth_in = _join_rows([record.truth for record in records])
    class_ids, counts = np.unique(truth["class_id"][~truth["crowd"]], return_counts=True)
    for class_id, count in zip(class_ids.tolist(), counts.tolist(), strict=True):
        own_found, own_truth = found["class_id"] == class_id, truth["class_id"] == class_id
        yield ClassCurves(
            class_id, count, *_judge(truth[own_truth], truth_in[own_truth], found[own_found], found_in[own_found])
        )


def _judge(truth: Array, truth_in: Array, found: Array, found_in: Array) -> tuple[Array, Array]:
    shape, images = (
        next((name for name in _KINDS if name in (truth.dtype.names or ())), ""),
        np.union1d(truth_in, found_in),
    )
    points = len(truth["keypoints"][0]) // 3 if shape == "keypoints" else _COCO_POINTS
    judge = import_library().COCOeval_faster(
        _dataset(images.tolist(), truth_in, truth, shape),
        _dataset(images.tolist(), found_in, found, shape),
        _KINDS.get(shape, "bbox"),
        print_function=lambda *_: None,
        kpt_oks_sigmas=None if points == _COCO_POINTS else [1 / points] * points,  # as Ultralytics has them
    )
    judge.params.maxDets = [int(np.bincount(found_in).max(initial=1))]
    judge.evaluate()
    judge.accumulate()
    sizes = slice(1 if shape else None)
    return judge.eval["precision"][:, :, 0, sizes, 0], judge.eval["recall"][:, 0, sizes, 0]


def _join_rows(parts: list[Array]) -> tuple[Array, Array]:
    """Join the images' rows, and return them with the image of each."""
    return np.concatenate(parts), np.arange(len(parts), dtype=np.int32).repeat(list(map(len, parts)))


def _dataset(images: list[int], image_of: Array, rows: Array, shape: str) -> Any:
    corners = rows["box"].astype(np.float64)
    sizes = corners[:, 2:] - corners[:, :2]
    columns = {"image_id": image_of, "bbox": np.hstack([corners[:, :2], sizes]), "id": np.arange(1, len(rows) + 1)}
    if "score" in (rows.dtype.names or ()):
        columns |= {"area": sizes.prod(axis=1), "score": rows["score"]}
    else:
        columns |= {"area": rows["area"], "iscrowd": rows["crowd"].astype(int)}
        if shape == "keypoints":
            columns["num_keypoints"] = np.array([np.count_nonzero(points[2::3]) for points in rows[shape]])
    columns |= {shape: rows[shape]} if shape else {}
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    annotations = [dict(zip(columns, row, strict=True), category_id=1) for row in values]
    listed = [{"id": at, "height": 1, "width": 1} for at in images]  # a mask has its own size
    return import_library().COCO({"images": listed, "categories": [{"id": 1}], "annotations": annotations})
