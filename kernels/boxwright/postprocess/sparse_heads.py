"""Put a call's heads into the sparse form for the SDK, with the score filter that the server would apply."""

import numpy as np

from boxwright.core.tensor_forms import HeadTensor, Sparse
from boxwright.core.tensors import Array, Quantized, stored_values
from boxwright.devices.native_core import WHY_NO_CORE
from boxwright.postprocess import native
from boxwright.postprocess.class_rows import to_padded_form
from boxwright.postprocess.job import Job
from boxwright.postprocess.numpy import decoder
from boxwright.postprocess.plan import within_sparse_limits

_CPU = decoder if WHY_NO_CORE else native
_INDEX = np.dtype(np.int32)
_DESCRIPTION_BYTES = 128  # about what the form adds to a header


def to_sparse_heads(job: Job) -> list[HeadTensor] | None:
    """Return the heads in the caller's order, or None if the sparse form would not do, or would not be smaller."""
    plan = job.plan
    arrays = job.arrays
    if job.spec and job.spec.head_layout.is_by_class:
        return [to_padded_form(arrays[0], plan.layout.num_classes)]
    if plan.has_sparse_heads or not arrays[0].size or not within_sparse_limits(plan, arrays):
        return None
    passing = _CPU.filter_rows(plan, arrays)
    if plan.layout.joined_head is not None:
        passing.append(_join_levels(passing, plan.count_rows(arrays)))
    numbers = []
    saved_bytes = 0
    for level, head, array in zip(plan.layout.level_of_head, plan.heads, arrays, strict=True):
        indices = passing[level].astype(_INDEX, copy=False)
        numbers.append(indices)
        row_bytes = head.shape.depth * array.itemsize + indices.itemsize
        saved_bytes += array.nbytes - len(indices) * row_bytes - _DESCRIPTION_BYTES
    if saved_bytes <= 0:
        return None

    sparse: dict[int, HeadTensor] = {}
    has_unread_heads = len(job.heads) > len(arrays)
    if has_unread_heads:
        sparse = dict(enumerate(map(_leave_empty, job.heads)))
    if plan.prototypes:
        sparse[plan.prototypes.position] = job.heads[plan.prototypes.position]
    for head, indices, values in zip(plan.heads, numbers, _CPU.copy_rows(plan, arrays, numbers), strict=True):
        given = job.heads[head.position]
        stored = Quantized(values, given.scale, given.zero_point) if isinstance(given, Quantized) else values
        sparse[head.position] = Sparse(stored_values(given).shape, indices, stored, plan.lowest_threshold)
    return [sparse[position] for position in range(len(sparse))]


def _join_levels(passing: list[Array], rows_of_level: list[int]) -> Array:
    """Turn each level's `image * rows + row` into such numbers, ascending, for rows counted through all the levels."""
    joined = []
    first_row = 0
    for numbers, rows in zip(passing, rows_of_level, strict=True):
        images, within = np.divmod(numbers, rows)
        joined.append(images * sum(rows_of_level) + first_row + within)
        first_row += rows
    return np.sort(np.concatenate(joined))


def _leave_empty(head: HeadTensor) -> Sparse:
    """Of a head that is never read, only the shape matters."""
    return Sparse(stored_values(head).shape, np.empty(0, _INDEX), np.empty(0, np.float32), 0)
