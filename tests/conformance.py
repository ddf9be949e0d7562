"""`make conformance`: send every suite to a NumPy server and to an emulated CUDA one."""

import subprocess
import sys
from pathlib import Path

from benchmarks.servers import BOXWRIGHT, serving

SERVERS = [[*BOXWRIGHT, "serve", "--backend", "numpy"], [sys.executable, "-m", "tests.emulator.serve"]]

if __name__ == "__main__":
    for command in SERVERS:
        with serving(command) as server:
            print(f"{server.info['backend']} on {server.info['device']}:", flush=True)
            if subprocess.run([sys.executable, Path(sys.argv[1], "run.py"), server.url]).returncode:
                sys.exit(1)
