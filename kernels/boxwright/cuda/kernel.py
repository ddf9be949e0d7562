"""Name a kernel, and say how its file is compiled."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from boxwright.arrays import Real

WARP = 32
THREADS = 256
"""Threads in a block, unless a kernel says otherwise: a whole number of warps."""

_INCLUDE = re.compile(r'#include "(.+)"')


class Kernel(NamedTuple):
    """An `extern "C"` entry point of a `.cu` file, compiled with `real` as float or double."""

    file: str
    name: str
    real: Real
    threads: int = THREADS


def compile_options(real: Real) -> tuple[str, ...]:
    # Without fused multiply-adds, each step rounds as it does in NumPy.
    return ("--std=c++17", "--fmad=false", f"-DREAL={'double' if real is np.float64 else 'float'}")


@cache
def source(file: str) -> str:
    """A `.cu` file with each of its headers written in, once. CuPy's disk cache would not notice a header change."""
    return "\n".join(_lines(file, set()))


def _lines(file: str, included: set[str]) -> Iterator[str]:
    if file in included:
        return
    included.add(file)
    yield f'#line 1 "{file}"'
    for number, line in enumerate((files("boxwright.cuda") / file).read_text("utf-8").splitlines(), 1):
        if header := _INCLUDE.match(line):
            yield from _lines(header[1], included)
            yield f'#line {number + 1} "{file}"'
        else:
            yield line


def blocks_for(threads: int) -> int:
    return -(-threads // THREADS)
