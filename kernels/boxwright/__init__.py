"""Turn a detector's raw tensors into boxes and scores."""

from boxwright import ops
from boxwright.base.quantized import Quantized
from boxwright.detector import Detector
from boxwright.errors import (
    BackendError,
    BadArgumentError,
    BadBodyError,
    BadShapeError,
    BoxwrightError,
    BoxwrightWarning,
    GpuMemoryError,
    InputError,
    NotFiniteError,
    OverLimitError,
    OverloadedError,
    SpecMismatchError,
    UnknownDetectorError,
)
from boxwright.evaluation.results import Evaluation
from boxwright.results.detections import Detections
from boxwright.results.tiles import lay_out_tiles
from boxwright.specs.labels import COCO_CATEGORY_IDS
from boxwright.specs.presets import PRESETS
from boxwright.wire.masks import Masks

__version__ = "0.1.0"

__all__ = [
    "COCO_CATEGORY_IDS",
    "PRESETS",
    "BackendError",
    "BadArgumentError",
    "BadBodyError",
    "BadShapeError",
    "BoxwrightError",
    "BoxwrightWarning",
    "Detections",
    "Detector",
    "Evaluation",
    "GpuMemoryError",
    "InputError",
    "Masks",
    "NotFiniteError",
    "OverLimitError",
    "OverloadedError",
    "Quantized",
    "SpecMismatchError",
    "UnknownDetectorError",
    "lay_out_tiles",
    "ops",
]
