"""The operators, in process. Each takes the arguments of its HTTP route, and is also a method of the SDK.

Tensors are arrays, nested lists or `Quantized`. An operator computes in float64 if its main tensor is float64, and in
float32 otherwise. Bad input raises an `InputError` that names the field. `backend` is `"native"` (the default,
if it was built), `"numpy"`, `"cuda"` or `"auto"`. CuPy arrays and PyTorch CUDA tensors are read where they lie, by the
CUDA back end. Results are NumPy arrays in every case.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import ArrayLike

from boxwright.backends import BackendChoice, borrow_tensors
from boxwright.core.detections import Detections
from boxwright.core.tensor_forms import parse_tensor
from boxwright.core.tensors import Array
from boxwright.core.validation import with_keywords
from boxwright.inspection.inspect import Inspect, InspectResponse, list_unknown_heads
from boxwright.operations import compute, parse_call
from boxwright.operators.box_coder import BoxCoder, CodeType
from boxwright.operators.multibox_target import MultiboxTarget, MultiboxTargetResponse
from boxwright.operators.prior_box import BoxesAndVariances, PriorBox
from boxwright.operators.ssd_loss import SsdLoss, SsdLossResponse
from boxwright.operators.yolo_box import BoxesAndScores, YoloBox
from boxwright.operators.yolo_loss import YoloLoss, YoloLossResponse, YoloV3Loss, YoloV3LossResponse
from boxwright.postprocess.calls import Call, Heads, Result
from boxwright.postprocess.run import prepare_nms, run
from boxwright.specs.options import OptionKeywords, merge_options, parse_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "box_coder",
    "inspect",
    "multibox_target",
    "nms",
    "prior_box",
    "ssd_loss",
    "yolo_box",
    "yolo_loss",
    "yolov3_loss",
]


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


@with_keywords(OptionKeywords)
def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    options: Mapping[str, Any] | None = None,
    *,
    backend: BackendChoice = None,
    **keywords: "Unpack[OptionKeywords]",
) -> list[Detections]:
    """Run non-maximum suppression (NMS) on boxes that are decoded already.

    A candidate needs a score at or above `score_threshold`, and is dropped if its IoU with a better box of its class
    is above `iou_threshold`. Boxes are never clipped.

    Args:
        boxes: `[N, M, 4]`: x1, y1, x2, y2, for `M` boxes in each of `N` images.
        scores: `[N, M, C]`: each box's score for each class.
        options: The keywords below, as one mapping.
        backend: `"native"`, `"numpy"`, `"cuda"` or `"auto"`.
        **keywords: The options of `Detector.detect`, which docs/detect.md describes.

    Returns:
        A `Detections` for each image, best first, whose `indices` say which of the `M` boxes were kept.
    """
    chosen, tensors = borrow_tensors({"boxes": boxes, "scores": scores}, backend)
    parsed_boxes = parse_tensor(tensors["boxes"], "boxes")
    parsed_scores = parse_tensor(tensors["scores"], "scores")
    parsed_options = parse_options(merge_options(options, keywords), "options")
    results, _ = run(prepare_nms(parsed_boxes, parsed_scores, parsed_options), chosen)
    return results


def prior_box(
    feature_size: Mapping[str, int],
    image_size: Mapping[str, int],
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = PriorBox.max_sizes,
    aspect_ratios: Sequence[float] = PriorBox.aspect_ratios,
    variance: Sequence[float] = PriorBox.variance,
    flip: bool = PriorBox.flip,
    clip: bool = PriorBox.clip,
    steps: Sequence[float] = PriorBox.steps,
    offset: float = PriorBox.offset,
    min_max_aspect_ratios_order: bool = PriorBox.min_max_aspect_ratios_order,
    *,
    backend: BackendChoice = None,
) -> BoxesAndVariances:
    """Lay out one SSD level's priors, as `paddle.vision.ops.prior_box` does.

    Each size is `{"height": h, "width": w}`, and `steps` is across, then down. Returns `boxes` (x1, y1, x2, y2 in
    fractions of the image) and `variances`, each `[H, W, K, 4]` in float32.
    """
    return _run(PriorBox, **locals())


def yolo_loss(
    x: ArrayLike,
    gt_box: ArrayLike,
    gt_label: ArrayLike,
    anchors: Sequence[float],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: ArrayLike | None = YoloLoss.gt_score,
    use_label_smooth: bool = YoloLoss.use_label_smooth,
    scale_x_y: float = YoloLoss.scale_x_y,
    return_masks: bool = YoloLoss.return_masks,
    return_grad: bool = YoloLoss.return_grad,
    loss_grad: ArrayLike | None = YoloLoss.loss_grad,
    *,
    backend: BackendChoice = None,
) -> YoloLossResponse:
    """The loss of one YOLOv3 head, as `paddle.vision.ops.yolo_loss` gives it.

    `x` is `[N, A*(5+C), H, W]`, for the `A` of `anchors` that `anchor_mask` names. `gt_box` is `[N, B, 4]`: center
    x, center y, width and height in fractions of the image. A row whose width or height is under 1e-6 is padding.

    Returns `loss [N]` and its `parts`. `return_masks` adds `objectness_mask` and `gt_match_mask`. `return_grad`
    adds `x_grad`, the derivative of `sum(loss_grad * loss)` with the masks held fixed. A prediction is ignored if
    its IoU with a ground-truth box is above `ignore_thresh`; one exactly on it is not.
    """
    return _run(YoloLoss, **locals())


def yolov3_loss(
    x: ArrayLike,
    gt_box: ArrayLike,
    anchors: Sequence[float],
    class_num: int,
    img_height: int,
    ignore_thresh: float,
    return_grad: bool = YoloV3Loss.return_grad,
    *,
    backend: BackendChoice = None,
) -> YoloV3LossResponse:
    """`yolo_loss` with its arguments of 2018: a square grid, every anchor in the mask, and no label smoothing.

    Each row of `gt_box [N, B, 5]` starts with its label. Returns `loss [1]`, the batch's mean, and on request its
    `x_grad`.
    """
    return _run(YoloV3Loss, **locals())


def multibox_target(
    anchor: ArrayLike,
    label: ArrayLike,
    cls_pred: ArrayLike,
    overlap_threshold: float = MultiboxTarget.overlap_threshold,
    ignore_label: float = MultiboxTarget.ignore_label,
    negative_mining_ratio: float = MultiboxTarget.negative_mining_ratio,
    negative_mining_thresh: float = MultiboxTarget.negative_mining_thresh,
    minimum_negative_samples: int = MultiboxTarget.minimum_negative_samples,
    variances: Sequence[float] = MultiboxTarget.variances,
    *,
    backend: BackendChoice = None,
) -> MultiboxTargetResponse:
    """Assign ground-truth boxes to an SSD's anchors, as `mxnet.nd.contrib.MultiBoxTarget` does.

    `anchor` is `[1, P, 4]` or `[P, 4]`, and `label` is `[N, B, 5]`: a class, or -1 for padding, and a box. Boxes
    are x1, y1, x2, y2 in fractions of the image. `cls_pred` is `[N, K, P]` logits with the background first.

    Each ground-truth box takes an anchor of its own, and any other anchor whose IoU is above `overlap_threshold` is
    positive too. Ties go to the lowest anchor, and then to the lowest box. Returns `loc_target [N, 4P]`,
    `loc_mask [N, 4P]` and `cls_target [N, P]`.
    """
    return _run(MultiboxTarget, **locals())


def ssd_loss(
    anchor: ArrayLike,
    label: ArrayLike,
    cls_pred: ArrayLike,
    loc_pred: ArrayLike,
    overlap_threshold: float = SsdLoss.overlap_threshold,
    ignore_label: float = SsdLoss.ignore_label,
    negative_mining_ratio: float = SsdLoss.negative_mining_ratio,
    negative_mining_thresh: float = SsdLoss.negative_mining_thresh,
    minimum_negative_samples: int = SsdLoss.minimum_negative_samples,
    variances: Sequence[float] = SsdLoss.variances,
    *,
    backend: BackendChoice = None,
) -> SsdLossResponse:
    """An SSD's loss on the assignment of `multibox_target`, with `loc_pred` as `[N, 4P]` or `[N, P, 4]`.

    Returns `loss [N]`, its `parts`, and `num_positive [N]`. The parts are smooth L1 over the positives, and softmax
    cross-entropy over the anchors that are not ignored, each divided by `max(1, num_positive)`.
    """
    return _run(SsdLoss, **locals())


def inspect(
    heads: Heads, input_size: Mapping[str, int] | None = None, *, backend: BackendChoice = None
) -> InspectResponse:
    """Work out which specs a network's outputs could have, from their shapes and a sample of their values.

    Returns `candidates`, the likeliest first. Each has a `detector` for `detect`, the reasons `why`, the fields
    that are `missing` because tensors cannot reveal them, and the `presets` that could supply those.
    """
    return _run(Inspect, backend, heads=list_unknown_heads(heads), input_size=input_size)


def _run(kind: type[Call[Result]], backend: BackendChoice, **arguments: Any) -> Result:
    chosen, tensors = borrow_tensors({name: arguments[name] for name in kind.tensor_fields}, backend)
    return compute(parse_call(kind, arguments | tensors), chosen).result()
