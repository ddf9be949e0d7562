"""Boxwright's Python SDK: NumPy arrays in and out, and binary both ways."""

from boxwright import (
    BackendError,
    BadArgumentError,
    BadBodyError,
    BadShapeError,
    BoxwrightError,
    InputError,
    NotFiniteError,
    OverLimitError,
    OverloadedError,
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
    "Client",
    "ConnectionFailedError",
    "InputError",
    "NotFiniteError",
    "OverLimitError",
    "OverloadedError",
    "ServerError",
    "TimedOutError",
    "UnknownDetectorError",
]
