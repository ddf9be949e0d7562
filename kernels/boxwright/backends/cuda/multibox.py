"""Launch multibox.cu."""

from ctypes import Structure, c_double, c_int, c_void_p
from typing import Any

import numpy as np

from boxwright.backends.cuda.kernel import Kernel, blocks_for
from boxwright.backends.cuda.records import RECORDS
from boxwright.backends.cuda.refusals import refuse_as
from boxwright.backends.cuda.stream import Stream
from boxwright.backends.cuda.views import upload_view
from boxwright.backends.structs import View
from boxwright.base.gpu_tensors import GpuTensor
from boxwright.operators.multibox.arguments import Matching, MultiboxTarget, MultiboxTargetResponse
from boxwright.operators.multibox.ssd_loss import SsdLoss, SsdLossResponse
from boxwright.operators.multibox.ssd_loss import ssd_loss as cpu_ssd_loss
from boxwright.operators.multibox.targets import multibox_target as cpu_multibox_target


class Problem(Structure):
    _fields_ = (
        *((name, View) for name in ("cls_pred", "loc_pred")),
        *(
            (name, c_void_p)
            for name in ("anchors", "starts", "boxes", "labels", "owners", "claims", "ease", "not_finite")
        ),
        *((name, c_void_p) for name in ("loc_target", "loc_mask", "cls_target", "sums", "num_positive")),
        *((name, c_int) for name in ("images", "count", "classes", "minimum_negative_samples")),
        *((name, c_double) for name in ("overlap_threshold", "ignore_label")),
        *((name, c_double) for name in ("negative_mining_ratio", "negative_mining_thresh")),
        ("variances", c_double * 4),
    )


def multibox_target(stream: Stream, call: MultiboxTarget) -> MultiboxTargetResponse:
    batch, count = call.batch, len(call.priors)
    problem, not_finite = _assign(stream, call, reads_logits=call.mines)
    outputs = [stream.allocate((batch, width), call.real) for width in (4 * count, 4 * count, count)]
    problem.loc_target, problem.loc_mask, problem.cls_target = (output.address for output in outputs)
    stream.launch(Kernel("multibox.cu", "write_targets", call.real), blocks_for(batch * count), problem)
    fault, *targets = stream.download(not_finite, *outputs)
    if fault.item():
        refuse_as(cpu_multibox_target, call)
    return MultiboxTargetResponse(*targets)


def ssd_loss(stream: Stream, call: SsdLoss) -> SsdLossResponse:
    problem, not_finite = _assign(stream, call, reads_logits=True)
    problem.loc_pred = upload_view(stream, call.loc_pred)
    if call.loc_pred.ndim == 2:
        problem.loc_pred.steps[1] = 4 * problem.loc_pred.channel_step
    outputs = stream.allocate((2, call.batch), call.real), stream.allocate([call.batch], np.int32)
    problem.sums, problem.num_positive = (output.address for output in outputs)
    stream.launch(Kernel("multibox.cu", "sum_losses", call.real), call.batch, problem)
    fault, sums, num_positive = stream.download(not_finite, *outputs)
    if fault.item():
        refuse_as(cpu_ssd_loss, call)
    return call.respond(sums, num_positive)


def _assign(stream: Stream, call: Matching[Any], *, reads_logits: bool) -> tuple[Problem, GpuTensor]:
    real, shape, not_finite = call.real, (call.batch, len(call.priors)), stream.zeros([1], np.int32)
    problem = Problem(
        cls_pred=upload_view(stream, call.cls_pred, channel_axis=1) if reads_logits else View(),
        **stream.addresses(
            anchors=call.priors,
            **call.truth._asdict(),
            owners=stream.allocate(shape, np.int32),
            claims=stream.allocate(shape, real),
            ease=stream.allocate(shape, RECORDS[real].Key) if call.mines else None,
            not_finite=not_finite,
        ),
        images=call.batch,
        count=len(call.priors),
        classes=call.cls_pred.shape[1],
        minimum_negative_samples=call.minimum_negative_samples,
        overlap_threshold=call.positive_iou,
        ignore_label=call.ignore_label,
        negative_mining_ratio=call.negative_mining_ratio,
        negative_mining_thresh=call.negative_mining_thresh,
        variances=call.variances,
    )
    stream.launch(Kernel("multibox.cu", "compare", real), blocks_for(shape[0] * shape[1]), problem)
    stream.launch(Kernel("multibox.cu", "pair_off", real), call.batch, problem)
    if call.mines:
        stream.launch(Kernel("multibox.cu", "mine", real), call.batch, problem)
    return problem, not_finite
