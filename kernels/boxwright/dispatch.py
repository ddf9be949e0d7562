"""Take a call made in process to the back end that can read its tensors."""

from typing import Any

import numpy as np

from boxwright.backends.backend import Backend
from boxwright.backends.startup import BackendChoice, open_backend, open_backend_on
from boxwright.base.arrays import Array
from boxwright.base.budget import UNLIMITED
from boxwright.base.cache import cache_by_value
from boxwright.base.fields import LARGEST, read, reader_for
from boxwright.base.gpu_tensors import GpuTensor, gpu_of
from boxwright.base.quantized import Quantized, stored_values
from boxwright.diagnosis.verdict import judge
from boxwright.errors import warn
from boxwright.operators.call import Call, Result
from boxwright.operators.detect import place_images, plan_or_suggest
from boxwright.operators.nms import Nms
from boxwright.results.detections import Detections
from boxwright.results.images import list_sizes, read_images
from boxwright.results.tiles import Crops
from boxwright.specs.options import read_options
from boxwright.specs.spec import Spec
from boxwright.wire.sparse import HeadTensor
from boxwright.wire.tensors import DTYPE_NAMES

_read_heads = reader_for(tuple[HeadTensor, ...])


def compute(kind: type[Call[Result]], arguments: dict[str, Any], choice: BackendChoice) -> Result:
    """Check a call's arguments as the server does, and compute it."""
    backend, borrowed = _borrow_gpu_tensors({name: arguments[name] for name in kind.tensor_fields}, choice)
    return backend.run(read(kind, arguments | borrowed)).result()


def detect(spec: Spec, heads: Any, images: object, options: object, choice: BackendChoice) -> list[Detections]:
    """Do what `compute` does for a `Detect`, by the same steps, without the cost of building one."""
    if _are_already_read(heads):
        backend = open_backend(choice)
    else:
        backend, borrowed = _borrow_gpu_tensors({"heads": heads}, choice)
        if not _are_already_read(heads := borrowed["heads"]):
            heads = _read_heads(heads, "heads")
    images = None if images is None else list_sizes(images)
    given_options = read_options(options, "options")
    plan, arrays = plan_or_suggest(spec, heads, given_options, images)
    fits = crops = None
    if images is not None:
        fits, crops = _place_images(images, plan.canvas, len(arrays[0]), bool(plan.prototypes))
    if backend.for_small_calls:
        backend = backend.choose(sum(array.size for array in arrays), on_gpu=GpuTensor in map(type, arrays))
    results = backend.find_detections(plan, arrays, fits, UNLIMITED, plan.prototypes and plan.take_prototypes(heads))
    for notice in judge(plan, arrays, results, (spec, heads, given_options, images)):
        warn(notice.message, notice.code)
    return crops.merge(results, plan.options.merge_threshold, plan.options.class_agnostic) if crops else results


@cache_by_value
def _place_images(images: object, canvas: Any, batch: int, has_masks: bool) -> tuple[Array, Crops | None]:
    """Check a caller's `images`, and place them. The result is shared, and must not be changed."""
    return place_images(read_images(images, "images"), canvas, batch, has_masks)


def nms(boxes: Any, scores: Any, options: object, choice: BackendChoice) -> list[Detections]:
    """Do what `compute` does for an `Nms`, and more quickly if the tensors are arrays that need no reading."""
    if not (type(boxes) is type(scores) is np.ndarray and boxes.dtype in DTYPE_NAMES and scores.dtype in DTYPE_NAMES):
        return compute(Nms, {"boxes": boxes, "scores": scores, "options": options}, choice)
    backend = open_backend(choice).choose(boxes.size + scores.size, on_gpu=False)
    call = Nms(boxes=boxes, scores=scores, options=read_options(options, "options"))
    return backend.find_detections(call.plan, call.arrays, None, UNLIMITED)


def _are_already_read(heads: Any) -> bool:
    """Whether `heads` is a list that reading would accept and leave as it is."""
    if type(heads) is not list and type(heads) is not tuple:
        return False
    for head in heads:
        array = head.array if (is_quantized := type(head) is Quantized) else head
        if (type(array) is not np.ndarray and type(array) is not GpuTensor) or array.dtype not in DTYPE_NAMES:
            return False
        if is_quantized and not (
            (array.dtype.kind != "f" and type(head.scale) is float and type(head.zero_point) is int)
            and (0 < head.scale <= LARGEST and -LARGEST <= head.zero_point <= LARGEST)
        ):
            return False
    return True


def _borrow_gpu_tensors(tensors: dict[str, Any], choice: BackendChoice) -> tuple[Backend, dict[str, Any]]:
    """Return the back end for a call's tensor arguments, and those with any framework's GPU ones made `GpuTensor`s."""
    for value in tensors.values():
        for tensor in value if isinstance(value, (list, tuple)) else (value,):
            if (ordinal := gpu_of(stored_values(tensor))) is not None:
                backend = open_backend_on(ordinal, choice)
                return backend, backend.gpu.borrow(tensors) if backend.gpu else tensors  # which reading refuses
    return open_backend(choice), tensors
