"""`make gpu-check`: everything that needs a real GPU, with one report. Arguments go to the benchmark.

A step that cannot run, for want of compute-sanitizer or PyTorch, fails the check but does not stop the others.
`--dry-run` needs no GPU: it shows only that the tests and the benchmark load with the packages that are there.
"""

import os
import platform
import subprocess
import sys
from datetime import date
from pathlib import Path

from boxwright import BackendError
from boxwright.devices.cupy_device import CupyDevice

REPORT = Path("build/gpu-check.md")

# The machine's own packages are not pinned, so neither their plug-ins nor their warnings may fail a test. Nor is there
# a native core, for want of which a test would fail, and not skip, if CI were set.
ENVIRONMENT = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CI": ""}
PYTEST = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-W", "default"]
FOLDERS = [
    f"tests/{name}" for name in ("core", "specs", "devices", "postprocess", "operators", "inspection", "evaluation")
]


def sanitized(tool):
    # CuPy probes the driver as it starts, and a probe that fails is no fault of a kernel.
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    return [*sanitizer, *PYTEST, "--sanitized", "tests/postprocess/test_against_numpy.py"]


def run(command):
    """Show a command's output as it comes. Return whether it passed, and its lines."""
    print("\n$", *command, flush=True)
    try:
        process = subprocess.Popen(
            command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
    except FileNotFoundError:
        return False, [f"{command[0]} is not on the PATH"]
    with process:
        lines = []
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line.rstrip())
    return process.returncode == 0, lines


def main():
    if sys.argv[1:] == ["--dry-run"]:
        checks = [*PYTEST, *FOLDERS], [sys.executable, "-c", "import benchmarks.gpu"]
        sys.exit(not all(run(command)[0] for command in checks))
    try:
        card = CupyDevice().name
    except BackendError as error:
        sys.exit(f"Nothing was checked. {error}")
    import cupy

    results = {
        "`gpu` tests": run([*PYTEST, *FOLDERS]),
        "memcheck": run(sanitized("memcheck")),
        "racecheck": run(sanitized("racecheck")),
        "Benchmark": run([sys.executable, "-m", "benchmarks.gpu", *sys.argv[1:]]),
    }
    driver = cupy.cuda.runtime.driverGetVersion()
    versions = (
        f"CUDA {driver // 1000}.{driver % 1000 // 10}, CuPy {cupy.__version__}, Python {platform.python_version()}"
    )
    report = [f"# {card}", "", f"{date.today()}; {versions}.", "", "| Check | Result | Last line |", "|---|---|---|"]
    for name, (passed, lines) in results.items():
        last = "".join(lines[-1:]).strip("= ")
        report.append(f"| {name} | {'Passed' if passed else '**Failed**'} | {'' if last.startswith('|') else last} |")
    report += ["", *results["Benchmark"][1], ""]

    REPORT.parent.mkdir(exist_ok=True)
    REPORT.write_text("\n".join(report), "utf-8")
    print("", *report, f"This is saved as {REPORT}.", sep="\n")
    sys.exit(not all(passed for passed, _ in results.values()))


if __name__ == "__main__":
    main()
