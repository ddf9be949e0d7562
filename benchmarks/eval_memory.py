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
_BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def _write_dataset(folder: Path, workload: Workload, count: int) -> None:
    """Every image has the same heads, and their seven best boxes are its ground truth, as COCO's images average."""
    (found,) = Detector(**workload.spec).detect(workload.heads, score_threshold=0.001, max_detections=7)
    (folder / "heads").mkdir()
    original = folder / "original.npz"
    np.savez(original, *workload.heads)
    for image in range(count):
        (folder / f"heads/{image}.npz").hardlink_to(original)
    dataset = {
        "images": [{"id": image, "file_name": f"{image}.jpg", **workload.spec["input_size"]} for image in range(count)],
        "categories": [{"id": class_id, "name": str(class_id)} for class_id in range(workload.spec["num_classes"])],
        "annotations": [record for image in range(count) for record in found.to_coco(image)],
    }
    (folder / "coco.json").write_text(json.dumps(dataset))
    (folder / "spec.json").write_text(json.dumps(workload.spec))


def _measure_run(workload: Workload, count: int, flags: str) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory() as folder:
        _write_dataset(Path(folder), workload, count)
        start = time.perf_counter()
        command = [*BOXWRIGHT, *_EVAL.split(), *flags.split()]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
            assert process.stdout
            assert json.load(process.stdout)["images"] == count
            _, _, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    peak_bytes = usage.ru_maxrss * _BYTES_PER_RSS_UNIT
    bytes_read = count * sum(head.nbytes for head in workload.heads)
    return f"{count:,} {flags}".strip(), f"{bytes_read / 1e6:,.0f}", f"{peak_bytes / 1e6:.0f}", f"{seconds:.1f}"


if __name__ == "__main__":
    small = workloads.from_command_line(__doc__)[1].small
    rows = [_measure_run(small, count, flags) for count, flags in _RUNS]
    print_table([("Images", "Heads read, MB", "Peak memory, MB", "Seconds"), *rows])
