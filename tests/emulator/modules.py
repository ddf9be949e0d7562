"""Compile a .cu file with g++, and run its kernels. Every launch is checked against the kernel's parameters."""

import ctypes
import hashlib
import re
import shutil
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from boxwright.core.tensors import GpuTensor
from tests.emulator import nvrtc

_ONE_AT_A_TIME = threading.Lock()  # cuda.h keeps its state in globals
_HEADER = Path(__file__).with_name("cuda.h")
_FLAGS = ["-std=c++17", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fno-gnu-unique"]
_CHECKS = ["-Werror=switch"]  # NVRTC does not notice an NMS method that a switch lacks
_FOR_FIBERS = ["-U_FORTIFY_SOURCE", "-fcf-protection=none"]  # both would object to a jump between stacks
_SANITIZED = ["-Og", "-fsanitize=address", "--param=asan-stack=0"]  # it cannot follow fibers' stacks


class LaunchError(Exception):
    pass


def what_is_missing():
    if not shutil.which("g++"):
        return "the emulator needs g++"
    return None if nvrtc.library() else "the emulator needs the package nvidia-cuda-nvrtc, on Linux"


def gxx(text, options, *flags):
    defines = [option for option in options if option.startswith("-D")]
    command = ["g++", *_FLAGS, *_CHECKS, *_FOR_FIBERS, *defines, "-include", _HEADER, "-x", "c++", "-", *flags]
    subprocess.run(command, input=text, text=True, check=True)


def _built(text, options, sanitize):
    """The path of a library. They are kept, since each takes about a second."""
    recipe = [text, options, sanitize, *(path.read_text() for path in (_HEADER, Path(__file__)))]
    library = nvrtc.BUILDS / f"{hashlib.sha256(repr(recipe).encode()).hexdigest()[:20]}.so"
    if not library.exists():
        nvrtc.BUILDS.mkdir(parents=True, exist_ok=True)
        flags = _SANITIZED if sanitize else []
        exports = [f"EXPORT({name})" for name in re.findall(r"__global__ void (?:\S+ )?(\w+)\(", text)]
        with tempfile.TemporaryDirectory(dir=nvrtc.BUILDS) as folder, ThreadPoolExecutor() as pool:
            draft = Path(folder, "draft.so")
            ptx = pool.submit(nvrtc.compile_to_ptx, text, options)
            try:
                gxx("\n".join([text, *exports]), options, *flags, "-shared", "-fPIC", "-o", draft)
            finally:
                ptx.result()  # NVRTC's complaint comes first
            draft.replace(library)
    return library


@cache
class Module:
    def __init__(self, text, options, sanitize):
        library = _built(text, options, sanitize)
        self._library = ctypes.CDLL(library)
        self._sizes = nvrtc.entry_points(nvrtc.compile_to_ptx(text, options))

    def take(self, name, arguments):
        """Return the arguments' bytes, as a launch copies them.

        The PTX gives each parameter's size, and g++ its type, down to what a pointer points at.
        """
        describe = self._library[f"types_{name}"]
        sizes = self._sizes[name]
        describe.restype = ctypes.c_char_p
        if len(arguments) != len(sizes):
            raise LaunchError(f"{name} takes {len(sizes)} arguments, not {len(arguments)}")
        taken = []
        types = describe().decode().split()
        for index, (argument, size, wanted) in enumerate(zip(arguments, sizes, types, strict=True)):
            given, data = _encode(argument)
            if len(data) != size or given != wanted:
                raise LaunchError(f"{name}: argument {index} is {given}, but the kernel takes {wanted} in {size} bytes")
            taken.append(data)
        return taken

    def run(self, name, blocks, threads, reverse, arguments):
        cells = [ctypes.create_string_buffer(data) for data in arguments]
        launch = self._library[f"launch_{name}"]
        launch.restype = ctypes.c_bool
        with _ONE_AT_A_TIME:
            if not launch(blocks, threads, reverse, (ctypes.c_void_p * len(cells))(*map(ctypes.addressof, cells))):
                raise LaunchError(f"{name}: some threads wait for others that never arrive")


def _encode(argument):
    if isinstance(argument, GpuTensor):
        return "*" + argument.dtype.str[1:], np.uintp(argument.address).tobytes()
    if isinstance(argument, ctypes.Structure):
        return f"V{ctypes.sizeof(argument)}", bytes(argument)
    if isinstance(argument, np.generic):
        return argument.dtype.str[1:], argument.tobytes()
    return f"Python's {type(argument).__name__}", bytes(8)
