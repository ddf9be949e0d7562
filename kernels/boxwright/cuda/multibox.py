"""Launch multibox.cu."""

from ctypes import Structure, c_double, c_int, c_void_p
from typing import Any

import numpy as np

from boxwright.calls.multibox_target import Matching, MultiboxTarget, MultiboxTargetResponse
from boxwright.calls.ssd_loss import SsdLoss, SsdLossResponse
from boxwright.cpu.multibox_target import multibox_target as cpu_multibox_target
from boxwright.cpu.ssd_loss import ssd_loss as cpu_ssd_loss
from boxwright.cuda.kernel import Kernel, blocks_for
from boxwright.cuda.lane import Lane
from boxwright.cuda.records import records
from boxwright.cuda.refusals import refuse_as
from boxwright.cuda.views import View, view
from boxwright.gpu_tensors import GpuTensor


class Problem(Structure):
    _fields_ = (
        *((name, View) for name in ("cls_pred", "loc_pred")),
        *((name, c_void_p) for name in ("anchors", "starts", "boxes", "labels", "owners", "claims", "ease", "unsound")),
        *((name, c_void_p) for name in ("loc_target", "loc_mask", "cls_target", "sums", "num_positive")),
        *((name, c_int) for name in ("images", "count", "classes", "minimum_negative_samples")),
        *((name, c_double) for name in ("overlap_threshold", "ignore_label")),
        *((name, c_double) for name in ("negative_mining_ratio", "negative_mining_thresh")),
        ("variances", c_double * 4),
    )


def multibox_target(lane: Lane, call: MultiboxTarget) -> MultiboxTargetResponse:
    batch, count = call.batch, len(call.priors)
    problem, unsound = _assign(lane, call, reads_logits=call.mines)
    outputs = [lane.allocate((batch, width), call.real) for width in (4 * count, 4 * count, count)]
    problem.loc_target, problem.loc_mask, problem.cls_target = (output.address for output in outputs)
    lane.launch(Kernel("multibox.cu", "write_targets", call.real), blocks_for(batch * count), problem)
    fault, *targets = lane.download(unsound, *outputs)
    if fault.item():
        refuse_as(cpu_multibox_target, call)
    return MultiboxTargetResponse(*targets)


def ssd_loss(lane: Lane, call: SsdLoss) -> SsdLossResponse:
    problem, unsound = _assign(lane, call, reads_logits=True)
    problem.loc_pred = view(lane, call.loc_pred)
    if call.loc_pred.ndim == 2:
        problem.loc_pred.steps[1] = 4 * problem.loc_pred.channel_step
    outputs = lane.allocate((2, call.batch), call.real), lane.allocate([call.batch], np.int32)
    problem.sums, problem.num_positive = (output.address for output in outputs)
    lane.launch(Kernel("multibox.cu", "sum_losses", call.real), call.batch, problem)
    fault, sums, num_positive = lane.download(unsound, *outputs)
    if fault.item():
        refuse_as(cpu_ssd_loss, call)
    return call.respond(sums, num_positive)


def _assign(lane: Lane, call: Matching[Any], *, reads_logits: bool) -> tuple[Problem, GpuTensor]:
    real, shape, unsound = call.real, (call.batch, len(call.priors)), lane.zeros([1], np.int32)
    problem = Problem(
        cls_pred=view(lane, call.cls_pred, channel_axis=1) if reads_logits else View(),
        **lane.addresses(
            anchors=call.priors,
            **call.truth._asdict(),
            owners=lane.allocate(shape, np.int32),
            claims=lane.allocate(shape, real),
            ease=lane.allocate(shape, records(np.dtype(real)).Key) if call.mines else None,
            unsound=unsound,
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
    lane.launch(Kernel("multibox.cu", "compare", real), blocks_for(shape[0] * shape[1]), problem)
    lane.launch(Kernel("multibox.cu", "pair_off", real), call.batch, problem)
    if call.mines:
        lane.launch(Kernel("multibox.cu", "mine", real), call.batch, problem)
    return problem, unsound
