"""Turn a detector's raw tensors into boxes and scores."""

from boxwright import ops
from boxwright.detections import Detections
from boxwright.detector import Detector
from boxwright.errors import (
    BackendError,
    BadArgumentError,
    BadBodyError,
    BadShapeError,
    BoxwrightError,
    GpuMemoryError,
    InputError,
    NotFiniteError,
    OverLimitError,
    OverloadedError,
    UnknownDetectorError,
)

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "BadArgumentError",
    "BadBodyError",
    "BadShapeError",
    "BoxwrightError",
    "Detections",
    "Detector",
    "GpuMemoryError",
    "InputError",
    "NotFiniteError",
    "OverLimitError",
    "OverloadedError",
    "UnknownDetectorError",
    "ops",
]
