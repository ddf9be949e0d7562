"""Launch yolo_box.cu."""

import numpy as np

from boxwright.arrays import first_not_finite, real_type
from boxwright.calls.yolo_box import YoloBox, YoloBoxResponse
from boxwright.cuda.kernel import Kernel, blocks_for
from boxwright.cuda.lane import Lane
from boxwright.cuda.views import head_view, view


def yolo_box(lane: Lane, call: YoloBox) -> YoloBoxResponse:
    real, num_rows = real_type(call.x), call.num_rows
    boxes = lane.zeros((call.batch, num_rows, 4), real)
    scores = lane.zeros((call.batch, num_rows, call.class_num), real)
    lane.launch(
        Kernel("yolo_box.cu", "yolo_box", real),
        blocks_for(call.batch * num_rows),
        head_view(lane, call.head),
        view(lane, call.img_size),
        lane.upload(np.array(call.anchors, real)),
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
    response = YoloBoxResponse(*lane.download(boxes, scores))
    if position := first_not_finite(response.boxes) or first_not_finite(response.scores):
        raise call.refusal(*position[:2])
    return response
