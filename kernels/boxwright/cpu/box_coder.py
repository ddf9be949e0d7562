"""`box_coder`. It works on x and then on y, so that NumPy's inner loops run along boxes, not along four corners."""

import numpy as np

from boxwright.arrays import Array
from boxwright.calls.box_coder import BoxCoder, BoxCoderResponse


def box_coder(call: BoxCoder) -> BoxCoderResponse:
    priors, targets = (boxes.astype(call.real, copy=False) for boxes in (call.prior_box, call.target_box))
    variances, output = call.variances, np.empty(call.output_shape, call.real)
    if call.axis and not call.encodes:
        priors, variances = priors[:, None], variances[:, None]
    code = _encode if call.encodes else _decode
    for axis in (0, 1):
        pair = np.s_[..., axis::2]  # x1 and x2, or the codes of x and of the width
        code(priors[pair], variances[pair], targets[pair], call.offset, output[pair])
    return call.respond(output)


def _centre_and_size(priors: Array, offset: int) -> tuple[Array, Array]:
    size = priors[..., 1] - priors[..., 0] + offset
    return priors[..., 0] + size / 2, size


def _encode(priors: Array, variances: Array, targets: Array, offset: int, output: Array) -> None:
    prior_centre, prior_size = _centre_and_size(priors, offset)  # [M]
    low, high = targets[:, :1], targets[:, 1:]  # [N, 1]
    output[..., 0] = ((low + high) / 2 - prior_centre) / prior_size / variances[:, 0]
    output[..., 1] = np.log(np.abs((high - low + offset) / prior_size)) / variances[:, 1]


def _decode(priors: Array, variances: Array, codes: Array, offset: int, output: Array) -> None:
    prior_centre, prior_size = _centre_and_size(priors, offset)
    centre = variances[..., 0] * codes[..., 0]  # [N, M]
    centre *= prior_size
    centre += prior_centre
    half = variances[..., 1] * codes[..., 1]
    np.exp(half, out=half)
    half *= prior_size / 2
    np.subtract(centre, half, out=output[..., 0])
    centre += half
    np.subtract(centre, offset, out=output[..., 1])
