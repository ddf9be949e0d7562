"""Load the native core: two modules that are compiled from `csrc`, for float32 and for float64.

They are there only if Boxwright was installed on a machine with a compiler.
"""

from importlib import import_module
from typing import Any

import numpy as np

from boxwright.core.tensors import Real

CORES: dict[Real, Any] = {}
"""The compiled module for each type. It is empty if there is no core."""
WHY_NO_CORE: str | None = None
"""If there is no core, what a user needs to know."""

try:
    CORES = {np.float32: import_module(f"{__package__}._core32"), np.float64: import_module(f"{__package__}._core64")}
except ImportError as error:
    _cause = "was not built" if isinstance(error, ModuleNotFoundError) else f"cannot be loaded ({error})"
    WHY_NO_CORE = (
        f"The native core {_cause}, so the CPU's work is done by NumPy, which is several times slower. To get the "
        "core, install a C++ compiler and Python's headers (on Debian or Ubuntu, g++ and python3-dev), and then "
        "install Boxwright again, with pip's --force-reinstall and --no-cache-dir."
    )
