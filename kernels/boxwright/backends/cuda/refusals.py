"""Explain a loss that is not finite. The kernels know only that it is not."""

from dataclasses import replace
from typing import Any, NoReturn

from boxwright.backends.backend import Operator
from boxwright.base.budget import UNLIMITED
from boxwright.base.gpu_tensors import fetch_to_host
from boxwright.errors import NotFiniteError


def refuse_as(numpy_operator: Operator, call: Any) -> NoReturn:
    """Let NumPy find the cause. Its answer is never used, or it would hide a broken kernel from the self-test."""
    numpy_operator(
        replace(call, **{name: fetch_to_host(getattr(call, name)) for name in call.tensor_fields}), UNLIMITED
    )
    raise NotFiniteError("The result is too large to be finite.")
