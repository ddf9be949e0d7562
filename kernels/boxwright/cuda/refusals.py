"""Explain a loss that is not finite. The kernels know only that it is not."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from boxwright.errors import NotFiniteError
from boxwright.gpu_tensors import on_host


def refuse_as(numpy_operator: Callable[[Any], object], call: Any) -> NoReturn:
    """Let NumPy find the cause. Its answer is never used, or it would hide a broken kernel from the self-test."""
    numpy_operator(replace(call, **{name: on_host(getattr(call, name)) for name in call.tensor_fields}))
    raise NotFiniteError("The result is too large to be finite.")
