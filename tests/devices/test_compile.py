import re
from pathlib import Path

import numpy as np
import pytest

import boxwright
from boxwright.devices.kernels import compile_options, source
from tests.emulator import nvrtc

pytestmark = [pytest.mark.slow, pytest.mark.emulated]
FILES = sorted(
    file.name for file in (Path(boxwright.__file__).parent / "csrc/cuda").iterdir() if file.name.endswith(".cu")
)


@pytest.mark.parametrize("architecture", nvrtc.ARCHITECTURES)
@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("file", FILES)
def test_nvrtc_compiles_it_without_a_warning(file, real, architecture):
    ptx = nvrtc.compile_to_ptx(source(file), compile_options(real), architecture)
    assert len(nvrtc.entry_points(ptx)) == source(file).count("__global__") > 0
    ptx = "".join(re.findall(r"\.entry .*?^}", ptx, re.MULTILINE | re.DOTALL))  # without what only rotated boxes call
    assert ptx.count("ret;") >= source(file).count("__global__")
    assert ".local" not in ptx or real is np.float64, "something has been put on the stack"
    on_doubles = set(re.findall(r"^\s*(\w+)\S*\.f64", ptx, re.MULTILINE))
    assert real is np.float64 or on_doubles <= {"ld", "cvt", "mov"}, "double arithmetic in the float32 build"


def test_the_score_filter_takes_no_exponential():
    ptx = nvrtc.compile_to_ptx(source("decode.cu"), compile_options(np.float32))
    bodies = {body.partition("(")[0]: body for body in ptx.split(".entry ")[1:]}
    assert "ex2" in bodies["decode"]
    assert "ex2" not in bodies["filter_rows"]


def test_what_only_a_host_compiler_takes_is_an_error():
    with pytest.raises(nvrtc.CompileError, match="INFINITY"):
        nvrtc.compile_to_ptx("__global__ void f(float* x) { *x = INFINITY; }", ())
