"""Run Python with another copy of Boxwright, and this environment's other packages."""

import os
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]

PYTHON = [sys.executable, "-S"]
"""Without `site`, the editable install of this checkout is never found."""


def environment_with(*folders):
    return {"PYTHONPATH": os.pathsep.join([*map(str, folders), sysconfig.get_path("purelib")]), "NO_PROXY": "127.0.0.1"}
