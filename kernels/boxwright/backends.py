"""Choose a back end. A GPU must pass its self-test before it is used."""

import logging
from dataclasses import replace
from functools import cache
from typing import Any, Literal

import numpy as np

from boxwright import selftest
from boxwright.core.errors import BackendError
from boxwright.core.tensors import gpu_of, stored_values
from boxwright.core.validation import parser_for
from boxwright.devices.cupy_device import CupyDevice
from boxwright.devices.native_core import WHY_NO_CORE
from boxwright.postprocess.backend import CPU, NATIVE, NUMPY, Backend, cuda_backend

BackendName = Literal["auto", "native", "numpy", "cuda"]
BackendChoice = BackendName | Backend | None

MIN_GPU_WORK = 2**18
"""With fewer values than this, the CPU is expected to finish before a trip to the GPU would. See docs/cuda.md."""

_log = logging.getLogger("boxwright")
_read_name = parser_for(BackendName)


def open_backend(choice: BackendChoice, max_device_bytes: int | None = None) -> Backend:
    """Return the back end that `choice` names; `CPU` if it names none.

    Raises `BackendError` if `native` was not built, or if `cuda` has no usable GPU or fails its self-test. In that last
    case, `auto` logs the reason and gives `CPU`.
    """
    if choice is None:
        return CPU
    return choice if isinstance(choice, Backend) else _open(_read_name(choice, "backend"), None, max_device_bytes)


def open_backend_on(ordinal: int, choice: BackendChoice) -> Backend:
    """Return the back end for tensors that lie on that GPU: CUDA there, unless `choice` is plainly something else."""
    if isinstance(choice, Backend) or (choice is not None and _read_name(choice, "backend") in ("native", "numpy")):
        return open_backend(choice)
    return _open("cuda", ordinal, None)


@cache
def _open(name: BackendName, ordinal: int | None, max_device_bytes: int | None) -> Backend:
    if name == "numpy":
        return NUMPY
    if name == "native":
        if WHY_NO_CORE:
            raise BackendError(WHY_NO_CORE)
        return NATIVE
    if name == "cuda":
        return selftest.require_selftest(cuda_backend(CupyDevice(ordinal, max_device_bytes)))
    try:
        return replace(_open("cuda", ordinal, max_device_bytes), for_small_calls=CPU, min_work=MIN_GPU_WORK)
    except BackendError as error:
        return fall_back_to_cpu(error)


def fall_back_to_cpu(why: BackendError) -> Backend:
    _log.warning("Using %s. %s", "NumPy" if CPU is NUMPY else "the native core", why)
    return CPU


def borrow_tensors(tensors: dict[str, Any], choice: BackendChoice) -> tuple[Backend, dict[str, Any]]:
    """Return the back end that can read a call's tensor arguments, and those with any on a GPU made `GpuTensor`s."""
    for value in tensors.values():
        for tensor in value if isinstance(value, (list, tuple)) else (value,):
            ordinal = None if type(tensor) is np.ndarray else gpu_of(stored_values(tensor))
            if ordinal is not None:
                backend = open_backend_on(ordinal, choice)
                return backend, backend.gpu.borrow(tensors) if backend.gpu else tensors  # Parsing then refuses them.
    return CPU if choice is None else open_backend(choice), tensors
