"""Run the trials, and print Markdown tables."""

import json
import tempfile
from pathlib import Path

from benchmarks import workloads
from benchmarks.tables import print_table
from benchmarks.trials import costs, faults, limits, mixed, overload
from benchmarks.trials.callers import Bench
from benchmarks.wire_forms import NAME

if __name__ == "__main__":
    heads = workloads.from_command_line(__doc__)[1]
    with tempfile.TemporaryDirectory() as folder:
        (detectors := Path(folder, "detectors.json")).write_text(json.dumps({NAME: heads.small.spec}))
        bench = Bench(heads.small, detectors)
        for rows in (overload.rows(bench), mixed.rows(bench), faults.stop_rows(bench), faults.kill_rows(bench)):
            print_table(rows)
        for rows in (limits.rows(bench), *costs.tables(bench)):
            print_table(rows)
