"""Boxwright's Python SDK: NumPy arrays in and out, and binary both ways."""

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
from boxwright_client.clients import AsyncClient, Client
from boxwright_client.errors import ConnectionFailedError, ServerError, TimedOutError

__all__ = [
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
    "TimedOutError",
    "UnknownDetectorError",
]
