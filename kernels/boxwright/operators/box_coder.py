"""`box_coder`: encode boxes as offsets from priors, or decode them, as PaddlePaddle's operator does."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.errors import BadArgumentError, NotFiniteError
from boxwright.core.tensor_forms import PreciseTensor, Tensor
from boxwright.core.tensors import (
    Array,
    Real,
    TensorValue,
    first_not_finite,
    not_finite_error,
    real_type,
    values_along,
    with_shape,
)
from boxwright.devices.kernels import Kernel, blocks_for
from boxwright.devices.native_core import CORES
from boxwright.devices.stream import Stream
from boxwright.postprocess.backend import NATIVE, Backend
from boxwright.postprocess.calls import Call, Response
from boxwright.postprocess.structs import upload_view, write_view

CodeType = Literal["encode_center_size", "decode_center_size"]


@dataclass(frozen=True, eq=False)
class BoxCoderResponse(Response[Array]):
    """The codes when encoding, and the boxes when decoding."""

    output_box: Tensor
    """`[N, M, 4]`."""

    def result(self) -> Array:
        return self.output_box


@dataclass(eq=False, kw_only=True)
class BoxCoder(Call[Array]):
    """Encode boxes as offsets from priors, or decode them, as PaddlePaddle's operator does."""

    name = "box_coder"
    response = BoxCoderResponse
    tensor_fields = ("prior_box", "target_box", "prior_box_var")

    prior_box: Tensor
    """`[M, 4]`: x1, y1, x2, y2."""
    target_box: Tensor
    """To encode, `[N, 4]` boxes. To decode, `[N, M, 4]` codes, or `[M, N, 4]` with `axis` 1."""
    prior_box_var: PreciseTensor | None = None
    """Variances: `[M, 4]`, or four numbers for all priors."""
    variance: tuple[float, float, float, float] | None = None
    """Four variances for all priors, in place of `prior_box_var`."""
    code_type: CodeType = "encode_center_size"
    box_normalized: bool = True
    """If false, coordinates count pixels, and a box is `x2 - x1 + 1` wide."""
    axis: Literal[0, 1] = 0
    """When decoding, priors run along the codes' second axis (0) or their first (1)."""

    def __post_init__(self) -> None:
        self.prior_box = with_shape(self.prior_box, "prior_box", ("M", 4), "it must be")
        num_priors = len(self.prior_box)
        if self.encodes:
            self.target_box = with_shape(self.target_box, "target_box", ("N", 4), "encoding takes")
        else:
            shape = (num_priors, "N", 4) if self.axis else ("N", num_priors, 4)
            self.target_box = with_shape(self.target_box, "target_box", shape, "prior_box and axis imply")
        if self.prior_box_var is not None and self.variance is not None:
            raise BadArgumentError("Give prior_box_var or variance, not both.", "variance")
        if self.prior_box_var is not None and self.prior_box_var.shape != (4,):
            reason = "prior_box implies [4] or"
            self.prior_box_var = with_shape(self.prior_box_var, "prior_box_var", (num_priors, 4), reason)

    @property
    def batch(self) -> int:
        return 1  # Neither axis costs more than its values.

    @property
    def work(self) -> int:
        return math.prod(self.output_shape)  # Encoding makes many values from few.

    @property
    def encodes(self) -> bool:
        """Whether this call turns boxes into codes, and not codes into boxes."""
        return self.code_type == "encode_center_size"

    @property
    def has_priors_first(self) -> bool:
        """Whether the priors run along the output's first axis, and not its second."""
        return self.axis == 1 and not self.encodes

    @property
    def real(self) -> Real:
        """The type to compute in."""
        return real_type(self.target_box.dtype)

    @property
    def offset(self) -> int:
        """What is added to `x2 - x1` to give a width."""
        return 0 if self.box_normalized else 1

    @property
    def variances(self) -> Array:
        """The variances as `[M, 4]`, or as `[1, 4]` if all priors share them."""
        if self.prior_box_var is None:
            return np.array([self.variance or (1, 1, 1, 1)], self.real)
        return np.asarray(self.prior_box_var, self.real).reshape(-1, 4)

    @property
    def output_shape(self) -> tuple[int, ...]:
        """`[N, M, 4]` when encoding, and the shape of `target_box` when decoding."""
        return (len(self.target_box), len(self.prior_box), 4) if self.encodes else self.target_box.shape

    def compute(self, backend: Backend, budget: Budget) -> BoxCoderResponse:
        if backend.gpu:
            return backend.gpu.run(_compute_on_gpu, self, on_callers_stream=self.on_gpu)
        if backend is NATIVE:
            return _compute_natively(self)
        return _compute_in_numpy(self)


def _check_output(call: BoxCoder, output: Array) -> None:
    """Raise `NotFiniteError` for the first value of the output that is not finite, if there is one."""
    position = first_not_finite(output)
    if position is None:
        return
    row, column, coordinate = position
    prior_index = row if call.has_priors_first else column
    target_index = (row,) if call.encodes else (row, column)
    target = values_along("target_box", call.target_box, *target_index)
    prior = values_along("prior_box", call.prior_box, prior_index)
    variances = _locate_variances(call, prior_index)
    if call.encodes:
        _reject_empty_side(call, prior, coordinate % 2)
        _reject_empty_side(call, target, coordinate % 2)
        variance = variances[coordinate]
        if variance.value == 0:
            raise NotFiniteError(f"{variance}, so a code is not finite.", variance.field)
    raise not_finite_error([*target, *prior, *variances])


def _locate_variances(call: BoxCoder, prior_index: int) -> list[TensorValue]:
    if call.prior_box_var is None:
        return values_along("variance", call.variances[0])
    if call.prior_box_var.ndim == 1:
        return values_along("prior_box_var", call.prior_box_var)
    return values_along("prior_box_var", call.prior_box_var, prior_index)


def _reject_empty_side(call: BoxCoder, box: list[TensorValue], axis: int) -> None:
    low = box[axis]
    high = box[axis + 2]
    if call.real(high.value) - call.real(low.value) + call.offset == 0:
        side = "height" if axis else "width"
        raise NotFiniteError(f"{low.field}[{low.position[0]}] has no {side}, so its code is not finite.", low.field)


def _compute_in_numpy(call: BoxCoder) -> BoxCoderResponse:
    """Work on x and then on y, so that NumPy's inner loops run along boxes, and not along four corners."""
    priors = call.prior_box.astype(call.real, copy=False)
    targets = call.target_box.astype(call.real, copy=False)
    variances = call.variances
    if call.has_priors_first:
        priors = priors[:, None]
        variances = variances[:, None]
    output = np.empty(call.output_shape, call.real)
    convert = _encode if call.encodes else _decode
    for axis in (0, 1):
        pair = np.s_[..., axis::2]  # For x, these are x1 and x2, or the codes of the center's x and of the width.
        convert(priors[pair], variances[pair], targets[pair], call.offset, output[pair])
    _check_output(call, output)
    return BoxCoderResponse(output)


def _encode(priors: Array, variances: Array, targets: Array, offset: int, output: Array) -> None:
    """Write `[N, M, 2]` codes for `[N, 2]` edges along one axis."""
    prior_centers, prior_sizes = _to_centers_and_sizes(priors, offset)
    low = targets[:, :1]
    high = targets[:, 1:]
    output[..., 0] = ((low + high) / 2 - prior_centers) / prior_sizes / variances[:, 0]
    output[..., 1] = np.log(np.abs((high - low + offset) / prior_sizes)) / variances[:, 1]


def _decode(priors: Array, variances: Array, codes: Array, offset: int, output: Array) -> None:
    """Write `[N, M, 2]` edges for `[N, M, 2]` codes along one axis."""
    prior_centers, prior_sizes = _to_centers_and_sizes(priors, offset)
    centers = variances[..., 0] * codes[..., 0]
    centers *= prior_sizes
    centers += prior_centers
    half_sizes = variances[..., 1] * codes[..., 1]
    np.exp(half_sizes, out=half_sizes)
    half_sizes *= prior_sizes / 2
    np.subtract(centers, half_sizes, out=output[..., 0])
    high = np.add(centers, half_sizes, out=centers)
    np.subtract(high, offset, out=output[..., 1])


def _to_centers_and_sizes(edges: Array, offset: int) -> tuple[Array, Array]:
    sizes = edges[..., 1] - edges[..., 0] + offset
    return edges[..., 0] + sizes / 2, sizes


def _compute_natively(call: BoxCoder) -> BoxCoderResponse:
    """The core takes `[M, 4]` priors and variances and `[N, M, 4]` targets, so each is viewed in that shape."""
    output = np.empty(call.output_shape, call.real)
    has_priors_first = call.has_priors_first
    targets = call.target_box
    if call.encodes:
        targets = np.broadcast_to(targets[:, None], output.shape)
    elif has_priors_first:
        targets = targets.transpose(1, 0, 2)
    variances = call.variances if call.prior_box_var is None else call.prior_box_var
    tensors = [call.prior_box, np.broadcast_to(variances, call.prior_box.shape), targets]
    views = [bytes(write_view(tensor.dtype)) for tensor in tensors]
    is_finite = CORES[call.real].box_coder(views, tensors, output, has_priors_first, call.offset, call.encodes)
    if not is_finite:
        _check_output(call, output)
    return BoxCoderResponse(output)


def _compute_on_gpu(stream: Stream, call: BoxCoder) -> BoxCoderResponse:
    real = call.real
    rows, columns, _ = call.output_shape
    gpu_output = stream.allocate(call.output_shape, real)
    variances = call.variances[0] if call.prior_box_var is None else call.prior_box_var
    views = [upload_view(stream, tensor) for tensor in (call.prior_box, variances, call.target_box)]
    arguments = (*views, np.int64(rows * columns), np.int64(columns), real(call.offset))
    blocks = blocks_for(2 * rows * columns)  # Each box has a thread for x, and one for y.
    if call.encodes:
        stream.launch(Kernel("box_coder.cu", "box_encode", real), blocks, *arguments, gpu_output)
    else:
        stream.launch(Kernel("box_coder.cu", "box_decode", real), blocks, *arguments, np.int32(call.axis), gpu_output)
    (output,) = stream.download(gpu_output)
    _check_output(call, output)
    return BoxCoderResponse(output)
