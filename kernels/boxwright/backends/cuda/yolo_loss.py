"""Launch yolo_loss.cu."""

from ctypes import Structure, c_double, c_int, c_void_p
from typing import Any

import numpy as np

from boxwright.backends.cuda.kernel import Kernel, blocks_for
from boxwright.backends.cuda.refusals import refuse_as
from boxwright.backends.cuda.stream import Stream
from boxwright.backends.cuda.views import upload_view
from boxwright.backends.structs import View
from boxwright.operators.call import Response
from boxwright.operators.yolo_loss import loss as cpu
from boxwright.operators.yolo_loss.arguments import LevelCall, LevelLosses
from boxwright.operators.yolo_loss.targets import assign


class Problem(Structure):
    _fields_ = (
        ("x", View),
        *((name, c_void_p) for name in ("anchors", "starts", "boxes", "labels", "scores", "rows", "codes", "weights")),
        *((name, c_void_p) for name in ("loss_grad", "block_losses", "parts", "objectness_mask", "x_grad")),
        *((name, c_int) for name in ("images", "image_blocks", "num_anchors", "classes", "height", "width")),
        *((name, c_double) for name in ("ignore_thresh", "scale_x_y", "smoothing")),
    )


def yolo_loss(stream: Stream, call: LevelCall[Any]) -> Response[Any]:
    level, targets, real = call.problem, assign(call.problem), call.problem.real
    batch, num_anchors, height, width = level.mask_shape
    image_blocks = blocks_for(num_anchors * height * width)
    outputs = {"parts": stream.allocate((4, batch), real)}
    if level.return_masks:
        outputs["objectness_mask"] = stream.allocate(level.mask_shape, real)
    if level.loss_grad is not None:
        outputs["x_grad"] = stream.zeros(level.x.shape, real)
    problem = Problem(
        x=upload_view(stream, level.x, channel_axis=1),
        **stream.addresses(
            anchors=level.own_anchors,
            **level.truth._asdict(),
            scores=level.scores,
            rows=targets.rows,
            codes=targets.codes,
            weights=targets.weights,
            loss_grad=level.loss_grad,
            block_losses=stream.allocate((batch, image_blocks), real),
            **outputs,
        ),
        images=batch,
        image_blocks=image_blocks,
        num_anchors=num_anchors,
        classes=level.class_num,
        height=height,
        width=width,
        ignore_thresh=level.ignore_thresh,
        scale_x_y=level.scale_x_y,
        smoothing=level.smoothing,
    )
    stream.launch(Kernel("yolo_loss.cu", "objectness_loss", real), batch * image_blocks, problem)
    stream.launch(Kernel("yolo_loss.cu", "box_losses", real), batch, problem)
    found = dict(zip(outputs, stream.download(*outputs.values()), strict=True))
    if not np.isfinite(found["parts"].sum(axis=0)).all():
        refuse_as(cpu.yolo_loss, call)
    return call.respond(LevelLosses(found["parts"], targets.matches, found.get("objectness_mask"), found.get("x_grad")))
