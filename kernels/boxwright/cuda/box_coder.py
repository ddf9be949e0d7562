"""Launch box_coder.cu."""

import numpy as np

from boxwright.calls.box_coder import BoxCoder, BoxCoderResponse
from boxwright.cuda.device import Device
from boxwright.cuda.kernel import Kernel


def box_coder(device: Device, call: BoxCoder) -> BoxCoderResponse:
    real, variances = call.real, call.variances
    rows, columns, _ = call.output_shape
    output = device.allocate(call.output_shape, real)
    device.launch(
        Kernel("box_coder.cu", "box_encode" if call.encodes else "box_decode", real),
        2 * rows * columns,
        *(device.upload(array, real) for array in (call.prior_box, variances, call.target_box)),
        np.int64(rows * columns),
        np.int64(columns),
        np.int32(0 if len(variances) == 1 else 4),
        real(call.offset),
        *([] if call.encodes else [np.int32(call.axis)]),
        output,
    )
    return call.respond(device.download(output))
