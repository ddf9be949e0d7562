"""The NumPy back end: the plain definition of every result, and what a machine with no compiler runs."""

from boxwright.backends.backend import Backend
from boxwright.backends.numpy.selection import select_rows
from boxwright.operators.box_coder import BoxCoder, box_coder
from boxwright.operators.inspect import Inspect, inspect
from boxwright.operators.multibox.arguments import MultiboxTarget
from boxwright.operators.multibox.ssd_loss import SsdLoss, ssd_loss
from boxwright.operators.multibox.targets import multibox_target
from boxwright.operators.prior_box import PriorBox, prior_box
from boxwright.operators.yolo_box import YoloBox, yolo_box
from boxwright.operators.yolo_loss.arguments import YoloLoss
from boxwright.operators.yolo_loss.loss import yolo_loss
from boxwright.operators.yolo_loss.yolov3_arguments import YoloV3Loss

NUMPY = Backend(
    "numpy",
    "cpu",
    select_rows,
    {
        Inspect: inspect,
        YoloBox: yolo_box,
        BoxCoder: box_coder,
        PriorBox: prior_box,
        YoloLoss: yolo_loss,
        YoloV3Loss: yolo_loss,
        MultiboxTarget: multibox_target,
        SsdLoss: ssd_loss,
    },
)
