"""One module an operator: its checked arguments and its response. Nothing here computes."""

from typing import Any

from boxwright.calls.base import Call, Response
from boxwright.calls.box_coder import BoxCoder
from boxwright.calls.detect import Detect
from boxwright.calls.evaluate import Evaluate
from boxwright.calls.inspect import Inspect
from boxwright.calls.multibox_target import MultiboxTarget
from boxwright.calls.nms import Nms
from boxwright.calls.prior_box import PriorBox
from boxwright.calls.ssd_loss import SsdLoss
from boxwright.calls.yolo_box import YoloBox
from boxwright.calls.yolo_loss import YoloLoss
from boxwright.calls.yolov3_loss import YoloV3Loss

CALLS: tuple[type[Call[Any]], ...] = (
    Detect,
    Evaluate,
    Inspect,
    Nms,
    YoloBox,
    BoxCoder,
    PriorBox,
    YoloLoss,
    YoloV3Loss,
    MultiboxTarget,
    SsdLoss,
)

__all__ = [
    "CALLS",
    "BoxCoder",
    "Call",
    "Detect",
    "Evaluate",
    "Inspect",
    "MultiboxTarget",
    "Nms",
    "PriorBox",
    "Response",
    "SsdLoss",
    "YoloBox",
    "YoloLoss",
    "YoloV3Loss",
]
