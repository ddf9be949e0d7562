import ctypes

import numpy as np
import pytest

from boxwright import startup
from tests.emulator.device import EmulatedDevice


@pytest.fixture(autouse=True)
def _forget_opened_backends():
    startup._open.cache_clear()
    yield
    startup._open.cache_clear()


@pytest.fixture
def put(cuda):
    """Copy an array to the `cuda` back end's device, strides and all."""
    device = cuda.gpu.device
    return device.put if isinstance(device, EmulatedDevice) else _to_cupy


def _to_cupy(array):
    import cupy

    if not array.size:
        return cupy.asarray(array)
    low, high = np.lib.array_utils.byte_bounds(array)
    memory = cupy.asarray(np.frombuffer(ctypes.string_at(low, high - low), np.uint8)).data
    return cupy.ndarray(array.shape, array.dtype, memory + (array.ctypes.data - low), array.strides)
