"""Results keep their bits from run to run, in whatever order the threads happen to run."""

import numpy as np
import pytest

from boxwright import ops
from boxwright.postprocess.backend import cuda_backend
from tests.conftest import real_gpu
from tests.emulator.device import EmulatedDevice
from tests.support.loss_samples import random_ssd_loss, random_yolo_loss


@pytest.fixture(
    params=[pytest.param("emulated", marks=pytest.mark.emulated), pytest.param("gpu", marks=pytest.mark.gpu)]
)
def devices(request):
    return [real_gpu()] * 10 if request.param == "gpu" else [EmulatedDevice(), EmulatedDevice(reverse=True)]


@pytest.mark.parametrize("seed", range(5))
def test_the_losses(devices, seed):
    random = np.random.default_rng(seed)
    yolo, level = random_yolo_loss(random, "f4", grids=[(23, 29)])
    ssd, settings = random_ssd_loss(random, "f4", counts=[1500])

    def bits(backend):
        first = ops.yolo_loss(**yolo, **level, return_grad=True, backend=backend)
        second = ops.ssd_loss(**ssd, **settings, backend=backend)
        return first.loss.tobytes(), first.x_grad.tobytes(), second.loss.tobytes()

    assert len({bits(cuda_backend(device)) for device in devices}) == 1
