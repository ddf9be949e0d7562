"""Name a kernel, and say how its file is compiled."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from boxwright.arrays import Real

THREADS = 256
"""Threads in a block: a whole number of warps."""


class Kernel(NamedTuple):
    """An `extern "C"` entry point of a `.cu` file, compiled with `real` as float or double."""

    file: str
    name: str
    real: Real


def compile_options(real: Real) -> tuple[str, ...]:
    # Without fused multiply-adds, each step rounds as it does in NumPy.
    return ("--std=c++17", "--fmad=false", f"-DREAL={'double' if real is np.float64 else 'float'}")


@cache
def source(file: str) -> str:
    """A `.cu` file behind the prelude. CuPy's disk cache would not notice a change in an `#include`."""
    folder = files("boxwright.cuda")
    return "".join(f'#line 1 "{name}"\n{(folder / name).read_text("utf-8")}' for name in ("prelude.cuh", file))


def blocks_for(threads: int) -> int:
    return -(-threads // THREADS)
