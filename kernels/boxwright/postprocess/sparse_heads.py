"""Put a call's heads into the sparse form for the SDK, with the gate that would decode them."""

import numpy as np

from boxwright.core.tensor_forms import HeadTensor, Sparse
from boxwright.core.tensors import Quantized, stored_values
from boxwright.devices.native_core import WHY_NO_CORE
from boxwright.postprocess import native
from boxwright.postprocess.job import Job
from boxwright.postprocess.numpy import decoder
from boxwright.postprocess.plan import within_sparse_limits

_CPU = decoder if WHY_NO_CORE else native
_INDEX = np.dtype(np.int32)
_DESCRIPTION_BYTES = 128  # about what the form adds to a header


def to_sparse_heads(job: Job) -> list[HeadTensor] | None:
    """Return the heads in the caller's order, or None if the sparse form would not do, or would not be smaller."""
    plan, arrays = job.plan, job.arrays
    if plan.has_sparse_heads or not arrays[0].size or not within_sparse_limits(plan, arrays):
        return None
    passing, numbers, saved_bytes = _CPU.filter_rows(plan, arrays), [], 0
    for level, head, array in zip(plan.layout.level_of_head, plan.heads, arrays, strict=True):
        numbers.append(own := passing[level].astype(_INDEX, copy=False))
        saved_bytes += array.nbytes - len(own) * (head.shape.depth * array.itemsize + own.itemsize) - _DESCRIPTION_BYTES
    if saved_bytes <= 0:
        return None
    sparse: dict[int, HeadTensor] = (
        dict(enumerate(map(_leave_empty, job.heads))) if len(job.heads) > len(arrays) else {}
    )
    if plan.prototypes:
        sparse[plan.prototypes.position] = job.heads[plan.prototypes.position]
    for head, own, values in zip(plan.heads, numbers, _CPU.copy_rows(plan, arrays, numbers), strict=True):
        given = job.heads[head.position]
        stored = Quantized(values, given.scale, given.zero_point) if isinstance(given, Quantized) else values
        sparse[head.position] = Sparse(stored_values(given).shape, own, stored, plan.lowest_threshold)
    return [sparse[position] for position in range(len(sparse))]


def _leave_empty(head: HeadTensor) -> Sparse:
    """Of a head that is never read, only the shape matters."""
    return Sparse(stored_values(head).shape, np.empty(0, _INDEX), np.empty(0, np.float32), 0)
