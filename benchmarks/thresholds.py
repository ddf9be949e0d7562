"""Time `detect` when its score threshold changes from call to call, as it does behind a slider or in a sweep."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import workloads
from benchmarks.measure import milliseconds, on_one_core
from benchmarks.tables import print_table
from boxwright import Detector

_THRESHOLD = 0.25
_CYCLE = 200
_STEP = 1e-9  # The thresholds differ so little that every call keeps the same boxes.


def _rows(heads: workloads.Workloads) -> Iterator[tuple[str, ...]]:
    yield "`detect`", "One threshold, ms", f"{_CYCLE} in turn, times as long", "Never the same, times as long"
    for name, workload in (("640 px", heads.large), ("320 px", heads.small), ("SSD", heads.ssd)):
        streams = (
            itertools.repeat(_THRESHOLD),
            itertools.cycle((_THRESHOLD + _STEP * np.arange(_CYCLE)).tolist()),
            itertools.count(_THRESHOLD + _STEP * _CYCLE, _STEP),
        )
        times = []
        for thresholds in streams:  # They would push one another out of the caches if they took turns.
            call = partial(_detect_at_next, Detector(**workload.spec), workload, thresholds)
            times += milliseconds(call, turns=2 * _CYCLE)
        constant, cycling, always_new = times
        yield name, f"{constant:.3f}", f"{cycling / constant:.2f}", f"{always_new / constant:.2f}"


def _detect_at_next(detector: Detector, workload: workloads.Workload, thresholds: Iterator[float]) -> None:
    detector.detect(workload.heads, score_threshold=next(thresholds))


if __name__ == "__main__":
    with on_one_core():
        print_table(_rows(workloads.from_command_line(__doc__)[1]))
