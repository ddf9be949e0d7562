"""Turn a detector's raw tensors into boxes and scores."""

from boxwright import ops
from boxwright.core.detections import Detections
from boxwright.core.errors import (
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
from boxwright.core.masks import Masks
from boxwright.core.tensors import Quantized
from boxwright.detector import Detector
from boxwright.evaluation.matching import Evaluation
from boxwright.model import Model
from boxwright.postprocess.tiles import lay_out_tiles
from boxwright.specs.presets import COCO_CATEGORY_IDS, PRESETS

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
    "Model",
    "NotFiniteError",
    "OverLimitError",
    "OverloadedError",
    "Quantized",
    "SpecMismatchError",
    "UnknownDetectorError",
    "lay_out_tiles",
    "ops",
]
