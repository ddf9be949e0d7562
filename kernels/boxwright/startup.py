"""Choose a back end, and prove it before it is used."""

import logging
from functools import cache
from typing import Literal

from boxwright import selftest
from boxwright.backend import NUMPY, Backend, cuda_backend
from boxwright.cuda.device import CupyDevice
from boxwright.errors import BackendError
from boxwright.fields import reader_for

BackendName = Literal["auto", "numpy", "cuda"]
BackendChoice = BackendName | Backend | None

_log = logging.getLogger("boxwright")
_read_name = reader_for(BackendName)


def open_backend(choice: BackendChoice) -> Backend:
    """Return the back end that `choice` names; NumPy if it names none.

    Raises `BackendError` if `cuda` has no usable GPU or fails its self-test. In that case `auto` logs the
    reason and gives NumPy.
    """
    if choice is None:
        return NUMPY
    return choice if isinstance(choice, Backend) else _open(_read_name(choice, "backend"))


@cache
def _open(name: BackendName) -> Backend:
    if name == "numpy":
        return NUMPY
    try:
        return selftest.proven(cuda_backend(CupyDevice()))
    except BackendError as error:
        if name == "cuda":
            raise
        _log.warning("Using NumPy. %s", error)
        return NUMPY
