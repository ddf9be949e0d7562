"""Point the structs of `csrc/common/views.h` at tensors on the GPU."""

from boxwright.backends import structs
from boxwright.backends.cuda.stream import Stream
from boxwright.base.arrays import Array
from boxwright.base.gpu_tensors import GpuTensor
from boxwright.specs.heads import Head


def upload_view(stream: Stream, array: Array, channel_axis: int = -1) -> structs.View:
    """An axis that the tensor lacks has a step of 0, so any index along it finds the same values."""
    tensor = stream.upload(array)
    view, steps = structs.write_view(tensor.dtype), list(tensor.strides)
    view.data, view.channel_step, view.steps = tensor.address, steps.pop(channel_axis), tuple(steps)
    return view


def point_head(struct: structs.Head, head: Head, tensor: GpuTensor) -> None:
    """Give a head's struct the address and the steps of its values, as `Tensor::fill` does in csrc/cpu/arrays.h."""
    view, steps = struct.view, list(tensor.strides)
    view.data, view.channel_step = tensor.address, steps.pop(-1 if head.channels_last or head.is_sparse else 1)
    if head.is_sparse:
        view.steps = tuple(steps)
        return
    anchor_step = steps.pop(1) if tensor.ndim == 5 else (head.shape.depth - head.shape.has_ious) * view.channel_step
    view.steps = (steps[0], anchor_step, steps[1] if len(steps) > 2 else 0, steps[-1])
