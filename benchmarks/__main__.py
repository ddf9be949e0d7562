"""Time Boxwright beside PaddlePaddle, MXNet and OpenCV on one core, and print Markdown tables."""

import os
import platform
from collections.abc import Iterable, Iterator
from importlib.metadata import version

from benchmarks import scaling, workloads
from benchmarks.family_races import family_races
from benchmarks.family_workloads import family_workloads
from benchmarks.loss_races import loss_races
from benchmarks.measure import Race, milliseconds
from benchmarks.races import races
from benchmarks.tables import print_table, race_cells


def _race_rows(title: str, peer: str, entries: Iterable[Race], turns: int) -> Iterator[tuple[str, ...]]:
    yield title, "Boxwright, ms", f"{peer}, ms", "Times faster", "Target"
    for race in entries:
        race.assert_equal(race.ours(), race.theirs())
        ours, theirs = milliseconds(race.ours, race.theirs, turns=turns)
        yield race.name, *race_cells(ours, theirs, race.target)


def main() -> None:
    kind, heads = workloads.from_command_line(__doc__)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    versions = f"Python {platform.python_version()}, NumPy {version('numpy')}, Paddle {version('paddlepaddle')}"
    print(f"{kind} heads; {versions}. Results are checked to be equal before timing.")
    print_table(_race_rows("Decoding", "Paddle", races(heads), turns=40))
    families = family_races(family_workloads(heads))
    print_table(_race_rows("Families", f"NumPy and OpenCV {version('opencv-python-headless')}", families, turns=20))
    print_table(_race_rows("Losses", "Peer", loss_races(), turns=10))
    for rows in (scaling.batch_rows(heads), scaling.nms_rows(), scaling.loss_rows()):
        print_table(rows)


if __name__ == "__main__":
    main()
