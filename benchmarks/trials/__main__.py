"""Run the trials, and print Markdown tables."""

import json
import tempfile
from pathlib import Path

from benchmarks import workloads
from benchmarks.tables import print_table
from benchmarks.trials import limits, traffic
from benchmarks.trials.callers import Bench
from benchmarks.trials.costly import large_requests, small_requests
from benchmarks.wire_forms import NAME

if __name__ == "__main__":
    workload = workloads.from_command_line(__doc__)[1].small
    with tempfile.TemporaryDirectory() as folder:
        detectors = Path(folder, "detectors.json")
        detectors.write_text(json.dumps({NAME: workload.spec}))
        bench = Bench(workload, detectors)
        print_table(traffic.overload_rows(bench))
        print_table(traffic.mixed_rows(bench))
        print_table(traffic.stop_rows(bench))
        print_table(traffic.kill_rows(bench))
        print_table(limits.limit_rows(bench))
        print_table(limits.cost_rows(bench, small_requests()))
        print_table(limits.cost_rows(bench, large_requests()))
