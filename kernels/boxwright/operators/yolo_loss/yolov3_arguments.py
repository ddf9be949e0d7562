"""The arguments and response of `yolov3_loss`: an older interface to `yolo_loss`."""

from dataclasses import dataclass

import numpy as np

from boxwright.base.arrays import real_type, with_shape
from boxwright.base.fields import Count, Divisor, Fraction
from boxwright.operators.call import WholeResponse
from boxwright.operators.truth import Truth, check_labels
from boxwright.operators.yolo_box import count_anchors
from boxwright.operators.yolo_loss.arguments import LevelCall, LevelLosses, LevelProblem, check_head, present_boxes
from boxwright.wire.tensors import HostTensor, Tensor


@dataclass(frozen=True, eq=False)
class YoloV3LossResponse(WholeResponse):
    """The batch's loss, and its gradient if that was asked for."""

    loss: Tensor
    """`[1]`: the mean of the images' losses."""
    x_grad: Tensor | None = None
    """Shaped as `x`."""


@dataclass(eq=False, kw_only=True)
class YoloV3Loss(LevelCall[YoloV3LossResponse]):
    """The mean loss of one YOLOv3 head, with the arguments that PaddlePaddle's operator had in 2018."""

    name = "yolov3_loss"
    response = YoloV3LossResponse
    tensor_fields = ("x", "gt_box")

    x: Tensor
    """`[N, A*(5+C), H, H]`."""
    gt_box: HostTensor
    """`[N, B, 5]`: the label, then centre x, centre y, width and height, in fractions of the image."""
    anchors: tuple[Divisor, ...]
    """`A` widths and heights in input pixels, flat: w, h, w, h, ..."""
    class_num: Count
    img_height: Count
    """The side of the network's square input."""
    ignore_thresh: Fraction
    return_grad: bool = False

    def __post_init__(self) -> None:
        count = count_anchors(self.anchors)
        self.x = check_head(self.x, count, self.class_num, "anchors and class_num imply")
        (batch, channels, side, _), real = self.x.shape, real_type(self.x.dtype)
        with_shape(self.x, "x", (batch, channels, side, side), "img_height, unlike yolo_loss, needs a square grid:")
        self.gt_box = with_shape(self.gt_box, "gt_box", (batch, "B", 5), "a label and a box for each of x's images is")
        labels, present = self.gt_box[..., 0], present_boxes(self.gt_box, real)
        check_labels("gt_box", labels, present, self.class_num, f"class_num is {self.class_num}")
        truth = Truth.gather(self.gt_box[..., 1:], labels, present, real)
        self.problem = LevelProblem(
            x=self.x,
            truth=truth,
            scores=np.ones(len(truth.labels), real),
            anchors=(np.reshape(self.anchors, (-1, 2)) / self.img_height).astype(real),
            anchor_mask=tuple(range(count)),
            class_num=self.class_num,
            ignore_thresh=self.ignore_thresh,
            loss_grad=np.ones(batch, real) / batch if self.return_grad else None,
        )

    @property
    def answer_values(self) -> int:
        return 1 + self.x.size * self.return_grad

    def respond(self, losses: LevelLosses) -> YoloV3LossResponse:
        shares = losses.parts.sum(axis=0) / self.batch  # an empty batch has none, and so a loss of 0
        return YoloV3LossResponse(shares.sum(keepdims=True), losses.x_grad)
