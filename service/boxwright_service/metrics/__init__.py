"""The series for Prometheus, which docs/monitoring.md lists. No request can add one."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from boxwright.specs.spec import Spec
from boxwright_service.metrics.quality import SCORE_COUNTER, Quality, to_score_histogram
from boxwright_service.metrics.reloads import ReloadCounts
from boxwright_service.metrics.traffic import Traffic

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""If this is set when a process starts, its counts lie in that folder, where every worker can add them up."""
MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Metrics:
    def __init__(self, detectors: Mapping[str, Spec]) -> None:
        self._registry = CollectorRegistry()
        own = {"namespace": "boxwright", "registry": self._registry}
        self.quality, self.traffic = Quality(detectors, own), Traffic(own)
        self.reloads = ReloadCounts()
        self.labels: dict[str, str] = {}
        """Added to every series, to tell apart copies of the server that answer at one address."""

    def exposition(self) -> bytes:
        registry = self._registry
        if os.environ.get(SHARED_FOLDER):
            MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(_Labelled([*registry.collect(), *self.reloads.collect()], self.labels))


class _Labelled(NamedTuple):
    metrics: Iterable[Metric]
    labels: dict[str, str]

    def collect(self) -> Iterator[Metric]:
        for metric in self.metrics:
            metric.samples = [one for one in metric.samples if not one.name.endswith("_created")]  # workers have none
            shown = to_score_histogram(metric) if metric.name == SCORE_COUNTER else metric
            shown.samples = [one._replace(labels=one.labels | self.labels) for one in shown.samples]
            yield shown
