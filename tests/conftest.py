"""The back ends. This file needs only the library, so that its tests can run on a bare GPU machine."""

import os
from functools import cache

import pytest

from boxwright import BackendError
from boxwright.backend import NUMPY, cuda_backend
from boxwright.cuda.device import CupyDevice
from tests.emulator.device import EmulatedDevice
from tests.emulator.modules import what_is_missing


@cache
def real_gpu():
    try:
        return CupyDevice()
    except BackendError as error:
        return error


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulated") and (missing := what_is_missing()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(missing)
    if item.get_closest_marker("gpu") and isinstance(real_gpu(), BackendError):
        pytest.skip("there is no usable GPU")


@pytest.fixture(
    params=[
        "numpy",
        pytest.param("emulated", marks=pytest.mark.emulated),
        pytest.param("emulated-reversed", marks=pytest.mark.emulated),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ]
)
def backend(request):
    if request.param == "numpy":
        return NUMPY
    return cuda_backend(real_gpu() if request.param == "gpu" else EmulatedDevice(reverse="reversed" in request.param))
