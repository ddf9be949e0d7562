"""Collect evaluations as they come."""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from boxwright.core.errors import BadArgumentError, BadShapeError, warn
from boxwright.core.ground_truth import GroundTruth
from boxwright.core.validation import Count, Index, parse, parser_for
from boxwright.evaluation.coco import import_library
from boxwright.evaluation.records import ImageRecord, Summary
from boxwright.evaluation.results import Evaluation
from boxwright.evaluation.summary import summarize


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
