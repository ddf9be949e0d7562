"""Compile with NVIDIA's own compiler, which needs no GPU, and read the entry points from its PTX."""

import ctypes
import hashlib
import re
import uuid
from functools import cache
from importlib import metadata
from pathlib import Path

ARCHITECTURES = (75, 90)
BUILDS = Path(__file__).parents[2] / "build" / "emulator"


class CompileError(Exception):
    pass


@cache
def library():
    """NVRTC from its wheel, or None if that is not installed."""
    try:
        files = metadata.files("nvidia-cuda-nvrtc")
    except metadata.PackageNotFoundError:
        return None
    # NVRTC opens its built-ins by name, which works only if they are loaded already.
    builtins, main = (
        next(file.locate() for file in files if file.name.startswith(stem))
        for stem in ("libnvrtc-builtins.so", "libnvrtc.so")
    )
    ctypes.CDLL(builtins)
    return ctypes.CDLL(main)


def compile_to_ptx(source, options, architecture=ARCHITECTURES[0]):
    """Successes are kept on disk, since several processes want each one."""
    recipe = [source, options, architecture, metadata.version("nvidia-cuda-nvrtc"), Path(__file__).read_text()]
    kept = BUILDS / f"{hashlib.sha256(repr(recipe).encode()).hexdigest()[:20]}.ptx"
    if not kept.exists():
        BUILDS.mkdir(parents=True, exist_ok=True)
        draft = kept.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_text(_compile(source, options, architecture))
        draft.replace(kept)
    return kept.read_text()


def _compile(source, options, architecture):
    """Compile all the way to machine code, with the flags that CuPy adds, and treat a warning as an error."""
    nvrtc = library()
    program = ctypes.c_void_p()
    flags = [flag.encode() for flag in (*options, "-ftz=true", "-default-device", f"-arch=sm_{architecture}")]

    def fetch(part):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, text)
        return text.value.decode()

    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        status = nvrtc.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*flags))
        log = fetch("ProgramLog")
        if (log) or status:
            raise CompileError(log)
        return fetch("PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def entry_points(ptx):
    """Each kernel's name, and the bytes in each of its parameters."""
    parameter = re.compile(r"\.param (?:\.align \d+ )?\.[a-z](\d+) [^,\[]*(?:\[(\d+)\])?")
    return {
        name: [int(bits) // 8 * int(length or 1) for bits, length in parameter.findall(parameters)]
        for name, parameters in re.findall(r"\.entry (\w+)\((.*?)\)", ptx, re.DOTALL)
    }
