"""Time Boxwright beside PaddlePaddle, MXNet and OpenCV on one core, and print Markdown tables."""

import platform
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import version

from benchmarks import scaling, workloads
from benchmarks.cuda_host import cuda_host_milliseconds
from benchmarks.family_races import family_rows
from benchmarks.family_workloads import family_workloads
from benchmarks.loss_races import loss_races
from benchmarks.measure import Race, keep_freed_memory, milliseconds, on_one_core
from benchmarks.nms_races import nms_races
from benchmarks.races import races
from benchmarks.shape_races import shape_races
from benchmarks.tables import print_table, race_cells
from benchmarks.tile_races import tile_races
from benchmarks.yolov8_loss import yolov8_rows
from boxwright.devices.native_core import WHY_NO_CORE


def _race_rows(title: str, peer: str, entries: Iterable[Race], turns: int) -> Iterator[tuple[str, ...]]:
    yield title, "Boxwright, ms", f"{peer}, ms", "Times faster", "Target"
    for race in entries:
        race.assert_equal(race.ours(), race.theirs())
        ours, theirs = milliseconds(race.ours, race.theirs, turns=turns)
        yield race.name, *race_cells(ours, theirs, race.target)


def main() -> None:
    if WHY_NO_CORE:
        sys.exit(WHY_NO_CORE)
    kind, heads = workloads.from_command_line(__doc__)
    versions = f"Python {platform.python_version()}, NumPy {version('numpy')}, Paddle {version('paddlepaddle')}"
    print(f"{kind} heads; {versions}. Results are checked to be equal before timing.")
    opencv = f"OpenCV {version('opencv-python-headless')}"
    with on_one_core():
        print_table(_race_rows("In a fresh process", "Paddle", races(heads), turns=40))
        keep_freed_memory()
        print_table(_race_rows("With freed memory kept", "Paddle", races(heads), turns=40))
        print_table(family_rows(families := family_workloads(heads), f"NumPy and {opencv}"))
        print_table(_race_rows("`nms`", opencv, nms_races(), turns=6))
        print_table(_race_rows("Masks, key points and rotated boxes", "By hand", shape_races(), turns=10))
        print_table(_race_rows("Tiles", f"supervision {version('supervision')}", tile_races(), turns=1))
        print_table(_race_rows("Losses", "Peer", loss_races(), turns=10))
        for rows in (scaling.batch_rows(heads), scaling.nms_rows(), scaling.loss_rows(), yolov8_rows(families)):
            print_table(rows)
        print(f"\nThe Python around a CUDA `detect` takes {cuda_host_milliseconds(heads.large):.3f} ms.")


if __name__ == "__main__":
    main()
