"""Gather rows that come class by class, as Hailo's NMS gives them, into one plain table that every back end reads.

They come padded, as `[N, C, width, K]`, or for one image as a list of `C` tensors `[K, width]`. A list is numbered as
if it were padded to its longest tensor, so in both forms row `k` of class `c` is row `c * K + k` of its image.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxwright.core.errors import BadArgumentError, BadShapeError, OverLimitError, ShapeMismatchError
from boxwright.core.tensor_forms import MAX_SPARSE_ROWS, HeadTensor, Sparse
from boxwright.core.tensors import (
    Array,
    Quantized,
    TensorValue,
    fetch_to_host,
    not_finite_error,
    position_of_largest,
    real_type,
    reject_unscaled_integers,
    shape_text,
    stored_values,
    with_shape,
)
from boxwright.core.validation import MAX_NUMBER
from boxwright.specs.matching import find_match
from boxwright.specs.spec import Spec

_FIRST_HEAD = "heads[0]"


class _Rows(NamedTuple):
    """The `G` rows of a batch that are not padding."""

    batch: int
    capacity: int
    """`K`, the most rows that one class may have in one image."""
    numbers: Array
    """`[G]`, ascending: `(image * C + class) * K + k`."""
    values: Array
    """`[G, width]` real numbers."""
    gated_at: float = 0


def gather_class_rows(spec: Spec, tensors: Sequence[HeadTensor]) -> Sparse:
    """Return the rows of a spec that has `rows_by_class`, as a sparse `[N, C * K, width + 1]` that ends in class ids.

    Raises:
        ShapeMismatchError: If the tensors have neither form.
    """
    shapes = [stored_values(tensor).shape for tensor in tensors]
    is_list = len(tensors) == spec.num_classes and Sparse not in map(type, tensors) and len(shapes[0]) <= 2
    rows = _read_list(spec, tensors) if is_list else _read_padded(spec, tensors, shapes)
    rows_per_image = spec.num_classes * rows.capacity
    if rows_per_image > MAX_SPARSE_ROWS:
        raise OverLimitError(f"The classes are limited to {MAX_SPARSE_ROWS:,} rows an image, with padding.", "heads")
    class_ids = rows.numbers // max(rows.capacity, 1) % spec.num_classes
    table = np.column_stack([rows.values, class_ids.astype(rows.values.dtype)])
    return Sparse((rows.batch, rows_per_image, table.shape[1]), rows.numbers.astype(np.int32), table, rows.gated_at)


def to_padded_form(table: Sparse, num_classes: int) -> Sparse:
    """Return what `gather_class_rows` gave as one sparse `[N, C, width, K]`, from which it would give the same."""
    batch, rows, depth = table.shape
    values = np.ascontiguousarray(stored_values(table.values)[:, :-1])
    return Sparse((batch, num_classes, depth - 1, rows // num_classes), table.indices, values, table.gated_at)


def _read_list(spec: Spec, tensors: Sequence[HeadTensor]) -> _Rows:
    width = spec.head_layout.heads[0].depth
    parts = []
    class_ids = []
    for class_id, tensor in enumerate(tensors):
        shape = stored_values(tensor).shape
        if shape in ((0, width), (0,)):  # An empty nested list shows no width.
            continue
        field = f"heads[{class_id}]"
        if shape[1:] != (width,):
            message = f"{field} has shape {shape_text(shape)}, but columns imply [K, {width}] for each class's rows."
            raise ShapeMismatchError(message, field)
        part = _dequantize(spec, tensor, field)
        _check_finite(part, part, field)
        parts.append(part)
        class_ids.append(class_id)
    if not parts:
        return _Rows(1, 0, np.empty(0, np.int64), np.empty((0, width), np.float32))
    capacity = max(map(len, parts))
    runs = [class_id * capacity + np.arange(len(part)) for class_id, part in zip(class_ids, parts, strict=True)]
    values = np.concatenate(parts)
    is_real = values[:, spec.head_layout.levels[0].classes.first] != 0
    return _Rows(1, capacity, np.concatenate(runs)[is_real], values[is_real])


def _read_padded(spec: Spec, tensors: Sequence[HeadTensor], shapes: Sequence[tuple[int, ...]]) -> _Rows:
    layout = spec.head_layout
    width = layout.heads[0].depth
    found = find_match([layout], shapes)
    if found is None:
        given = f"has shape {shape_text(shapes[0])}" if len(shapes) == 1 else f"is a list of {len(shapes)}"
        raise ShapeMismatchError(
            f"heads {given}, but num_classes and columns imply one tensor [N, {spec.num_classes}, {width}, K], "
            f"or a list of {spec.num_classes} tensors [K, {width}].",
            "heads",
        )
    _, (match,) = found
    batch, _, capacity = match.shape
    (tensor,) = tensors
    if capacity == width and len(shapes[0]) == 3:
        raise BadShapeError(
            f"{_FIRST_HEAD} has shape {shape_text(shapes[0])}, which could hold each class's rows either way round. "
            "Give the padded form its batch axis, or give the list of classes itself as heads.",
            _FIRST_HEAD,
        )
    if isinstance(tensor, Sparse):
        return _read_sparse(spec, tensor, batch, capacity)
    padded = _dequantize(spec, tensor, _FIRST_HEAD)
    by_class = padded.reshape(batch * spec.num_classes, width, capacity)
    numbers = np.flatnonzero(by_class[:, layout.levels[0].classes.first] != 0)
    classes, places = np.divmod(numbers, max(capacity, 1))
    values = by_class[classes, :, places]
    _check_finite(values, padded, _FIRST_HEAD)
    return _Rows(batch, capacity, numbers, values)


def _read_sparse(spec: Spec, sparse: Sparse, batch: int, capacity: int) -> _Rows:
    field = f"{_FIRST_HEAD}.values"
    shape = (len(sparse.indices), spec.head_layout.heads[0].depth)
    values = with_shape(_dequantize(spec, sparse.values, field), field, shape, "indices and the detector imply")
    _check_finite(values, values, field)
    numbers = sparse.indices.astype(np.int64)
    total = batch * spec.num_classes * capacity
    if len(numbers) and (numbers[0] < 0 or numbers[-1] >= total):
        field = f"{_FIRST_HEAD}.indices"
        raise BadArgumentError(f"{field} has a row that is out of range: the head has {total} rows.", field)
    is_real = values[:, spec.head_layout.levels[0].classes.first] != 0
    return _Rows(batch, capacity, numbers[is_real], values[is_real], sparse.gated_at)


def _dequantize(spec: Spec, tensor: HeadTensor, field: str) -> Array:
    """Return a dense tensor's real numbers, on the host. Integers that carry no scale take the spec's one scale."""
    array: Array = fetch_to_host(stored_values(tensor))
    if isinstance(tensor, Quantized):
        return tensor.quantization.dequantize(array, np.float32)
    if spec.quantization and array.dtype.kind != "f":
        return spec.quantization[0].dequantize(array, np.float32)
    reject_unscaled_integers(array, field, ", or give the spec a quantization")
    return array.astype(real_type(array.dtype), copy=False)


def _check_finite(values: Array, tensor: Array, field: str) -> None:
    """Reject bad values among a tensor's rows here, since a back end could name only their place in the table."""
    if not (np.abs(values) <= MAX_NUMBER).all():
        raise not_finite_error([TensorValue(field, tensor, position_of_largest(np.abs(tensor)))])
