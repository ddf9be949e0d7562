"""The CUDA back end: a kernel for each operator that has one, and NumPy for `inspect` and `prior_box`."""

from functools import partial
from typing import Any

from boxwright.backends.backend import Backend
from boxwright.backends.cuda.box_coder import box_coder
from boxwright.backends.cuda.device import Device
from boxwright.backends.cuda.gpu import Gpu, Launcher
from boxwright.backends.cuda.multibox import multibox_target, ssd_loss
from boxwright.backends.cuda.yolo_box import yolo_box
from boxwright.backends.cuda.yolo_loss import yolo_loss
from boxwright.backends.numpy import NUMPY
from boxwright.operators.box_coder import BoxCoder
from boxwright.operators.call import Call
from boxwright.operators.multibox.arguments import MultiboxTarget
from boxwright.operators.multibox.ssd_loss import SsdLoss
from boxwright.operators.yolo_box import YoloBox
from boxwright.operators.yolo_loss.arguments import YoloLoss
from boxwright.operators.yolo_loss.yolov3_arguments import YoloV3Loss

_LAUNCHERS: dict[type[Call[Any]], Launcher] = {
    YoloBox: yolo_box,
    BoxCoder: box_coder,
    YoloLoss: yolo_loss,
    YoloV3Loss: yolo_loss,
    MultiboxTarget: multibox_target,
    SsdLoss: ssd_loss,
}


def cuda_backend(device: Device) -> Backend:
    """Return the back end that runs the kernels on `device`."""
    gpu = Gpu(device)
    kernels = {kind: partial(gpu.run, launcher) for kind, launcher in _LAUNCHERS.items()}
    return Backend("cuda", device.name, gpu.select, {**NUMPY.operators, **kernels}, gpu)
