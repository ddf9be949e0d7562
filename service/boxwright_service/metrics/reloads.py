"""How reloads of the detectors file have gone."""

from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily


class ReloadCounts(NamedTuple):
    """The whole server's counts. Each worker is given a copy, so they are not summed over the workers."""

    total: int = 0
    failed: int = 0
    last_failed: bool = False

    def after_success(self) -> "ReloadCounts":
        return ReloadCounts(self.total + 1, self.failed, last_failed=False)

    def after_failure(self) -> "ReloadCounts":
        return ReloadCounts(self.total + 1, self.failed + 1, last_failed=True)

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("boxwright_reloads", "Reloads of the detectors file, good or bad.", self.total)
        yield CounterMetricFamily("boxwright_failed_reloads", "Those that kept the old detectors.", self.failed)
        yield GaugeMetricFamily("boxwright_last_reload_failed", "1 if the last one did.", int(self.last_failed))
