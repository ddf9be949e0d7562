"""Time Boxwright beside PaddlePaddle on one core, and print Markdown tables."""

import os
import platform
from collections.abc import Iterator
from importlib.metadata import version

from benchmarks import scaling, workloads
from benchmarks.measure import milliseconds
from benchmarks.races import races
from benchmarks.tables import print_table, race_cells


def _race_rows(heads: workloads.Workloads) -> Iterator[tuple[str, ...]]:
    yield "In process", "Boxwright, ms", "Paddle, ms", "Times faster", "Target"
    for race in races(heads):
        race.assert_equal(race.ours(), race.theirs())
        ours, theirs = milliseconds(race.ours, race.theirs, turns=40)
        yield race.name, *race_cells(ours, theirs, race.target)


def main() -> None:
    kind, heads = workloads.from_command_line(__doc__)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    versions = f"Python {platform.python_version()}, NumPy {version('numpy')}, Paddle {version('paddlepaddle')}"
    print(f"{kind} heads; {versions}. Results are checked to be equal before timing.")
    for rows in (_race_rows(heads), scaling.batch_rows(heads), scaling.nms_rows()):
        print_table(rows)


if __name__ == "__main__":
    main()
