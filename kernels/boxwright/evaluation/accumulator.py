"""Collect evaluations as they come."""

import importlib.util
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.fields import Count, Index, read, reader_for
from boxwright.errors import BadArgumentError, BadShapeError, BoxwrightError
from boxwright.evaluation.records import FALSE, IGNORED, BestF1, ClassFigures, ImageFigures, ImageRecord, Summary
from boxwright.evaluation.results import Evaluation
from boxwright.evaluation.true_boxes import TrueBoxes


class Accumulator:
    """The figures of `boxwright eval`, over a stream. Threads may share one.

    It keeps 28 bytes for each detection, and no heads. With a `window`, it keeps only that many of the latest
    images. `labels` has a name for each class id.
    """

    def __init__(self, labels: Sequence[str] | None = None, *, window: int | None = None) -> None:
        if importlib.util.find_spec("faster_coco_eval") is None:
            raise BoxwrightError("COCO's AP needs faster-coco-eval. Install Boxwright with its extra, as '.[eval]'.")
        self._labels = dict(enumerate(reader_for(tuple[str, ...] | None)(labels, "labels") or ()))
        self._records: deque[ImageRecord] = deque(maxlen=reader_for(Count | None)(window, "window"))
        self._added, self._lock = 0, threading.Lock()

    def __len__(self) -> int:
        return len(self._records)

    def add(
        self, results: Sequence[Evaluation], truth: Sequence[Mapping[str, Any]], names: Sequence[object] | None = None
    ) -> None:
        """Take what `evaluate` returned, and the `truth` that it was given. Without `names`, images are numbered."""
        if not isinstance(results, list | tuple) or not all(isinstance(one, Evaluation) for one in results):
            raise BadArgumentError("results must be the list that evaluate returned.", "results")
        for field, values in (("truth", truth), ("names", names)):
            if values is not None and (isinstance(values, str | Mapping) or len(values) != len(results)):
                raise BadShapeError(f"{field} must be a list of {len(results)}, as results is.", field)
        checked = [_own_truth(f"truth[{at}]", *pair) for at, pair in enumerate(zip(results, truth, strict=True))]
        with self._lock:
            numbers = range(self._added, self._added + len(results))
            self._records.extend(map(ImageRecord.of, map(str, numbers if names is None else names), results, checked))
            self._added += len(results)

    def summary(self, *, worst: int = 10) -> Summary:
        """The figures so far, with that many of the worst images. Its time grows with the detections kept."""
        from boxwright.evaluation.coco import class_curves

        with self._lock:
            records = list(self._records)
        curves = list(class_curves(records)) if records else []
        precision = np.reshape([one.precision for one in curves], (-1, 10, 101, 4))
        losses = [record.loss for record in records if record.loss is not None]
        best = _find_best_f1(records)
        images = [_figures(record, best.threshold if best else 0) for record in records]
        images.sort(key=lambda one: (-(one.loss or 0), -one.false_positives - one.false_negatives))
        return Summary(
            images=len(records),
            true_boxes=sum(one.true_boxes for one in curves),
            AP=_mean(precision[..., 0]),
            AP50=_mean(precision[:, 0, :, 0]),
            AP75=_mean(precision[:, 5, :, 0]),
            AP_small=_mean(precision[..., 1]),
            AP_medium=_mean(precision[..., 2]),
            AP_large=_mean(precision[..., 3]),
            AR=_mean(np.array([one.recall[:, 0] for one in curves])),
            best_f1=best,
            mean_loss=sum(losses) / len(losses) if losses else None,
            classes=tuple(self._class(one.class_id, one.true_boxes, one.precision[..., 0]) for one in curves),
            worst_images=tuple(images[: reader_for(Index)(worst, "worst")]),
        )

    def _class(self, class_id: int, true_boxes: int, precision: Array) -> ClassFigures:
        averages = float(precision.mean()), float(precision[0].mean())
        return ClassFigures(class_id, self._labels.get(class_id), true_boxes, *averages, tuple(precision[0].tolist()))


def _own_truth(field: str, found: Evaluation, value: object) -> TrueBoxes:
    truth = read(TrueBoxes, value, field)
    truth.check(field)
    if (
        (~truth.is_crowd).sum() != found.true_positives + found.false_negatives
        or found.matches.max(initial=-1) >= len(truth.boxes)
        or (truth.class_ids[found.matches[matched := found.matches >= 0]] != found.class_ids[matched]).any()
    ):
        raise BadArgumentError(f"{field} is not the one that its result was evaluated against.", field)
    return truth


def _mean(values: Array) -> float | None:
    known = values[values >= 0]
    return float(known.mean()) if known.size else None


def _find_best_f1(records: Sequence[ImageRecord]) -> BestF1 | None:
    """Find the score threshold with the best F1. The highest threshold wins a tie."""
    if not records:
        return None
    scores, matches = (np.concatenate([one.detections[name] for one in records]) for name in ("score", "match"))
    if not (matches >= 0).any():
        return None
    order = np.flatnonzero(matches != IGNORED)
    order = order[np.argsort(-scores[order])]
    scores, hits = scores[order], np.cumsum(matches[order] >= 0)
    ends = np.flatnonzero(np.append(scores[1:] < scores[:-1], True))  # a threshold cannot part equal scores
    objects = sum(record.num_objects for record in records)
    f1 = 2 * hits[ends] / (ends + 1 + objects)
    end = ends.item(f1.argmax())
    return BestF1(scores.item(end), f1.max().item(), hits.item(end) / (end + 1), hits.item(end) / objects)


def _figures(record: ImageRecord, threshold: float) -> ImageFigures:
    matches = record.above(threshold)["match"]
    hits = int((matches >= 0).sum())
    return ImageFigures(record, hits, int((matches == FALSE).sum()), record.num_objects - hits)
