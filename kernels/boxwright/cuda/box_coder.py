"""Launch box_coder.cu."""

import numpy as np

from boxwright.calls.box_coder import BoxCoder, BoxCoderResponse
from boxwright.cuda.kernel import Kernel, blocks_for
from boxwright.cuda.lane import Lane
from boxwright.cuda.views import view


def box_coder(lane: Lane, call: BoxCoder) -> BoxCoderResponse:
    real, (rows, columns, _) = call.real, call.output_shape
    variances = call.variances[0] if call.prior_box_var is None else call.prior_box_var
    output = lane.allocate(call.output_shape, real)
    lane.launch(
        Kernel("box_coder.cu", "box_encode" if call.encodes else "box_decode", real),
        blocks_for(2 * rows * columns),
        *(view(lane, array) for array in (call.prior_box, variances, call.target_box)),
        np.int64(rows * columns),
        np.int64(columns),
        real(call.offset),
        *([] if call.encodes else [np.int32(call.axis)]),
        output,
    )
    return call.respond(*lane.download(output))
