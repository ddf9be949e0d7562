import sys

import pytest

from boxwright import BackendError, BadArgumentError, selftest, startup
from boxwright.backend import NUMPY
from boxwright.cuda.kernel import source
from tests.emulator.device import EmulatedDevice


@pytest.fixture(autouse=True)
def _forget_opened_backends():
    startup._open.cache_clear()
    yield
    startup._open.cache_clear()


def test_every_back_end_passes_its_self_test(backend):
    outcomes = list(selftest.run(backend))
    assert len(outcomes) >= 12
    assert [outcome for outcome in outcomes if outcome.problem] == []


def test_without_cupy_auto_says_why_and_cuda_refuses(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert startup.open_backend("auto") is NUMPY
    assert "Using NumPy. CUDA needs CuPy" in caplog.text
    with pytest.raises(BackendError, match="Install the cuda12 or cuda13 extra"):
        startup.open_backend("cuda")


def test_an_unknown_back_end():
    with pytest.raises(BadArgumentError, match="backend must be 'auto' or 'numpy' or 'cuda', not 'gpu'"):
        startup.open_backend("gpu")


@pytest.mark.emulated
def test_auto_takes_a_device_that_works(monkeypatch):
    monkeypatch.setattr(startup, "CupyDevice", EmulatedDevice)
    assert startup.open_backend("auto").name == "cuda"


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("sound", "broken", "check"),
    [
        ("variances.at(column)", "variances.at(0)", "box_coder encode against NumPy"),
        ("b.area() - shared", "b.area()", "against NumPy"),
        ("corners[4 * box + axis] =", "not CUDA", "CompileError"),
    ],
)
def test_a_broken_kernel_is_never_used(monkeypatch, caplog, sound, broken, check):
    device = EmulatedDevice(sources=lambda file: source(file).replace(sound, broken))
    monkeypatch.setattr(startup, "CupyDevice", lambda *_: device)
    with pytest.raises(BackendError, match=check):
        startup.open_backend("cuda")
    assert startup.open_backend("auto") is NUMPY
    assert check in caplog.text
