"""Work out the figures for some images' records."""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from boxwright.core.errors import BadArgumentError, BadShapeError, warn
from boxwright.core.ground_truth import GroundTruth
from boxwright.core.tensors import Array
from boxwright.core.validation import Count, Index, parse, parser_for
from boxwright.evaluation.coco import ClassCurves, class_curves, import_library
from boxwright.evaluation.matching import Evaluation
from boxwright.evaluation.records import FALSE, BestF1, ImageRecord
from boxwright.evaluation.thresholds import Sweep


class ClassFigures(NamedTuple):
    class_id: int
    label: str | None
    true_boxes: int
    AP: float
    AP50: float
    precisions: tuple[float, ...]
    """At IoU 0.5, for recalls of 0, 0.01 and so on to 1."""


class ImageFigures(NamedTuple):
    """How one image fared. Its counts are at the threshold with the best F1."""

    record: ImageRecord
    true_positives: int
    false_positives: int
    false_negatives: int

    @classmethod
    def of(cls, record: ImageRecord, threshold: float) -> "ImageFigures":
        matches = record.above(threshold)["match"]
        hits = int((matches >= 0).sum())
        return cls(record, hits, int((matches == FALSE).sum()), record.num_objects - hits)

    @property
    def errors(self) -> int:
        return self.false_positives + self.false_negatives

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def loss(self) -> float | None:
        return self.record.loss


@dataclass(frozen=True)
class Summary:
    """COCO's figures and more, over all images so far. A figure that no true box bears on is None."""

    images: int
    true_boxes: int
    AP: float | None
    """The mean over classes, and over IoUs from 0.5 to 0.95."""
    AP50: float | None
    AP75: float | None
    AP_small: float | None
    AP_medium: float | None
    AP_large: float | None
    AR: float | None
    """The recall, averaged as `AP` is."""
    best_f1: BestF1 | None
    """None if nothing was found that is there."""
    mean_loss: float | None
    classes: tuple[ClassFigures, ...]
    """Those with true boxes, by id."""
    worst_images: tuple[ImageFigures, ...]
    """By loss, or without one, by false alarms and misses."""


def summarize(
    scored: Sequence[ImageRecord], deployed: Sequence[ImageRecord], labels: Mapping[int, str], worst: int
) -> Summary:
    """AP comes from `scored`, and all else from `deployed`. They are the same images, perhaps under other options."""
    curves = list(class_curves(scored))
    losses = [record.loss for record in deployed if record.loss is not None]
    best = Sweep.of(deployed).choose()
    images = [ImageFigures.of(record, best.threshold if best else 0) for record in deployed]
    images.sort(key=lambda one: (-(one.loss or 0), -one.errors))
    return Summary(
        images=len(scored),
        true_boxes=sum(one.true_boxes for one in curves),
        **average(curves),
        best_f1=best,
        mean_loss=sum(losses) / len(losses) if losses else None,
        classes=tuple(_describe_class(one, labels.get(one.class_id)) for one in curves),
        worst_images=tuple(images[:worst]),
    )


def average(curves: Sequence[ClassCurves]) -> dict[str, float | None]:
    """Return COCO's averages over classes. Only boxes have those by size."""
    precision = np.array([one.precision for one in curves]) if curves else np.empty((0, 10, 101, 4))
    sizes = zip(("AP_small", "AP_medium", "AP_large"), np.moveaxis(precision, -1, 0)[1:], strict=False)
    return {
        "AP": _mean(precision[..., 0]),
        "AP50": _mean(precision[:, 0, :, 0]),
        "AP75": _mean(precision[:, 5, :, 0]),
        **{name: _mean(values) for name, values in sizes},
        "AR": _mean(np.array([one.recall[:, 0] for one in curves])),
    }


def _describe_class(curves: ClassCurves, label: str | None) -> ClassFigures:
    precision = curves.precision[..., 0]
    averages = float(precision.mean()), float(precision[0].mean())
    return ClassFigures(curves.class_id, label, curves.true_boxes, *averages, tuple(precision[0].tolist()))


def _mean(values: Array) -> float | None:
    known = values[values >= 0]
    return float(known.mean()) if known.size else None


class Accumulator:
    """The figures of `boxwright eval`, over a stream. Threads may share one.

    It scores every detection that it is given, with no cap. It keeps 28 bytes of each, or 48 if they are float64, and
    no heads. With a `window`, it keeps only that many of the latest images. `labels` has a name for each class id.
    """

    def __init__(self, labels: Sequence[str] | None = None, *, window: int | None = None) -> None:
        import_library()
        self._labels = dict(enumerate(parser_for(tuple[str, ...] | None)(labels, "labels") or ()))
        self._records: deque[ImageRecord] = deque(maxlen=parser_for(Count | None)(window, "window"))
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
        _warn_if_cut_short(results)
        with self._lock:
            numbers = range(self._added, self._added + len(results))
            self._records.extend(map(ImageRecord.of, map(str, numbers if names is None else names), results, checked))
            self._added += len(results)

    def summary(self, *, worst: int = 10) -> Summary:
        """The figures so far, with that many of the worst images. Its time grows with the detections kept."""
        with self._lock:
            records = list(self._records)
        return summarize(records, records, self._labels, parser_for(Index)(worst, "worst"))


def _warn_if_cut_short(results: Sequence[Evaluation]) -> None:
    for found in results:
        num_objects = found.true_positives + found.false_negatives
        if found.truncated and len(found) < num_objects:
            cause = f"An image has {num_objects:,} true boxes, but max_detections kept only {len(found):,} detections"
            warn(f"{cause}, which lowers AP. Raise it in the call to evaluate.", "max_detections")
            return


def _own_truth(field: str, found: Evaluation, value: object) -> GroundTruth:
    truth = parse(GroundTruth, value, field)
    truth.check(field)
    if (
        (~truth.is_crowd).sum() != found.true_positives + found.false_negatives
        or found.matches.max(initial=-1) >= len(truth.boxes)
        or (truth.class_ids[found.matches[matched := found.matches >= 0]] != found.class_ids[matched]).any()
    ):
        raise BadArgumentError(f"{field} is not the one that its result was evaluated against.", field)
    return truth
