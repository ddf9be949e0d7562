"""The peak memory and the time of `boxwright eval`, as the images grow in number."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import workloads
from benchmarks.servers import BOXWRIGHT
from benchmarks.tables import print_table
from benchmarks.workloads import Workload
from boxwright import Detector

_RUNS = ((500, ""), (5000, ""), (5000, "--baseline heads"))
_EVAL = "eval heads --annotations coco.json --detector spec.json --json"


def _lay_out(folder: Path, workload: Workload, count: int) -> None:
    """Every image has the same heads, and their seven best boxes are its truth, as COCO's images average."""
    (found,) = Detector(**workload.spec).detect(workload.heads, score_threshold=0.001, max_detections=7)
    (folder / "heads").mkdir()
    np.savez(original := folder / "original.npz", *workload.heads)
    for image in range(count):
        (folder / f"heads/{image}.npz").hardlink_to(original)
    dataset = {
        "images": [{"id": at, "file_name": f"{at}.jpg", **workload.spec["input_size"]} for at in range(count)],
        "categories": [{"id": at, "name": str(at)} for at in range(workload.spec["num_classes"])],
        "annotations": [record for image in range(count) for record in found.to_coco(image)],
    }
    (folder / "coco.json").write_text(json.dumps(dataset))
    (folder / "spec.json").write_text(json.dumps(workload.spec))


def _row(workload: Workload, count: int, flags: str) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory() as folder:
        _lay_out(Path(folder), workload, count)
        start = time.perf_counter()
        with subprocess.Popen(
            [*BOXWRIGHT, *_EVAL.split(), *flags.split()], cwd=folder, stdout=subprocess.PIPE
        ) as process:
            assert process.stdout
            assert json.load(process.stdout)["images"] == count
            peak = os.wait4(process.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        seconds = time.perf_counter() - start
    read = count * sum(head.nbytes for head in workload.heads)
    return f"{count:,} {flags}".strip(), f"{read / 1e6:,.0f}", f"{peak / 1e6:.0f}", f"{seconds:.1f}"


if __name__ == "__main__":
    small = workloads.from_command_line(__doc__)[1].small
    print_table([("Images", "Heads read, MB", "Peak memory, MB", "Seconds"), *(_row(small, *one) for one in _RUNS)])
