"""How each named detector is doing."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import fields
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from prometheus_client import Counter, Histogram, Metric
from prometheus_client.core import HistogramMetricFamily

from boxwright import Evaluation
from boxwright.core.tensors import Array
from boxwright.core.validation import as_mapping
from boxwright.evaluation.matching import LossParts
from boxwright.postprocess.calls import DetectionsResponse
from boxwright.postprocess.checks.verdict import CODES
from boxwright.specs.spec import Spec

UNNAMED = "(inline)"
"""The label of every spec that comes with its request."""
SCORE_COUNTER = "boxwright_scores"

_SUM = "sum"
_COUNT_BUCKETS = (0, 1, 2, 5, 10, 20, 50, 100, 300)
_SCORE_BUCKETS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_SCORE_EDGES = {size: [*np.array(_SCORE_BUCKETS, f"f{size}").tolist(), np.inf] for size in (4, 8)}
"""Rounded as scores of so many bytes are."""
_LOSS_BUCKETS = (0.5, 1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000, 3000)
_WARNING_CODES = sorted({*CODES, "no_loss", "unused_option"})
_TALLIES = {
    "true_positives": "Detections that took a true box.",
    "false_positives": "Detections that took none.",
    "false_negatives": "True boxes that were missed.",
}


class _Scores:
    """A histogram with a counter for each bucket, since observing 300 scores takes longer than detecting them."""

    def __init__(self, counter: Counter, detector: str) -> None:
        self._buckets = [counter.labels(detector, str(edge)) for edge in (*_SCORE_BUCKETS, "+Inf")]
        self._sum = counter.labels(detector, _SUM)

    def observe_all(self, scores: Array) -> None:
        """Count one image's scores, which are sorted, best first."""
        ascending, counted = scores[::-1].tolist(), 0
        self._sum.inc(sum(ascending))
        for bucket, edge in zip(self._buckets, _SCORE_EDGES[scores.itemsize], strict=True):
            if count := bisect_right(ascending, edge, counted) - counted:
                bucket.inc(count)
                counted += count


def to_score_histogram(counter: Metric) -> Metric:
    """Turn the samples of `SCORE_COUNTER` into the histogram that they stand for."""
    histogram = HistogramMetricFamily(SCORE_COUNTER.removesuffix("s"), counter.documentation, labels=["detector"])
    counts: dict[str, dict[str, float]] = {}
    for sample in counter.samples:
        counts.setdefault(sample.labels["detector"], {})[sample.labels["bucket"]] = sample.value
    for detector, own in counts.items():
        if _SUM not in own:  # a reload is adding this detector just now, and its sum comes last
            continue
        total = own.pop(_SUM)
        edges = sorted(own, key=float)
        histogram.add_metric([detector], list(zip(edges, accumulate(map(own.__getitem__, edges)), strict=True)), total)
    return histogram


class Quality:
    def __init__(self, detectors: Mapping[str, Spec], own: Mapping[str, Any]) -> None:
        by = ["detector"]
        self._counts = Histogram("detections_per_image", "Detections in an image.", by, buckets=_COUNT_BUCKETS, **own)
        self._scores = Counter("scores", "Detections' scores.", [*by, "bucket"], **own)
        self._losses = Histogram("loss", "Evaluated images' losses.", by, buckets=_LOSS_BUCKETS, **own)
        self._evaluated = Counter("evaluated_images", "Images that came with their true boxes.", by, **own)
        self._tallies = {name: Counter(name, meaning, by, **own) for name, meaning in _TALLIES.items()}
        self._parts = Counter("loss_part", "The sum of each part of the losses.", [*by, "part"], **own)
        self._mismatches = Counter("spec_mismatches", "Requests whose heads proved the spec wrong.", by, **own)
        self._warned = Counter("warned_requests", "Requests that were answered with a warning.", by, **own)
        self._warnings = Counter("warnings", "Warnings in answers.", ["code"], **own)
        for code in _WARNING_CODES:
            self._warnings.labels(code)
        self._names: WeakKeyDictionary[Spec, str] = (
            WeakKeyDictionary()
        )  # a replaced spec may still have calls in flight
        self._series: dict[str, tuple[Histogram, _Scores]] = {}
        self.add_detectors(detectors)
        self._add_series(UNNAMED)

    def add_detectors(self, detectors: Mapping[str, Spec]) -> None:
        """Count these specs under their names. A name that is already known keeps its counts."""
        for name, spec in detectors.items():
            self._add_series(name)
            self._names[spec] = name

    def _add_series(self, name: str) -> None:
        self._series[name] = self._counts.labels(name), _Scores(self._scores, name)
        for metric in (self._losses, self._evaluated, self._mismatches, self._warned, *self._tallies.values()):
            metric.labels(name)
        for part in fields(LossParts):
            self._parts.labels(name, part.name)

    def record_mismatch(self, detector: Spec) -> None:
        self._mismatches.labels(self._names.get(detector, UNNAMED)).inc()

    def record(self, detector: Spec, response: DetectionsResponse) -> None:
        name = self._names.get(detector, UNNAMED)
        if response.warnings:
            self._warned.labels(name).inc()
            for warning in response.warnings:
                self._warnings.labels(warning.code).inc()
        counts, scores = self._series[name]
        for found in response.results:
            counts.observe(len(found.scores))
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
