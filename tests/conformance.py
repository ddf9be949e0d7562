"""`make conformance`: send every suite to a server on each back end, and score the real COCO heads."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.servers import BOXWRIGHT, serving

SERVERS = [
    *([*BOXWRIGHT, "serve", "--backend", name] for name in ("native", "numpy")),
    [sys.executable, "-m", "tests.emulator.serve"],
]
NEW_SUITES = ["exports", "models", "shapes", "tiles", "yolov8_loss"]
EVAL = "eval coco/heads --annotations coco/annotations.json --detector yolo-fastest.json --json"


def check_ap(real, *more):
    figures = json.loads(subprocess.check_output([*BOXWRIGHT, *EVAL.split(), *more], cwd=real))
    print(f"AP {figures['AP']:.4f}, AP50 {figures['AP50']:.4f}", *more, flush=True)
    assert round(figures["best_f1"]["threshold"], 3) == 0.223
    assert (round(figures["AP"], 4), round(figures["AP50"], 4)) == (0.2018, 0.4110)


def main(folder):
    check_ap(real := folder.parent / "real")
    suites = [*(file.stem for file in sorted(folder.glob("cases/*.json"))), *NEW_SUITES]
    for command in SERVERS:
        with serving(command) as server:
            print(f"{server.info['backend']} on {server.info['device']}:", flush=True)
            if subprocess.run([sys.executable, folder / "run.py", server.url, *suites]).returncode:
                sys.exit(1)
            check_ap(real, "--url", server.url)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
