"""How each named detector is doing."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from prometheus_client import Counter, Histogram

from boxwright import Detections, Evaluation
from boxwright.base.arrays import Array
from boxwright.base.fields import as_mapping
from boxwright.evaluation.results import LossParts
from boxwright.specs.spec import Spec

UNNAMED = "(inline)"
"""The label of every spec that comes with its request."""

_COUNT_BUCKETS = (0, 1, 2, 5, 10, 20, 50, 100, 300)
_SCORE_BUCKETS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_LOSS_BUCKETS = (0.5, 1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000, 3000)
_TALLIES = {
    "true_positives": "Detections that took a true box.",
    "false_positives": "Detections that took none.",
    "false_negatives": "True boxes that were missed.",
}


class _BulkHistogram(Histogram):
    def observe_all(self, values: Array) -> None:
        """Calling `observe` for each of 300 scores would take longer than detecting them."""
        self._sum.inc(values.sum(dtype=np.float64).item())
        counts = np.bincount(np.array(self._upper_bounds, values.dtype).searchsorted(values))
        for bucket, count in zip(self._buckets, counts.tolist(), strict=False):
            if count:
                bucket.inc(count)


class Quality:
    def __init__(self, detectors: Mapping[str, Spec], own: Mapping[str, Any]) -> None:
        by = ["detector"]
        self._counts = Histogram("detections_per_image", "Detections in an image.", by, buckets=_COUNT_BUCKETS, **own)
        self._scores = _BulkHistogram("score", "Detections' scores.", by, buckets=_SCORE_BUCKETS, **own)
        self._losses = Histogram("loss", "Evaluated images' losses.", by, buckets=_LOSS_BUCKETS, **own)
        self._evaluated = Counter("evaluated_images", "Images that came with their true boxes.", by, **own)
        self._tallies = {name: Counter(name, meaning, by, **own) for name, meaning in _TALLIES.items()}
        self._parts = Counter("loss_part", "The sum of each part of the losses.", [*by, "part"], **own)
        self._names: dict[object, str] = {spec: name for name, spec in detectors.items()}
        for name in (*detectors, UNNAMED):
            for metric in (self._counts, self._scores, self._losses, self._evaluated, *self._tallies.values()):
                metric.labels(name)
            for part in fields(LossParts):
                self._parts.labels(name, part.name)

    def record(self, detector: object, results: Sequence[Detections]) -> None:
        name = self._names.get(detector, UNNAMED)
        counts, scores = self._counts.labels(name), self._scores.labels(name)
        for found in results:
            counts.observe(len(found))
            scores.observe_all(found.scores)
            if isinstance(found, Evaluation):
                self._record_evaluation(name, found)

    def _record_evaluation(self, name: str, found: Evaluation) -> None:
        self._evaluated.labels(name).inc()
        for tally, counter in self._tallies.items():
            counter.labels(name).inc(getattr(found, tally))
        if found.loss is not None:
            self._losses.labels(name).observe(found.loss)
            for part, value in as_mapping(found.parts).items():
                self._parts.labels(name, part).inc(max(value, 0))  # rounding can leave one a hair under
