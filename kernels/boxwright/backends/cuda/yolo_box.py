"""Launch yolo_box.cu."""

import numpy as np

from boxwright.backends.cuda.kernel import Kernel, blocks_for
from boxwright.backends.cuda.stream import Stream
from boxwright.backends.cuda.views import point_head, upload_view
from boxwright.backends.structs import write_yolo_box
from boxwright.operators.yolo_box import YoloBox, YoloBoxResponse


def yolo_box(stream: Stream, call: YoloBox) -> YoloBoxResponse:
    real, problem = call.real, write_yolo_box(call)
    boxes, scores = (stream.zeros((call.batch, call.num_rows, depth), real) for depth in (4, call.class_num))
    point_head(problem.x, call.head, stream.upload(call.x))
    problem.img_size = upload_view(stream, call.img_size)
    problem.anchors = stream.upload(np.array(call.anchors, real)).address
    problem.boxes, problem.scores = boxes.address, scores.address
    stream.launch(Kernel("yolo_box.cu", "yolo_box", real), blocks_for(call.batch * call.num_rows), problem)
    return call.respond(*stream.download(boxes, scores))
