"""Time Boxwright beside PaddlePaddle on one core, and print Markdown tables."""

import argparse
import os
import platform
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path

from benchmarks import scaling, workloads
from benchmarks.measure import milliseconds
from benchmarks.races import races


def _race_rows(heads: workloads.Workloads) -> Iterator[tuple[str, ...]]:
    yield "In process", "Boxwright, ms", "Paddle, ms", "Times faster", "Target"
    for race in races(heads):
        race.assert_equal(race.ours(), race.theirs())
        ours, theirs = milliseconds(race.ours, race.theirs, turns=40)
        verdict = f"{race.target:g}" if theirs / ours >= race.target else f"{race.target:g}, missed"
        yield race.name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:#.3g}", verdict


def _print_table(rows: Iterable[tuple[str, ...]]) -> None:
    print()
    for index, row in enumerate(rows):
        print(f"| {' | '.join(row)} |", flush=True)
        if index == 0:
            print("|---|" + "--:|" * (len(row) - 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", nargs="?", type=Path, help="a folder of real heads; without it, they are generated")
    folder = parser.parse_args().heads
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    heads = workloads.real(folder) if folder else workloads.generated()
    versions = f"Python {platform.python_version()}, NumPy {version('numpy')}, Paddle {version('paddlepaddle')}"
    print(f"{'Real' if folder else 'Generated'} heads; {versions}. Results are checked to be equal before timing.")
    for rows in (_race_rows(heads), scaling.batch_rows(heads), scaling.nms_rows()):
        _print_table(rows)


if __name__ == "__main__":
    main()
