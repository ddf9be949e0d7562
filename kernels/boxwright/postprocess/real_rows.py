"""A table's `count` or `image` column says which of its rows are real, and whose they are.

Those rows become sparse heads, which every back end reads. Such a table follows NMS, so it is small.
"""

from collections.abc import Sequence

import numpy as np

from boxwright.core.errors import BadArgumentError, OverLimitError
from boxwright.core.tensor_forms import Sparse
from boxwright.core.tensors import Array, fetch_to_host
from boxwright.core.validation import MAX_NUMBER
from boxwright.postprocess.heads import Head, Stored
from boxwright.specs.layout import Layout, Span

_END = -1  # in an image column


def keep_real_rows(layout: Layout, heads: Sequence[Head], arrays: Sequence[Stored], images: int | None) -> list[Stored]:
    """Return the heads with only their real rows. `images` is how many the caller gave sizes for."""
    arrays = list(map(fetch_to_host, arrays))
    box = layout.levels[0].box.head
    batch, rows = len(arrays[box]), heads[box].count_rows(arrays[box])
    if span := layout.count:
        why = f"a count is a whole number from 0 to {rows}, the number of rows"
        counts = _check_numbers(heads[span.head], arrays[span.head], span, None, rows, why)
        owners, numbers = source = np.nonzero(np.arange(rows) < counts)
    elif span := layout.image:
        batch = 1 if images is None else images
        if batch * rows > MAX_NUMBER:
            raise OverLimitError(
                f"{batch:,} images times {rows:,} rows are over the limit of {MAX_NUMBER:,}.", "images"
            )
        given = f"images has {batch} sizes" if images is not None else "without images there is only image 0"
        (owners,) = _check_numbers(
            heads[span.head], arrays[span.head], span, _END, batch - 1, f"it names an image, and {given}"
        )
        numbers = owners.argsort(kind="stable")
        owners, source = owners[numbers], (np.zeros_like(numbers), numbers)
    indices = (owners * rows + numbers).astype(np.int32)
    return [
        Sparse((batch, *array.shape[1:]), indices, np.ascontiguousarray(_as_rows(head, array)[source]), 0)
        if head.shape.grid is None
        else array
        for head, array in zip(heads, arrays, strict=True)
    ]


def _as_rows(head: Head, array: Array) -> Array:
    return array if head.channels_last else array.transpose(0, 2, 1)


def _check_numbers(head: Head, array: Array, span: Span, end: int | None, most: int, why: str) -> Array:
    """Return `[N, rows]` whole numbers from 0 to `most`: a column, as far as the first `end`."""
    values = head.dequantize(_as_rows(head, array)[..., span.first], np.float64)
    values = values.round() if head.quantization else values
    if end is not None:
        values = values[:, : np.append(values == end, True).argmax()]
    if not (is_valid := (values >= 0) & (values <= most) & (values == values.round())).all():
        image, row = divmod(int(is_valid.argmin()), values.shape[1])
        raise BadArgumentError(f"{head.locate(array, image, row, span)[0]}, but {why}.", head.field)
    return values.astype(np.int64)
