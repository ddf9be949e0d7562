"""Boxwright's Python SDK. `Client` and `AsyncClient` take and return NumPy arrays, which travel as bytes."""

from boxwright import (
    BackendError,
    BadArgumentError,
    BadBodyError,
    BadShapeError,
    BoxwrightError,
    BoxwrightWarning,
    InputError,
    NotFiniteError,
    OverLimitError,
    OverloadedError,
    Quantized,
    UnknownDetectorError,
)
from boxwright.core import TimedOutError, UnauthorizedError
from boxwright.evaluation import Accumulator, Summary
from boxwright_client.clients import AsyncClient, Client
from boxwright_client.exchanges import ConnectionFailedError, ServerError

__all__ = [
    "Accumulator",
    "AsyncClient",
    "BackendError",
    "BadArgumentError",
    "BadBodyError",
    "BadShapeError",
    "BoxwrightError",
    "BoxwrightWarning",
    "Client",
    "ConnectionFailedError",
    "InputError",
    "NotFiniteError",
    "OverLimitError",
    "OverloadedError",
    "Quantized",
    "ServerError",
    "Summary",
    "TimedOutError",
    "UnauthorizedError",
    "UnknownDetectorError",
]
