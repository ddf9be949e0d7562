"""Describe YOLOv3 heads to yolov3.cu."""

from collections.abc import Iterator

import numpy as np

from boxwright.arrays import Real
from boxwright.cuda.device import Argument, Device
from boxwright.cuda.gating import Rows
from boxwright.families.heads import Head
from boxwright.families.spec import LARGEST_SIZE_LOGIT
from boxwright.families.yolov3 import YoloV3


def upload(device: Device, spec: YoloV3, heads: list[Head], real: Real) -> Iterator[Rows]:
    for head, level in zip(heads, spec.levels, strict=True):
        layout = (len(level.anchors), spec.num_classes, head.cells, spec.iou_aware, head.channels_last)
        constants: tuple[Argument, ...] = (
            device.upload(np.array(level.anchors), real),
            np.int32(level.width),
            *np.array([level.stride, level.scale_x_y, spec.iou_aware_factor, LARGEST_SIZE_LOGIT], real),
        )
        yield Rows(
            (device.upload(head.tensor, real), *map(np.int32, layout)),
            constants,
            level.first_row,
            level.num_rows,
        )
