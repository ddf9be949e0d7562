"""`box_coder`: its arguments, its response, and its definition in NumPy."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.errors import BadArgumentError, NotFiniteError
from boxwright.core.tensor_forms import PreciseTensor, Tensor
from boxwright.core.tensors import Array, Real, first_not_finite, not_finite_error, real_type, values_along, with_shape
from boxwright.devices.kernels import Kernel, blocks_for
from boxwright.devices.native_core import CORES
from boxwright.devices.stream import Stream
from boxwright.postprocess import structs
from boxwright.postprocess.backend import NATIVE, Backend
from boxwright.postprocess.calls import Call, Response
from boxwright.postprocess.structs import upload_view

CodeType = Literal["encode_center_size", "decode_center_size"]


@dataclass(frozen=True, eq=False)
class BoxCoderResponse(Response[Array]):
    """The answer of `box_coder`: codes when encoding, and boxes when decoding."""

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
        priors = len(self.prior_box)
        if self.encodes:
            self.target_box = with_shape(self.target_box, "target_box", ("N", 4), "encoding takes")
        else:
            shape = (priors, "N", 4) if self.axis else ("N", priors, 4)
            self.target_box = with_shape(self.target_box, "target_box", shape, "prior_box and axis imply")
        if self.prior_box_var is not None and self.variance is not None:
            raise BadArgumentError("Give prior_box_var or variance, not both.", "variance")
        if self.prior_box_var is not None and self.prior_box_var.shape != (4,):
            why = "prior_box implies [4] or"
            self.prior_box_var = with_shape(self.prior_box_var, "prior_box_var", (priors, 4), why)

    @property
    def encodes(self) -> bool:
        return self.code_type == "encode_center_size"

    @property
    def real(self) -> Real:
        return real_type(self.target_box.dtype)

    @property
    def offset(self) -> int:
        """What is added to `x2 - x1` to give a width."""
        return 0 if self.box_normalized else 1

    @property
    def variances(self) -> Array:
        """The variances as `[M, 4]`, or as `[1, 4]` if all priors share them."""
        given = (self.variance or (1, 1, 1, 1)) if self.prior_box_var is None else self.prior_box_var
        return np.asarray(given, self.real).reshape(-1, 4)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (len(self.target_box), len(self.prior_box), 4) if self.encodes else self.target_box.shape

    @property
    def batch(self) -> int:
        return 1  # neither axis costs more than its values

    @property
    def work(self) -> int:
        return math.prod(self.output_shape)  # encoding makes much from little

    def respond(self, output: Array) -> BoxCoderResponse:
        """Wrap a back end's output, unless some of it is not finite."""
        if position := first_not_finite(output):
            raise self._refusal(*position)
        return BoxCoderResponse(output)

    def _refusal(self, row: int, column: int, coordinate: int) -> NotFiniteError:
        prior = row if self.axis and not self.encodes else column
        target = values_along("target_box", self.target_box, *([row] if self.encodes else [row, column]))
        corners = values_along("prior_box", self.prior_box, prior)
        if self.prior_box_var is None:
            variances = values_along("variance", self.variances[0])
        else:
            variances = values_along("prior_box_var", self.prior_box_var, *[prior][: self.prior_box_var.ndim - 1])
        if self.encodes:
            axis = coordinate % 2
            for box in (corners, target):
                if self.real(box[axis + 2].value) - self.real(box[axis].value) + self.offset == 0:
                    field, (at, _) = box[0].field, box[0].position
                    side = "height" if axis else "width"
                    return NotFiniteError(f"{field}[{at}] has no {side}, so its code is not finite.", field)
            if (divisor := variances[coordinate]).value == 0:
                return NotFiniteError(f"{divisor}, so a code is not finite.", divisor.field)
        return not_finite_error([*target, *corners, *variances])

    def compute(self, backend: Backend, budget: Budget) -> BoxCoderResponse:
        if backend.gpu:
            return backend.gpu.run(_compute_on_gpu, self, on_callers_stream=self.on_gpu)
        if backend is NATIVE:
            return _compute_natively(self)
        return _compute_in_numpy(self, budget)


def _compute_in_numpy(call: BoxCoder, budget: Budget) -> BoxCoderResponse:
    """Work on x and then on y, so that NumPy's inner loops run along boxes, and not along four corners."""
    priors, targets = (boxes.astype(call.real, copy=False) for boxes in (call.prior_box, call.target_box))
    variances, output = call.variances, np.empty(call.output_shape, call.real)
    if call.axis and not call.encodes:
        priors, variances = priors[:, None], variances[:, None]
    code = _encode if call.encodes else _decode
    for axis in (0, 1):
        pair = np.s_[..., axis::2]  # x1 and x2, or the codes of x and of the width
        code(priors[pair], variances[pair], targets[pair], call.offset, output[pair])
    return call.respond(output)


def _center_and_size(priors: Array, offset: int) -> tuple[Array, Array]:
    size = priors[..., 1] - priors[..., 0] + offset
    return priors[..., 0] + size / 2, size


def _encode(priors: Array, variances: Array, targets: Array, offset: int, output: Array) -> None:
    prior_center, prior_size = _center_and_size(priors, offset)  # [M]
    low, high = targets[:, :1], targets[:, 1:]  # [N, 1]
    output[..., 0] = ((low + high) / 2 - prior_center) / prior_size / variances[:, 0]
    output[..., 1] = np.log(np.abs((high - low + offset) / prior_size)) / variances[:, 1]


def _decode(priors: Array, variances: Array, codes: Array, offset: int, output: Array) -> None:
    prior_center, prior_size = _center_and_size(priors, offset)
    center = variances[..., 0] * codes[..., 0]  # [N, M]
    center *= prior_size
    center += prior_center
    half = variances[..., 1] * codes[..., 1]
    np.exp(half, out=half)
    half *= prior_size / 2
    np.subtract(center, half, out=output[..., 0])
    center += half
    np.subtract(center, offset, out=output[..., 1])


def _compute_natively(call: BoxCoder) -> BoxCoderResponse:
    output, priors_first = np.empty(call.output_shape, call.real), bool(call.axis and not call.encodes)
    targets = call.target_box.transpose(1, 0, 2) if priors_first else call.target_box
    if call.encodes:
        targets = np.broadcast_to(targets[:, None], output.shape)
    variances = call.variances if call.prior_box_var is None else call.prior_box_var
    tensors = [call.prior_box, np.broadcast_to(variances, call.prior_box.shape), targets]
    views = [bytes(structs.write_view(tensor.dtype)) for tensor in tensors]
    is_finite = CORES[call.real].box_coder(views, tensors, output, priors_first, call.offset, call.encodes)
    return BoxCoderResponse(output) if is_finite else call.respond(output)


def _compute_on_gpu(stream: Stream, call: BoxCoder) -> BoxCoderResponse:
    real, (rows, columns, _) = call.real, call.output_shape
    variances = call.variances[0] if call.prior_box_var is None else call.prior_box_var
    output = stream.allocate(call.output_shape, real)
    stream.launch(
        Kernel("box_coder.cu", "box_encode" if call.encodes else "box_decode", real),
        blocks_for(2 * rows * columns),
        *(upload_view(stream, array) for array in (call.prior_box, variances, call.target_box)),
        np.int64(rows * columns),
        np.int64(columns),
        real(call.offset),
        *([] if call.encodes else [np.int32(call.axis)]),
        output,
    )
    return call.respond(*stream.download(output))
