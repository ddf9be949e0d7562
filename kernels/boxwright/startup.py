"""Choose a back end, and prove it before it is used."""

import logging
from dataclasses import replace
from functools import cache
from typing import Literal

from boxwright import selftest
from boxwright.backend import NUMPY, Backend, cuda_backend
from boxwright.cuda.device import CupyDevice
from boxwright.errors import BackendError
from boxwright.fields import reader_for

BackendName = Literal["auto", "numpy", "cuda"]
BackendChoice = BackendName | Backend | None

LEAST_GPU_WORK = 2**18
"""With fewer values than this, NumPy is expected to finish before a trip to the GPU would. See docs/cuda.md."""

_log = logging.getLogger("boxwright")
_read_name = reader_for(BackendName)


def open_backend(choice: BackendChoice, max_device_bytes: int | None = None) -> Backend:
    """Return the back end that `choice` names; NumPy if it names none.

    Raises `BackendError` if `cuda` has no usable GPU or fails its self-test. In that case `auto` logs the
    reason and gives NumPy.
    """
    if choice is None:
        return NUMPY
    return choice if isinstance(choice, Backend) else _open(_read_name(choice, "backend"), None, max_device_bytes)


def open_backend_on(ordinal: int, choice: BackendChoice) -> Backend:
    """The same, for tensors that lie on that GPU: it is CUDA there, unless `choice` is plainly something else."""
    if isinstance(choice, Backend) or (choice is not None and _read_name(choice, "backend") == "numpy"):
        return open_backend(choice)
    return _open("cuda", ordinal, None)


@cache
def _open(name: BackendName, ordinal: int | None, max_device_bytes: int | None) -> Backend:
    if name == "numpy":
        return NUMPY
    if name == "cuda":
        return selftest.proven(cuda_backend(CupyDevice(ordinal, max_device_bytes)))
    try:
        return replace(_open("cuda", ordinal, max_device_bytes), least_work=LEAST_GPU_WORK)
    except BackendError as error:
        return fall_back(error)


def fall_back(why: BackendError) -> Backend:
    _log.warning("Using NumPy. %s", why)
    return NUMPY
