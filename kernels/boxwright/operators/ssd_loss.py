"""`ssd_loss`: an SSD's training loss. It reads the predictions only of anchors that are positive or negative."""

import math
from dataclasses import dataclass

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.tensor_forms import Tensor
from boxwright.core.tensors import (
    Array,
    TensorValue,
    not_finite_error,
    position_of_largest,
    reject_unscaled_integers,
    with_shape,
)
from boxwright.core.validation import Extensible
from boxwright.devices.kernels import Kernel
from boxwright.devices.stream import Stream
from boxwright.operators.losses import reject_non_finite_loss, softmax_cross_entropy
from boxwright.operators.multibox_target import Matching, assign_in_numpy, assign_on_gpu, locate_logits
from boxwright.postprocess.backend import Backend
from boxwright.postprocess.calls import WholeResponse
from boxwright.postprocess.structs import upload_view


@dataclass(frozen=True, eq=False)
class SsdParts(Extensible):
    """The two parts of an SSD's loss. Each is `[N]`, divided by the image's positives, or by 1 if it has none."""

    localization: Tensor
    """The smooth L1 loss of the positive anchors' codes."""
    classification: Tensor
    """The softmax cross-entropy of the positive and the negative anchors."""


@dataclass(frozen=True, eq=False)
class SsdLossResponse(WholeResponse):
    """Each image's loss."""

    loss: Tensor
    """`[N]`: the sum of the parts."""
    parts: SsdParts
    num_positive: Tensor
    """`[N]`: the number of positive anchors in each image."""


@dataclass(eq=False, kw_only=True)
class SsdLoss(Matching[SsdLossResponse]):
    """An SSD's loss, on the assignment that `multibox_target` makes."""

    name = "ssd_loss"
    response = SsdLossResponse
    tensor_fields = ("anchor", "label", "cls_pred", "loc_pred")

    loc_pred: Tensor
    """`[N, 4P]` or `[N, P, 4]` codes."""
    negative_mining_ratio: float = 3.0
    """Negatives for each positive. At 0 or under there is no mining, and all other anchors are negative."""

    def __post_init__(self) -> None:
        super().__post_init__()
        num_anchors = len(self.priors)
        shape = (self.batch, num_anchors, 4) if self.loc_pred.ndim > 2 else (self.batch, 4 * num_anchors)
        self.loc_pred = with_shape(self.loc_pred, "loc_pred", shape, "anchor and cls_pred imply")
        reject_unscaled_integers(self.loc_pred, "loc_pred")

    def compute(self, backend: Backend, budget: Budget) -> SsdLossResponse:
        if backend.gpu:
            return backend.gpu.run(_compute_on_gpu, self, on_callers_stream=self.on_gpu)
        return _compute_in_numpy(self, budget)


def _respond(sums: Array, num_positive: Array) -> SsdLossResponse:
    """Build the response from `[2, N]` sums: the two parts, before they are divided by the positives."""
    parts = sums / np.maximum(num_positive, 1).astype(sums.dtype)
    return SsdLossResponse(parts.sum(axis=0), SsdParts(*parts), num_positive.astype(np.int64))


def _compute_in_numpy(call: SsdLoss, budget: Budget) -> SsdLossResponse:
    real = call.real
    sums = np.empty((2, call.batch), real)
    num_positive = np.empty(call.batch, np.int64)
    for image, (positives, negatives, classes, codes) in enumerate(assign_in_numpy(call, budget)):
        predicted_codes = call.loc_pred[image].reshape(-1, 4)[positives].astype(real, copy=False)
        errors = np.abs(predicted_codes - codes)
        smooth_l1 = np.where(errors < 1, errors * errors / 2, errors - 0.5)

        anchors = np.concatenate([positives, negatives])
        targets = np.concatenate([classes, np.zeros_like(negatives)])
        logits = call.cls_pred[image].take(anchors, axis=1).astype(real, copy=False)
        entropies = softmax_cross_entropy(logits, targets)

        sums[0, image] = smooth_l1.sum()
        sums[1, image] = entropies.sum()
        num_positive[image] = len(positives)
        if not math.isfinite(sums[:, image].sum()):
            suspects = locate_logits(call, image, anchors.item(entropies.argmax()))
            if errors.size:
                suspects.append(_locate_worst_code(call, image, positives, errors))
            raise not_finite_error(suspects)
    return _respond(sums, num_positive)


def _locate_worst_code(call: SsdLoss, image: int, positives: Array, errors: Array) -> TensorValue:
    """Return the value of `loc_pred` behind the largest of the `[positives, 4]` errors."""
    index, coordinate = position_of_largest(errors)
    anchor = positives.item(index)
    position = (image, anchor, coordinate) if call.loc_pred.ndim == 3 else (image, 4 * anchor + coordinate)
    return TensorValue("loc_pred", call.loc_pred, position)


def _compute_on_gpu(stream: Stream, call: SsdLoss) -> SsdLossResponse:
    problem, gpu_not_finite = assign_on_gpu(stream, call, reads_logits=True)
    problem.loc_pred = upload_view(stream, call.loc_pred)
    if call.loc_pred.ndim == 2:  # View `[N, 4P]` as `[N, P, 4]`.
        problem.loc_pred.steps[1] = 4 * problem.loc_pred.channel_step
    gpu_sums = stream.allocate((2, call.batch), call.real)
    gpu_num_positive = stream.allocate([call.batch], np.int32)
    problem.sums = gpu_sums.address
    problem.num_positive = gpu_num_positive.address
    stream.launch(Kernel("multibox.cu", "sum_losses", call.real), call.batch, problem)
    not_finite, sums, num_positive = stream.download(gpu_not_finite, gpu_sums, gpu_num_positive)
    if not_finite.item():
        reject_non_finite_loss(call)
    return _respond(sums, num_positive)
