"""`ssd_loss`: its arguments, its response, and its definition in NumPy, which reads only the anchors that count."""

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
from boxwright.operators.multibox_target import Matching, assign_on_gpu, assignments, logits_of
from boxwright.postprocess.backend import Backend
from boxwright.postprocess.calls import WholeResponse
from boxwright.postprocess.structs import upload_view


@dataclass(frozen=True, eq=False)
class SsdParts(Extensible):
    """The two parts of an SSD's loss. Each is `[N]`, divided by the image's positives, or by 1 if it has none."""

    localization: Tensor
    classification: Tensor


@dataclass(frozen=True, eq=False)
class SsdLossResponse(WholeResponse):
    """Each image's loss."""

    loss: Tensor
    """`[N]`: the sum of the parts."""
    parts: SsdParts
    num_positive: Tensor
    """`[N]`."""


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
        count = len(self.priors)
        shape = (self.batch, count, 4) if self.loc_pred.ndim > 2 else (self.batch, 4 * count)
        self.loc_pred = with_shape(self.loc_pred, "loc_pred", shape, "anchor and cls_pred imply")
        reject_unscaled_integers(self.loc_pred, "loc_pred")

    def respond(self, sums: Array, num_positive: Array) -> SsdLossResponse:
        """Build the response from `[2, N]` sums: the two parts, before they are divided by the positives."""
        parts = sums / np.maximum(num_positive, 1).astype(self.real)
        return SsdLossResponse(parts.sum(axis=0), SsdParts(*parts), num_positive.astype(np.int64))

    def compute(self, backend: Backend, budget: Budget) -> SsdLossResponse:
        if backend.gpu:
            return backend.gpu.run(_compute_on_gpu, self, on_callers_stream=self.on_gpu)
        return _compute_in_numpy(self, budget)


def _compute_in_numpy(call: SsdLoss, budget: Budget) -> SsdLossResponse:
    sums, num_positive = np.empty((2, call.batch), call.real), np.empty(call.batch, np.int64)
    for image, (positives, negatives, classes, codes) in enumerate(assignments(call, budget)):
        misses = np.abs(call.loc_pred[image].reshape(-1, 4)[positives].astype(call.real, copy=False) - codes)
        counted = np.concatenate([positives, negatives])
        logits = call.cls_pred[image].take(counted, axis=1).astype(call.real, copy=False)
        entropies = softmax_cross_entropy(logits, np.concatenate([classes, np.zeros_like(negatives)]))
        sums[:, image] = np.where(misses < 1, misses * misses / 2, misses - 0.5).sum(), entropies.sum()
        num_positive[image] = len(positives)
        if not math.isfinite(sums[:, image].sum()):
            suspects = logits_of(call, image, counted.item(entropies.argmax()))
            raise not_finite_error([*suspects, *_worst_code(call, image, positives, misses)])
    return call.respond(sums, num_positive)


def _worst_code(call: SsdLoss, image: int, positives: Array, misses: Array) -> list[TensorValue]:
    if not misses.size:
        return []
    at, code = position_of_largest(misses)
    position = (positives.item(at), code) if call.loc_pred.ndim == 3 else (4 * positives.item(at) + code,)
    return [TensorValue("loc_pred", call.loc_pred, (image, *position))]


def _compute_on_gpu(stream: Stream, call: SsdLoss) -> SsdLossResponse:
    problem, not_finite = assign_on_gpu(stream, call, reads_logits=True)
    problem.loc_pred = upload_view(stream, call.loc_pred)
    if call.loc_pred.ndim == 2:
        problem.loc_pred.steps[1] = 4 * problem.loc_pred.channel_step
    outputs = stream.allocate((2, call.batch), call.real), stream.allocate([call.batch], np.int32)
    problem.sums, problem.num_positive = (output.address for output in outputs)
    stream.launch(Kernel("multibox.cu", "sum_losses", call.real), call.batch, problem)
    fault, sums, num_positive = stream.download(not_finite, *outputs)
    if fault.item():
        reject_non_finite_loss(call)
    return call.respond(sums, num_positive)
