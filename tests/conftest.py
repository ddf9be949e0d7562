"""The back ends. This file needs only the library, so that its tests can run on a bare GPU machine."""

import itertools
import os
import shutil
from functools import cache

import pytest

from boxwright import BackendError
from boxwright.backend import NUMPY, cuda_backend
from boxwright.cuda.device import CupyDevice
from tests.emulator.device import EmulatedDevice
from tests.emulator.modules import what_is_missing

DEVICES = [
    pytest.param("emulated", marks=pytest.mark.emulated),
    pytest.param("emulated-reversed", marks=pytest.mark.emulated),
    pytest.param("gpu", marks=pytest.mark.gpu),
]


class UnpooledDevice(CupyDevice):
    """A pool rounds sizes up and splits blocks, which would hide an overrun from compute-sanitizer."""

    def allocate(self, size):
        return self._cupy.cuda.Memory(size)


@cache
def real_gpu(sanitized=False):
    try:
        return UnpooledDevice() if sanitized else CupyDevice()
    except BackendError as error:
        return error


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def pytest_addoption(parser):
    parser.addoption("--sanitized", action="store_true", help="this run is under AddressSanitizer or compute-sanitizer")


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulated") and (missing := what_is_missing()):
        lacking(missing)
    for marker in item.iter_markers("needs"):
        for program in itertools.filterfalse(shutil.which, marker.args):
            lacking(f"there is no {program}")
    if item.get_closest_marker("gpu") and isinstance(real_gpu(), BackendError):
        pytest.skip("there is no usable GPU")


def _device(request):
    sanitized = request.config.getoption("sanitized")
    if request.param == "gpu":
        return real_gpu(sanitized)
    return EmulatedDevice(reverse="reversed" in request.param, sanitize=sanitized)


@pytest.fixture(params=["numpy", *DEVICES])
def backend(request):
    return NUMPY if request.param == "numpy" else cuda_backend(_device(request))


@pytest.fixture(params=DEVICES)
def cuda(request):
    return cuda_backend(_device(request))
