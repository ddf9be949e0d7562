"""COCO's precisions and recalls, from `faster-coco-eval`. Only this module needs it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from boxwright.base.arrays import Array
from boxwright.evaluation.records import ImageRecord


class ClassCurves(NamedTuple):
    """The axes are 10 IoUs from 0.5, 101 recalls, and the sizes: all, small, medium and large. -1 means no box."""

    class_id: int
    true_boxes: int
    precision: Array
    """`[IoUs, recalls, sizes]`."""
    recall: Array
    """`[IoUs, sizes]`."""


def class_curves(records: Sequence[ImageRecord]) -> Iterator[ClassCurves]:
    """Yield each class's COCO curves. They are found a class at a time, since the library takes a kilobyte a box."""
    found, found_in = _join_rows([record.detections for record in records])
    truth, truth_in = _join_rows([record.truth for record in records])
    class_ids, counts = np.unique(truth["class_id"][~truth["crowd"]], return_counts=True)
    for class_id, count in zip(class_ids.tolist(), counts.tolist(), strict=True):
        own_found, own_truth = found["class_id"] == class_id, truth["class_id"] == class_id
        images = np.union1d(found_in[own_found], truth_in[own_truth]).tolist()
        judge = COCOeval_faster(
            _dataset(images, truth_in[own_truth], truth[own_truth]),
            _dataset(images, found_in[own_found], found[own_found]),
            "bbox",
            print_function=lambda *_: None,
        )
        judge.params.maxDets = [100]
        judge.evaluate()
        judge.accumulate()
        yield ClassCurves(class_id, count, judge.eval["precision"][:, :, 0, :, 0], judge.eval["recall"][:, 0, :, 0])


def _join_rows(parts: list[Array]) -> tuple[Array, Array]:
    """Join the images' rows, and return them with the image of each."""
    return np.concatenate(parts), np.arange(len(parts), dtype=np.int32).repeat(list(map(len, parts)))


def _dataset(images: list[int], image_of: Array, rows: Array) -> Any:
    corners = rows["box"].astype(np.float64)
    sizes = corners[:, 2:] - corners[:, :2]
    columns = {"image_id": image_of, "bbox": np.hstack([corners[:, :2], sizes]), "id": np.arange(1, len(rows) + 1)}
    if "score" in (rows.dtype.names or ()):
        columns |= {"area": sizes.prod(axis=1), "score": rows["score"]}
    else:
        columns |= {"area": rows["area"], "iscrowd": rows["crowd"].astype(int)}
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    annotations = [dict(zip(columns, row, strict=True), category_id=1) for row in values]
    return COCO({"images": [{"id": at} for at in images], "categories": [{"id": 1}], "annotations": annotations})
