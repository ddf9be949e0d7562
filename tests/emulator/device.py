"""The `Device` interface on g++. Every launch is checked against the kernel's parameters first."""

import ctypes
import shutil
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from boxwright.cuda.kernel import THREADS, blocks_for, compile_options, source
from tests.emulator import nvrtc

_ONE_AT_A_TIME = threading.Lock()  # cuda.h keeps its state in globals


class LaunchError(Exception):
    pass


def what_is_missing():
    if not shutil.which("g++"):
        return "the emulator needs g++"
    return None if nvrtc.library() else "the emulator needs the package nvidia-cuda-nvrtc, on Linux"


@dataclass(frozen=True)
class Buffer:
    """Not an array, so that host code cannot touch device memory by accident."""

    memory: np.ndarray

    @property
    def nbytes(self):
        return self.memory.nbytes


class EmulatedDevice:
    name = "emulator"

    def __init__(self, *, reverse=False, sanitize=False, sources=source):
        """`reverse` runs blocks and threads last first. `sanitize` needs AddressSanitizer to be preloaded."""
        self._reverse, self._sanitize, self._sources = reverse, sanitize, sources

    def allocate(self, shape, dtype):
        return Buffer(np.zeros(shape, dtype))

    def upload(self, array, dtype):
        return Buffer(np.array(array, dtype, order="C"))

    def download(self, buffer):
        return buffer.memory.copy()

    def launch(self, kernel, threads, *arguments):
        with _ONE_AT_A_TIME:
            module, sizes = _build(self._sources(kernel.file), compile_options(kernel.real), self._sanitize)
            _check(kernel.name, arguments, sizes[kernel.name], _types(module, kernel.name))
            cells = [
                np.array(np.uintp(one.memory.ctypes.data) if isinstance(one, Buffer) else one) for one in arguments
            ]
            pointers = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
            run = module[f"launch_{kernel.name}"]
            run.restype = ctypes.c_bool
            if not run(blocks_for(threads), THREADS, self._reverse, pointers):
                raise LaunchError(f"{kernel.name}: some threads wait for others that never arrive")


@cache
def _build(text, options, sanitize):
    sizes = nvrtc.entry_points(nvrtc.compile_to_ptx(text, options))
    flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-U_FORTIFY_SOURCE", "-shared", "-fPIC"]
    flags += [option for option in options if option.startswith("-D")]
    if sanitize:
        flags += ["-fsanitize=address", "--param=asan-stack=0"]  # it cannot follow the fibers' stacks
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        command = ["g++", *flags, "-include", Path(__file__).with_name("cuda.h"), "-x", "c++", "-", "-o", library]
        subprocess.run(command, input="\n".join([text, *(f"EXPORT({name})" for name in sizes)]), text=True, check=True)
        return ctypes.CDLL(library), sizes


def _types(module, name):
    describe = module[f"types_{name}"]
    describe.restype = ctypes.c_char_p
    return describe().decode().split()


def _check(name, arguments, sizes, types):
    """The PTX gives each parameter's size, and g++ its type, down to what a pointer points at."""
    if len(arguments) != len(sizes):
        raise LaunchError(f"{name} takes {len(sizes)} arguments, not {len(arguments)}")
    for at, (argument, size, wanted) in enumerate(zip(arguments, sizes, types, strict=True)):
        if isinstance(argument, Buffer):
            given = ("*" + argument.memory.dtype.str[1:], 8)
        elif isinstance(argument, np.generic):
            given = (argument.dtype.str[1:], argument.nbytes)
        else:
            given = (f"Python's {type(argument).__name__}", 8)
        if given != (wanted, size):
            raise LaunchError(f"{name}: argument {at} is {given[0]}, but the kernel takes {wanted} in {size} bytes")
