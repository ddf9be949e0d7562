from importlib.resources import files

import numpy as np
import pytest

from boxwright.cuda.kernel import compile_options, source
from tests.emulator import nvrtc

pytestmark = pytest.mark.emulated
FILES = sorted(file.name for file in files("boxwright.cuda").iterdir() if file.name.endswith(".cu"))


@pytest.mark.parametrize("architecture", nvrtc.ARCHITECTURES)
@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("file", FILES)
def test_nvrtc_compiles_it_without_a_warning(file, real, architecture):
    ptx = nvrtc.compile_to_ptx(source(file), compile_options(real), architecture)
    assert len(nvrtc.entry_points(ptx)) == source(file).count("__global__") > 0
    assert real is np.float64 or ".f64" not in ptx, "double arithmetic has crept into the float32 build"


def test_what_only_a_host_compiler_takes_is_an_error():
    with pytest.raises(nvrtc.CompileError, match="INFINITY"):
        nvrtc.compile_to_ptx("__global__ void f(float* x) { *x = INFINITY; }", ())
