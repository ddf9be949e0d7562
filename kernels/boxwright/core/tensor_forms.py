"""Parse a tensor in any of its forms: an array, nested lists, an object with a dtype, or a sparse head.

docs/wire.md describes the forms.
"""

import base64
import math
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, starmap
from typing import Annotated, Any, Literal, cast, get_args

import numpy as np

from boxwright.core.errors import BadArgumentError, BadShapeError, OverLimitError, describe_value
from boxwright.core.tensors import (
    Array,
    GpuTensor,
    Quantization,
    Quantized,
    fetch_to_host,
    gpu_of,
    shape_text,
    stored_values,
)
from boxwright.core.validation import MAX_NUMBER, Fraction, Index, ParseWith, Positive, parse, parser_for

DtypeName = Literal["float16", "float32", "float64", "int8", "uint8", "int16", "uint16", "int32", "int64"]

DTYPE_NAMES = {np.dtype(name): name for name in get_args(DtypeName)}  # `dtype.name` takes microseconds
WIRE_DTYPES = {name: dtype.newbyteorder("<") for dtype, name in DTYPE_NAMES.items()}

MAX_AXES = 8
_ROWS = {list, tuple, np.ndarray}


@dataclass(frozen=True)
class TensorObject:
    """A tensor with its dtype and shape spelt out."""

    dtype: DtypeName
    shape: tuple[Index, ...]
    data: Annotated[str | list[float], ParseWith(lambda data, _: data)]
    """The values in C order: a flat list, or their little-endian bytes in base64."""
    scale: Positive | None = None
    """For a quantised tensor, in which an integer `q` stands for `(q - zero_point) * scale`."""
    zero_point: int | None = None
    """0 by default."""


@dataclass(frozen=True, eq=False)
class NumberLists:
    """Nested lists that a server has already parsed. They are read just as the lists themselves would be."""

    values: Array
    """As float64."""
    is_whole: bool
    """Whether every number was written as an integer."""


def parse_tensor(value: Any, field: str, lists_as: DtypeName = "float32") -> Array:
    """Return `value` as an array. Arrays and the bytes of a frame are not copied, unless they are quantised."""
    tensor = parse_stored_tensor(value, field, lists_as)
    return (
        tensor.quantization.dequantize(fetch_to_host(tensor.array), np.float32)
        if isinstance(tensor, Quantized)
        else tensor
    )


def parse_stored_tensor(value: Any, field: str, lists_as: DtypeName | None = None) -> Array | Quantized:
    """Without `lists_as`, lists of integers stay integers, so that a spec's `quantization` applies to them."""
    if isinstance(value, np.ndarray):
        return _from_array(value, field)
    if isinstance(value, (dict, Mapping)):  # the first is the quicker test
        return _from_mapping(value, field)
    if isinstance(value, NumberLists):
        return _narrow(value, field, lists_as)
    if isinstance(value, Quantized):
        return _read_quantized(parse_tensor(value.array, field, "int32"), value.scale, value.zero_point, field)
    if isinstance(value, GpuTensor):
        _check_dtype(value.dtype, field)
        return cast(Array, value)  # it has all that the checks read, and only the CUDA back end is given one
    if gpu_of(value) is not None:
        raise BadArgumentError(
            f"{field} is on a GPU, but is needed on the host here. Copy it, with .cpu() in PyTorch or .get() in CuPy.",
            field,
        )
    if is_array_like(value):
        return _from_array(_from_framework(value, field), field)
    if isinstance(value, list | tuple):
        return _from_nested(value, field, lists_as)
    raise BadArgumentError(
        f"{field} must be a tensor (nested lists, or an object with dtype, shape and data), "
        f"not {describe_value(value)}.",
        field,
    )


def _read_on_host(value: Any, field: str, lists_as: DtypeName = "float32") -> Array:
    return parse_tensor(fetch_to_host(value), field, lists_as)


Tensor = Annotated[Array, ParseWith(parse_tensor)]
StoredTensor = Annotated[Array | Quantized, ParseWith(parse_stored_tensor)]
"""A tensor that stays in integers if it is quantised."""
IntegerTensor = Annotated[Array, ParseWith(partial(parse_tensor, lists_as="int64"))]
PreciseTensor = Annotated[Array, ParseWith(partial(parse_tensor, lists_as="float64"))]
HostTensor = Annotated[Array, ParseWith(_read_on_host)]
"""A small tensor whose values are checked, and which is therefore fetched if it is on a GPU."""
LabelTensor = Annotated[Array, ParseWith(partial(_read_on_host, lists_as="float64"))]
"""A `HostTensor` of whole numbers. Lists are read as floats, so that a check can name the row that holds a fraction."""


def is_array_like(value: object) -> bool:
    return any(hasattr(value, name) for name in ("__array__", "__array_interface__", "__dlpack__"))


def _from_framework(value: Any, field: str) -> Array:
    if getattr(value, "requires_grad", False):
        value = value.detach()
    try:
        only_dlpack = not hasattr(value, "__array__") and not hasattr(value, "__array_interface__")
        return np.from_dlpack(value) if only_dlpack else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:  # it is bfloat16, say
        raise BadArgumentError(f"{field} cannot be read as a NumPy array: {error}", field) from error


def _read_quantized(array: Array, scale: object, zero_point: object, field: str) -> Quantized:
    if array.dtype.kind == "f":
        raise BadArgumentError(f"{field} is {array.dtype}, but only integers take a scale and a zero_point.", field)
    checked = parse(Quantization, {"scale": scale, "zero_point": zero_point}, field)
    return Quantized(array, checked.scale, checked.zero_point)


def _from_array(value: Any, field: str) -> Array:
    array = np.asarray(value)
    if array.dtype in DTYPE_NAMES:
        return array
    native = array.dtype.newbyteorder("=")
    _check_dtype(native, field)
    return array.astype(native)


def _check_dtype(dtype: np.dtype[Any], field: str) -> None:
    if dtype not in DTYPE_NAMES:
        names = ", ".join(get_args(DtypeName))
        raise BadArgumentError(f"{field} has dtype {dtype.name}; it must be one of {names}.", field)


def _from_mapping(value: Mapping[str, Any], field: str) -> Array | Quantized:
    if type(data := value.get("data")) is memoryview and len(value) == 3:
        # A frame's usual tensor takes a third of the time this way. The long way explains any fault.
        with suppress(KeyError, TypeError, ValueError):
            array = np.frombuffer(data, WIRE_DTYPES[value["dtype"]]).reshape(value["shape"])
            if [*array.shape] == value["shape"] and 0 < array.size <= MAX_NUMBER and array.ndim <= MAX_AXES:
                return _from_array(array, field)
    if "indices" in value:
        raise BadArgumentError(f"{field} is sparse, which only the heads of detect and evaluate may be.", field)
    tensor = parse(TensorObject, value, field)
    array, is_plain = _from_object(tensor, field), tensor.scale is None and tensor.zero_point is None
    return array if is_plain else _read_quantized(array, tensor.scale, tensor.zero_point or 0, field)


def _from_object(tensor: TensorObject, field: str) -> Array:
    shape, data, dtype = tensor.shape, tensor.data, WIRE_DTYPES[tensor.dtype]
    check_shape(shape, field)
    count = math.prod(shape)
    if isinstance(data, NumberLists):
        if data.values.shape == (count,):
            return _narrow(data, field, tensor.dtype).reshape(shape)
        fault = f"a flat list of {count} values, but its data has shape {shape_text(data.values.shape)}"
    elif isinstance(data, list):
        if len(data) == count:
            return _from_rows([data], field, tensor.dtype).reshape(shape)
        fault = f"{count} values, but its data is a list of {len(data)}"
    else:
        if len(raw := _bytes_of(data, field)) == count * dtype.itemsize:
            return _from_array(np.frombuffer(raw, dtype).reshape(shape), field)
        fault = f"{count * dtype.itemsize} bytes as {tensor.dtype}, but its data has {len(raw)}"
    raise BadShapeError(f"{field} has shape {shape_text(shape)}, which takes {fault}.", field)


def _bytes_of(data: object, field: str) -> bytes | memoryview:
    if isinstance(data, memoryview):
        return data
    if not isinstance(data, str):
        raise BadArgumentError(f"{field}.data must be a flat list or base64, not {describe_value(data)}.", field)
    try:
        if "\n" in data:  # the `base64` command and MIME encoders wrap their lines
            data = data.replace("\n", "").replace("\r", "")
        return base64.b64decode(data, validate=True)
    except ValueError as error:
        raise BadArgumentError(f"{field}.data is not base64: {error}.", field) from None


def check_shape(shape: Sequence[int], field: str) -> None:
    if len(shape) > MAX_AXES:
        raise BadShapeError(f"{field} has more than {MAX_AXES} axes.", field)
    # An empty axis counts as 1, or it would let the other axes claim any length for free.
    if math.prod(filter(None, shape)) > MAX_NUMBER:
        raise OverLimitError(f"{field} has shape {shape_text(shape)}, over the limit of {MAX_NUMBER} values.", field)


def _from_nested(lists: Sequence[Any], field: str, dtype: DtypeName | None) -> Array:
    """Flatten one axis at a time, since NumPy alone would read "1", true and null as numbers."""
    if lists and all(isinstance(item, np.ndarray) and item.shape == lists[0].shape for item in lists):
        return np.stack([_from_array(item, field) for item in lists])
    shape, rows = [len(lists)], [lists]
    while shape[-1] and type(rows[0][0]) in _ROWS:
        rows = list(chain.from_iterable(rows))
        try:
            lengths = set(map(len, rows))
        except TypeError:
            lengths = set()
        if len(lengths) != 1 or not set(map(type, rows)) <= _ROWS:
            raise BadShapeError(f"{field} is ragged: its lists at depth {len(shape)} differ in length.", field)
        shape.append(lengths.pop())
        check_shape(shape, field)
    return _from_rows(rows, field, dtype).reshape(shape)


def _from_rows(rows: Sequence[Sequence[Any]], field: str, dtype: DtypeName | None) -> Array:
    """`struct` is twice as quick as NumPy, and refuses all that is not a number but true and false."""
    try:
        packed = b"".join(starmap(struct.Struct(f"{len(rows[0])}d").pack, rows))
    except (struct.error, OverflowError):
        _refuse_non_numbers(rows, field)
        raise BadArgumentError(f"{field} holds a number that does not fit {dtype or 'float32'}.", field) from None
    wide = np.frombuffer(packed).reshape(len(rows), -1)
    _refuse_non_numbers(list(compress(rows, ((wide == 0) | (wide == 1)).any(axis=1).tolist())), field)
    is_whole = dtype is None and all(type(item) is int for row in rows for item in row)
    return _narrow(NumberLists(wide, is_whole), field, dtype)


def _narrow(lists: NumberLists, field: str, dtype: DtypeName | None) -> Array:
    wide = lists.values
    if dtype is None:
        dtype = "int32" if lists.is_whole and wide.size and np.abs(wide).max() <= MAX_NUMBER else "float32"
    with np.errstate(all="ignore"):
        array = wide.astype(dtype)
    spoilt = np.isinf(array) & np.isfinite(wide) if array.dtype.kind == "f" else array != wide
    if spoilt.any():
        raise BadArgumentError(f"{field} holds {wide.item(spoilt.argmax()):g}, which does not fit {dtype}.", field)
    return array


def _refuse_non_numbers(rows: Sequence[Sequence[Any]], field: str) -> None:
    for kind in set(map(type, chain.from_iterable(rows))):
        if kind is bool or not issubclass(kind, int | float | np.integer | np.floating):
            stranger = next(item for row in rows for item in row if type(item) is kind)
            raise BadArgumentError(f"{field} holds {describe_value(stranger)} where a number belongs.", field)


MAX_SPARSE_ROWS, MAX_SPARSE_DEPTH = 2**21, 2**16
"""For one image. A sparse head's bytes do not bound its shape, for which the decoders build tables."""

_OWN_FIELDS = frozenset({"indices", "values"})


@dataclass(eq=False)
class Sparse:
    """A head's rows that could reach a score of `gated_at`. A row is one anchor's values in one cell."""

    shape: tuple[Index, ...]
    """The dense tensor's."""
    indices: IntegerTensor
    """`[G]`, ascending: `(image * anchors + anchor) * cells + cell`, where cells run down the grid, then across."""
    values: StoredTensor
    """`[G, channels / anchors]`. With `iou_aware`, a row starts with its IoU."""
    gated_at: Fraction
    """No threshold in the request may be under this."""

    def check(self, field: str) -> None:
        """Check all that can be checked without knowing the detector."""
        check_shape(self.shape, field)
        indices, name = self.indices, f"{field}.indices"
        if indices.ndim != 1:
            raise BadShapeError(f"{name} has shape {shape_text(indices.shape)}, but it must be [G].", name)
        if indices.dtype.kind == "f":
            raise BadArgumentError(f"{name} is {indices.dtype}, but must be integers.", name)
        if len(disordered := (indices[1:] <= indices[:-1]).nonzero()[0]):
            at = disordered.item(0) + 1
            fault = "repeats" if indices[at] == indices[at - 1] else f"follows {indices[at - 1]} with"
            raise BadArgumentError(f"{name}[{at}] {fault} {indices[at]}, but indices must ascend.", name)

    # With these, it is matched to a detector's slots as its dense tensor would be.

    @property
    def dtype(self) -> np.dtype[Any]:
        return cast(Array, stored_values(self.values)).dtype

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, shape: Any) -> "Sparse":
        return Sparse(shape, self.indices, self.values, self.gated_at)


def _read_head(value: object, field: str) -> Array | Quantized | Sparse:
    if isinstance(value, np.ndarray) or not isinstance(value, (dict, Mapping)) or _OWN_FIELDS.isdisjoint(value):
        return parse_stored_tensor(value, field)
    sparse = parse(Sparse, value, field)
    sparse.check(field)
    return sparse


HeadTensor = Annotated[Array | Quantized | Sparse, ParseWith(_read_head)]
"""One of `detect`'s heads."""


_read_each_head = parser_for(tuple[HeadTensor, ...])


def parse_heads(heads: Any, field: str) -> Sequence[HeadTensor]:
    """Parse a list of heads. A list of arrays, as a runtime gives them, needs no parsing and is returned as it is."""
    if type(heads) is list or type(heads) is tuple:
        for head in heads:
            array = head.array if type(head) is Quantized and _has_plain_scale(head) else head
            if type(array) not in (np.ndarray, GpuTensor) or array.dtype not in DTYPE_NAMES:
                break
        else:
            return heads
    parsed: Sequence[HeadTensor] = _read_each_head(heads, field)
    return parsed


def _has_plain_scale(head: Quantized) -> bool:
    """Return whether a head holds integers, with a scale and a zero point that parsing would leave as they are."""
    if type(head.scale) is not float or type(head.zero_point) is not int:
        return False
    is_integer = isinstance(head.array, np.ndarray | GpuTensor) and head.array.dtype.kind != "f"
    return is_integer and 0 < head.scale <= MAX_NUMBER and -MAX_NUMBER <= head.zero_point <= MAX_NUMBER
