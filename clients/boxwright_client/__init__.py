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
from boxwright.errors import TimedOutError, UnauthorizedError
from boxwright_client.clients import AsyncClient, Client
from boxwright_client.errors import ConnectionFailedError, ServerError
from boxwright_client.scoring.accumulator import Accumulator
from boxwright_client.scoring.records import Summary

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
