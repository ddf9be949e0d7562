"""`nms` beside `cv2.dnn.NMSBoxesBatched`. Each side is given the same candidates, in the form that it takes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np

from benchmarks.measure import Race
from boxwright import Detections, ops


def nms_races() -> Iterator[Race]:
    for num_classes in (1, 80):
        for count in (100, 1000, 10_000):
            # Ten candidates about each object, in a 640 px frame, as a detector gives them.
            random = np.random.default_rng(0)
            objects = np.hstack([random.uniform(0, 540, (count // 10, 2)), random.uniform(20, 100, (count // 10, 2))])
            boxes = (objects.repeat(10, axis=0) + random.normal(0, 3, (count, 4))).astype(np.float32)
            class_ids = random.integers(0, num_classes, count // 10, np.int32).repeat(10)
            best = random.permutation(np.linspace(0.3, 1, count, dtype=np.float32))
            scores = np.zeros((1, count, num_classes), np.float32)
            scores[0, np.arange(count), class_ids] = best
            corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])[None]
            ours = partial(ops.nms, corners, scores, max_detections=count)
            theirs = partial(cv2.dnn.NMSBoxesBatched, boxes, best, class_ids, 0.25, 0.45)
            yield Race(
                f"{count:,} candidates, {num_classes} class{'es' * (num_classes > 1)}", 3, ours, theirs, _same_rows
            )


def _same_rows(ours: list[Detections], theirs: Any) -> None:
    np.testing.assert_array_equal(ours[0].indices, theirs)
