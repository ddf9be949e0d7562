"""A back end is a table from each kind of call to the function that computes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from boxwright import calls
from boxwright.calls import Call, Response
from boxwright.calls.base import Result
from boxwright.cpu import box_coder, detect, inspect, multibox_target, nms, prior_box, ssd_loss, yolo_box, yolo_loss
from boxwright.cpu.evaluate import evaluate
from boxwright.cuda import box_coder as cuda_box_coder
from boxwright.cuda import detect as cuda_detect
from boxwright.cuda import multibox as cuda_multibox
from boxwright.cuda import nms as cuda_nms
from boxwright.cuda import yolo_box as cuda_yolo_box
from boxwright.cuda import yolo_loss as cuda_yolo_loss
from boxwright.cuda.device import Device
from boxwright.cuda.gpu import Gpu, Launcher


@dataclass(frozen=True)
class Backend:
    name: str
    device: str
    operators: Mapping[type[Call[Any]], Callable[[Any], Response[Any]]]
    gpu: Gpu | None = None
    least_work: int = 0
    """A call with less work than this goes to NumPy, unless its tensors are on the GPU already."""

    # Overflow is routine, as in sigmoid(-100). Each operator refuses a result that is not finite.
    @np.errstate(all="ignore")
    def run(self, call: Call[Result]) -> Response[Result]:
        small = self.least_work and call.work < self.least_work and not call.on_gpu
        operators = (NUMPY if small else self).operators
        if isinstance(call, calls.Evaluate):  # it is made of other calls
            return cast(Response[Result], evaluate(call, operators))
        return operators[type(call)](call)


# Each kind of call, with its NumPy function and its CUDA launcher, if it has one.
_OPERATORS: dict[type[Call[Any]], tuple[Callable[[Any], Response[Any]], Launcher | None]] = {
    calls.Detect: (detect.detect, cuda_detect.detect),
    calls.Inspect: (inspect.inspect, None),
    calls.Nms: (nms.nms, cuda_nms.nms),
    calls.YoloBox: (yolo_box.yolo_box, cuda_yolo_box.yolo_box),
    calls.BoxCoder: (box_coder.box_coder, cuda_box_coder.box_coder),
    calls.PriorBox: (prior_box.prior_box, None),
    calls.YoloLoss: (yolo_loss.yolo_loss, cuda_yolo_loss.yolo_loss),
    calls.YoloV3Loss: (yolo_loss.yolo_loss, cuda_yolo_loss.yolo_loss),
    calls.MultiboxTarget: (multibox_target.multibox_target, cuda_multibox.multibox_target),
    calls.SsdLoss: (ssd_loss.ssd_loss, cuda_multibox.ssd_loss),
}

NUMPY = Backend("numpy", "cpu", {kind: function for kind, (function, _) in _OPERATORS.items()})


def cuda_backend(device: Device) -> Backend:
    """The kernels on `device`."""
    gpu = Gpu(device)
    kernels = {kind: partial(gpu.run, launcher) for kind, (_, launcher) in _OPERATORS.items() if launcher}
    return Backend("cuda", device.name, {**NUMPY.operators, **kernels}, gpu)
