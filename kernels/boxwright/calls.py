"""Every kind of call. The server has a route for each."""

from typing import Any

from boxwright.evaluation.arguments import Evaluate
from boxwright.operators.box_coder import BoxCoder
from boxwright.operators.call import Call
from boxwright.operators.detect import Detect
from boxwright.operators.inspect import Inspect
from boxwright.operators.multibox.arguments import MultiboxTarget
from boxwright.operators.multibox.ssd_loss import SsdLoss
from boxwright.operators.nms import Nms
from boxwright.operators.prior_box import PriorBox
from boxwright.operators.yolo_box import YoloBox
from boxwright.operators.yolo_loss.arguments import YoloLoss
from boxwright.operators.yolo_loss.yolov3_arguments import YoloV3Loss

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
