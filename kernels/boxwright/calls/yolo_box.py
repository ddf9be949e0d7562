"""The arguments and response of `yolo_box`."""

from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from boxwright.arrays import Array, Place, blame, refuse_quantised, with_shape
from boxwright.calls.base import Call, Response
from boxwright.errors import BadArgumentError, NotFiniteError
from boxwright.families.anchored import locate_in_head
from boxwright.families.heads import Head
from boxwright.fields import LARGEST, Count, Fraction, Positive
from boxwright.gpu_tensors import on_host
from boxwright.wire.tensors import IntegerTensor, Tensor


def count_anchors(anchors: tuple[float, ...]) -> int:
    if not anchors or len(anchors) % 2:
        raise BadArgumentError(f"anchors must be pairs of width and height, but has {len(anchors)} numbers.", "anchors")
    return len(anchors) // 2


class BoxesAndScores(NamedTuple):
    boxes: Array
    scores: Array


@dataclass(frozen=True, eq=False)
class YoloBoxResponse(Response[BoxesAndScores]):
    """A row for every anchor and cell; one under `conf_thresh` is all zeros."""

    boxes: Tensor
    """`[N, A*H*W, 4]`: x1, y1, x2, y2 in image pixels."""
    scores: Tensor
    """`[N, A*H*W, C]`."""

    def result(self) -> BoxesAndScores:
        return BoxesAndScores(self.boxes, self.scores)


@dataclass(eq=False, kw_only=True)
class YoloBox(Call[BoxesAndScores]):
    """Decode every cell of one YOLOv3 head, as PaddlePaddle's operator does."""

    name = "yolo_box"
    response = YoloBoxResponse
    tensor_fields = ("x", "img_size")

    x: Tensor
    """`[N, A*(5+C), H, W]`, or `[N, A*(6+C), H, W]` with `iou_aware`."""
    img_size: IntegerTensor
    """`[N, 2]`: each image's height, then its width."""
    anchors: tuple[Positive, ...]
    """`A` widths and heights in input pixels, flat: w, h, w, h, ..."""
    class_num: Count
    conf_thresh: Fraction
    """A row whose confidence is under this is all zeros."""
    downsample_ratio: Count
    """Input pixels to a cell."""
    clip_bbox: bool = True
    scale_x_y: Positive = 1.0
    iou_aware: bool = False
    iou_aware_factor: Fraction = 0.5

    def __post_init__(self) -> None:
        self.num_anchors = count_anchors(self.anchors)
        channels = self.num_anchors * (5 + self.class_num + self.iou_aware)
        why = f"anchors{', iou_aware' if self.iou_aware else ''} and class_num imply"
        self.x = with_shape(self.x, "x", ("N", channels, "H", "W"), why)
        refuse_quantised(self.x, "x")
        self.head = Head("x", self.x, channels, self.x.shape[2:], False, self.num_anchors, self.iou_aware)
        self.img_size = with_shape(self.img_size, "img_size", (self.batch, 2), "x implies")
        for at, size in enumerate(chain.from_iterable(on_host(self.img_size).tolist())):
            if not 1 <= size <= LARGEST or size % 1:
                place = Place("img_size", self.img_size, divmod(at, 2))
                raise BadArgumentError(f"{place}, but a size is a whole number from 1 to {LARGEST}.", "img_size")

    @property
    def num_rows(self) -> int:
        return self.num_anchors * self.head.cells

    @property
    def batch(self) -> int:
        return len(self.x)

    @property
    def answer_values(self) -> int:
        return self.batch * self.num_rows * (4 + self.class_num)

    def refusal(self, image: int, row: int) -> NotFiniteError:
        """Explain an output row that is not finite."""
        places = locate_in_head(self.head, image, row)
        return blame(places.box, places.scores)
