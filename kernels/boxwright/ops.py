"""The operators, in process. Each takes the arguments of its HTTP route, and has a twin in the SDK.

Tensors are arrays or nested lists. An operator computes in float64 if its main tensor is float64, and in
float32 otherwise. Bad input raises an `InputError` that names the field. `backend` is `"numpy"` (the
default), `"cuda"` or `"auto"`. CuPy arrays and PyTorch CUDA tensors are read where they lie, by the CUDA back
end. Results are NumPy arrays in every case.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from boxwright.arrays import Array
from boxwright.calls import BoxCoder, Call, Nms, YoloBox
from boxwright.calls.base import Result
from boxwright.calls.box_coder import CodeType
from boxwright.calls.yolo_box import BoxesAndScores
from boxwright.detections import Detections
from boxwright.dispatch import compute
from boxwright.options import merge_options
from boxwright.startup import BackendChoice

__all__ = ["box_coder", "nms", "yolo_box"]


def yolo_box(
    x: ArrayLike,
    img_size: ArrayLike,
    anchors: Sequence[float],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = YoloBox.clip_bbox,
    scale_x_y: float = YoloBox.scale_x_y,
    iou_aware: bool = YoloBox.iou_aware,
    iou_aware_factor: float = YoloBox.iou_aware_factor,
    *,
    backend: BackendChoice = None,
) -> BoxesAndScores:
    """Decode every cell of one YOLOv3 head, as `paddle.vision.ops.yolo_box` does.

    `x` is `[N, A*(5+C), H, W]`, with `A` more channels in front if `iou_aware`. `img_size` is `[N, 2]`,
    height then width. `anchors` is flat: w, h, w, h, ...

    Returns `boxes [N, A*H*W, 4]` (x1, y1, x2, y2 in image pixels) and `scores [N, A*H*W, C]`, with rows
    ordered by anchor, then down the grid, then across. A row whose confidence is under `conf_thresh` is all
    zeros; one exactly on it is kept. `clip_bbox` raises x1 and y1 to 0, and lowers x2 and y2 to the image's
    width and height less 1.
    """
    return _run(YoloBox, **locals())


def box_coder(
    prior_box: ArrayLike,
    target_box: ArrayLike,
    prior_box_var: ArrayLike | None = BoxCoder.prior_box_var,
    variance: Sequence[float] | None = BoxCoder.variance,
    code_type: CodeType = BoxCoder.code_type,
    box_normalized: bool = BoxCoder.box_normalized,
    axis: Literal[0, 1] = BoxCoder.axis,
    *,
    backend: BackendChoice = None,
) -> Array:
    """Encode boxes as offsets from priors, or decode them, as `paddle.vision.ops.box_coder` does.

    Boxes are x1, y1, x2, y2, and `prior_box` is `[M, 4]`. Encoding takes `[N, 4]` boxes and returns
    `[N, M, 4]` codes. Decoding takes `[N, M, 4]` codes, or `[M, N, 4]` with `axis=1`, and returns boxes in
    that shape. Variances come from `prior_box_var` (`[M, 4]` or four numbers) or `variance` (four numbers),
    and are 1 without either. Unless `box_normalized`, a box is `x2 - x1 + 1` wide.
    """
    return _run(BoxCoder, **locals())


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    options: Mapping[str, Any] | None = None,
    *,
    backend: BackendChoice = None,
    **keywords: Any,
) -> list[Detections]:
    """Select among `boxes [N, M, 4]` (x1, y1, x2, y2) by their `scores [N, M, C]`.

    The options are those of `Detector.detect`, as a mapping or as keywords, but boxes are never clipped.
    Returns one `Detections` an image, with `indices` into `M`.
    """
    return _run(Nms, backend, boxes=boxes, scores=scores, options=merge_options(options, keywords))


def _run(kind: type[Call[Result]], backend: BackendChoice, **arguments: Any) -> Result:
    return compute(kind, arguments, backend)
