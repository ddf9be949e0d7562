"""Launch box_coder.cu."""

import numpy as np

from boxwright.backends.cuda.kernel import Kernel, blocks_for
from boxwright.backends.cuda.stream import Stream
from boxwright.backends.cuda.views import upload_view
from boxwright.operators.box_coder import BoxCoder, BoxCoderResponse


def box_coder(stream: Stream, call: BoxCoder) -> BoxCoderResponse:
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
