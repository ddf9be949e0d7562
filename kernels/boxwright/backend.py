"""A back end is a table from each kind of call to the function that computes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from boxwright.calls import BoxCoder, Call, Detect, Nms, Response, YoloBox
from boxwright.calls.base import Result
from boxwright.cpu import box_coder, detect, nms, yolo_box
from boxwright.cuda import box_coder as cuda_box_coder
from boxwright.cuda import detect as cuda_detect
from boxwright.cuda import nms as cuda_nms
from boxwright.cuda import yolo_box as cuda_yolo_box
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
        return (NUMPY if small else self).operators[type(call)](call)


NUMPY = Backend(
    "numpy",
    "cpu",
    {Detect: detect.detect, Nms: nms.nms, YoloBox: yolo_box.yolo_box, BoxCoder: box_coder.box_coder},
)


def cuda_backend(device: Device) -> Backend:
    """The kernels on `device`."""
    launchers: dict[type[Call[Any]], Launcher] = {
        Detect: cuda_detect.detect,
        Nms: cuda_nms.nms,
        YoloBox: cuda_yolo_box.yolo_box,
        BoxCoder: cuda_box_coder.box_coder,
    }
    gpu = Gpu(device)
    return Backend("cuda", device.name, {kind: partial(gpu.run, launcher) for kind, launcher in launchers.items()}, gpu)
