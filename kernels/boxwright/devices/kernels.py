"""Name a kernel, and say how its file is compiled."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boxwright.core.tensors import Real

WARP = 32
THREADS = 256
"""Threads in a block, unless a kernel says otherwise: a whole number of warps."""

_FOLDER = Path(__file__).parents[1] / "csrc" / "cuda"
_INCLUDE = re.compile(r'#include "(.+)"')


class Kernel(NamedTuple):
    """An `extern "C"` entry point of a `.cu` file, compiled with `real` as float or double."""

    file: str
    name: str
    real: Real
    threads: int = THREADS


def compile_options(real: Real) -> tuple[str, ...]:
    """Return NVRTC's options. Without fused multiply-adds, each step rounds as it does in NumPy."""
    return ("--std=c++17", "--fmad=false", f"-DREAL={'double' if real is np.float64 else 'float'}")


@cache
def source(file: str) -> str:
    """Return a `.cu` file with each of its headers written in, once. CuPy's disk cache would miss a header's change."""
    return "\n".join(_read_lines(_FOLDER / file, set()))


def blocks_for(threads: int) -> int:
    """Return how many blocks of the default size hold at least so many threads."""
    return -(-threads // THREADS)


def _read_lines(path: Path, included: set[Path]) -> Iterator[str]:
    path = path.resolve()
    if path in included:
        return
    included.add(path)
    yield f'#line 1 "{path.name}"'
    for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
        header = _INCLUDE.match(line)
        if header:
            yield from _read_lines(path.parent / header[1], included)
            yield f'#line {number + 1} "{path.name}"'
        else:
            yield "" if line == "#pragma once" else line
