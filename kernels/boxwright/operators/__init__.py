"""The operators. A file has one's arguments and response, then its NumPy version, then its native and CUDA calls."""

from boxwright.operators.box_coder import BoxCoder
from boxwright.operators.multibox_target import PAIRS_FOR_A_TURN, Matching, MultiboxTarget
from boxwright.operators.prior_box import PriorBox
from boxwright.operators.ssd_loss import SsdLoss
from boxwright.operators.yolo_box import YoloBox
from boxwright.operators.yolo_loss import LevelCall, YoloLoss, YoloV3Loss

__all__ = [
    "PAIRS_FOR_A_TURN",
    "BoxCoder",
    "LevelCall",
    "Matching",
    "MultiboxTarget",
    "PriorBox",
    "SsdLoss",
    "YoloBox",
    "YoloLoss",
    "YoloV3Loss",
]
