"""Launch yolo_box.cu."""

import numpy as np

from boxwright.arrays import first_not_finite, real_type
from boxwright.calls.yolo_box import YoloBox, YoloBoxResponse
from boxwright.cuda.device import Device
from boxwright.cuda.kernel import Kernel


def yolo_box(device: Device, call: YoloBox) -> YoloBoxResponse:
    real, num_rows = real_type(call.x), call.num_rows
    boxes = device.allocate((call.batch, num_rows, 4), real)
    scores = device.allocate((call.batch, num_rows, call.class_num), real)
    device.launch(
        Kernel("yolo_box.cu", "yolo_box", real),
        call.batch * num_rows,
        *(device.upload(array, real) for array in (call.x, call.img_size, np.array(call.anchors))),
        np.int64(call.batch * num_rows),
        *map(np.int32, (call.num_anchors, call.class_num, *call.head.grid)),
        real(call.conf_thresh),
        real(call.downsample_ratio),
        np.int32(call.clip_bbox),
        real(call.scale_x_y),
        np.int32(call.iou_aware),
        real(call.iou_aware_factor),
        boxes,
        scores,
    )
    response = YoloBoxResponse(device.download(boxes), device.download(scores))
    if position := first_not_finite(response.boxes) or first_not_finite(response.scores):
        raise call.refusal(*position[:2])
    return response
