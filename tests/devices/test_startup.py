import sys

import numpy as np
import pytest

from boxwright import BackendError, BadArgumentError, backends, ops, selftest
from boxwright.devices.kernels import source
from tests.emulator.device import EmulatedDevice

pytestmark = pytest.mark.usefixtures("forget_opened_backends")


def test_every_back_end_passes_its_self_test(backend):
    outcomes = list(selftest.run_checks(backend))
    assert len(outcomes) >= 18
    assert [outcome for outcome in outcomes if outcome.problem] == []


def test_without_cupy_auto_says_why_and_cuda_refuses(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert backends.open_backend("auto") is backends.CPU
    assert "CUDA needs CuPy" in caplog.text
    with pytest.raises(BackendError, match="Install the cuda12 or cuda13 extra"):
        backends.open_backend("cuda")


@pytest.mark.parametrize(
    ("module", "words"),
    [
        ("raise PermissionError(13, 'Permission denied', '/home/.cupy')", "/home/.cupy.*set CUPY_CACHE_DIR"),
        ("raise RuntimeError('no libnvrtc')", "no libnvrtc"),
        (
            "from unittest.mock import Mock\ncuda = Mock()\ncuda.runtime.getDeviceProperties.return_value = "
            "{'name': b'GTX 1080', 'totalGlobalMem': 1, 'major': 6, 'minor': 1}",
            "GTX 1080 has compute capability 6.1, but the kernels need 7.0",
        ),
    ],
    ids=["no home", "no library", "Pascal"],
)
def test_a_cupy_that_cannot_serve_leaves_auto_on_the_cpu(monkeypatch, tmp_path, module, words):
    (tmp_path / "cupy.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", None)  # so that whatever was there is put back
    del sys.modules["cupy"]
    assert backends.open_backend("auto") is backends.CPU
    with pytest.raises(BackendError, match=words):
        backends.open_backend("cuda")


def test_an_unknown_back_end():
    with pytest.raises(BadArgumentError, match="backend must be 'auto' or 'native' or 'numpy' or 'cuda', not 'gpu'"):
        backends.open_backend("gpu")


@pytest.mark.emulated
def test_auto_takes_a_device_that_works_for_work_that_repays_the_trip(monkeypatch):
    monkeypatch.setattr(backends, "CupyDevice", EmulatedDevice)
    device = backends.open_backend("auto").gpu.device

    def uses_the_gpu(rows, backend, put=np.asarray):
        device.traffic.clear()
        ops.nms(put(np.zeros((1, rows, 4), "f4")), put(np.zeros((1, rows, 60), "f4")), backend=backend)
        return device.traffic["launches"] > 0

    enough = backends.MIN_GPU_WORK // 64
    assert uses_the_gpu(enough, "auto")
    assert not uses_the_gpu(enough - 1, "auto")
    assert uses_the_gpu(1, "cuda")
    assert uses_the_gpu(1, backends.open_backend("auto"), device.put)


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("sound", "broken", "check"),
    [
        ("variances.at(column)", "variances.at(0)", "box_coder encode against NumPy"),
        ("b.area() - shared", "b.area()", "matrix nms"),
        ("log1p(exp(-fabs(logit)))", "log1p(-2 - fabs(logit))", "yolo_loss"),
        ("corners[4 * box + axis] =", "not CUDA", "CompileError"),
    ],
)
def test_a_broken_kernel_is_never_used(monkeypatch, caplog, sound, broken, check):
    device = EmulatedDevice(sources=lambda file: source(file).replace(sound, broken))
    monkeypatch.setattr(backends, "CupyDevice", lambda *_: device)
    with pytest.raises(BackendError, match=check):
        backends.open_backend("cuda")
    assert backends.open_backend("auto") is backends.CPU
    assert check in caplog.text
