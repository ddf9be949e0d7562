"""The families whose graph has worked out the boxes. Their heads have any number of rows."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from boxwright.base.fields import Between
from boxwright.errors import BadArgumentError
from boxwright.results.images import Resize
from boxwright.specs.columns import Columns, Run, place_columns
from boxwright.specs.families.parts import CLASSES, family_remedy
from boxwright.specs.layout import ANY_LENGTH, Activation, Coding, HeadShape, Layout
from boxwright.specs.spec import Spec

MOST_NAMED_CLASSES = 2**16
"""Where a row names its class, no tensor's size bounds their number."""

_JOINED, _APART = [["box", "class_scores"]], [["box"], ["class_scores"]]
_USUAL_ANCHORS, _MOST_RAW_GRIDS = 3, 5


@dataclass(frozen=True, kw_only=True, eq=False)
class Decoded(Spec):
    """The fields of the families whose graph has worked out the boxes."""

    resize: Resize = "letterbox"
    normalized: bool = False
    """Coordinates are fractions of the input size."""

    def _lay_out_rows(self, columns: Columns, coding: Coding, runs: int = 1, **others: Any) -> Layout:
        x, y = (self.input_size.width, self.input_size.height) if self.normalized else (1, 1)
        usual: dict[str, Any] = {
            "usually_channels_last": True,
            "shaped_by": "family and num_classes",
            "activation_remedy": family_remedy(self.family),
            "coding_remedy": "Set family to the one that decodes them, such as 'yolox'.",
        }
        return Layout(
            **place_columns(columns, {"box": 4, "class_scores": self.num_classes}, [Run()] * runs),
            num_classes=self.num_classes,
            coding=coding,
            code_scales=(x, y, x, y),
            normalized=self.normalized,
            **usual | others,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV5Decoded(Decoded):
    """`[N, M, 5+C]`, or with channels first: centre, size, objectness and classes. Raw grids beside it are ignored."""

    family: Literal["yolov5_decoded"] = "yolov5_decoded"
    objectness_only: bool | None = None
    """The one class was never trained, so the score is the objectness alone."""

    def lay_out(self) -> Iterator[Layout]:
        columns = [list_yolo_columns(self.objectness_only, self.num_classes)]
        yield (layout := self._lay_out_rows(columns, Coding.CENTRE_SIZE, rows_per_cell=(_USUAL_ANCHORS, 1)))
        raw = HeadShape("a raw grid", CLASSES + self.num_classes, (ANY_LENGTH, ANY_LENGTH), _USUAL_ANCHORS)
        for count in range(2, _MOST_RAW_GRIDS + 1):
            yield replace(layout, heads=[*layout.heads, *[raw] * count])


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV8Decoded(Decoded):
    """`[N, 4+C, M]`, or with channels last: centre, size and classes. Boxes and classes may be two heads."""

    family: Literal["yolov8_decoded"] = "yolov8_decoded"

    def lay_out(self) -> Iterator[Layout]:
        for columns in (_JOINED, _APART):
            yield self._lay_out_rows(columns, Coding.CENTRE_SIZE, usually_channels_last=False, rows_per_cell=(1,))


@dataclass(frozen=True, kw_only=True, eq=False)
class EndToEnd(Decoded):
    """`[N, K, 6]`: x1, y1, x2, y2, score and class. Each row is a finished detection, as in YOLOv10 and 26."""

    family: Literal["end_to_end"] = "end_to_end"
    num_classes: Annotated[int, Between(1, MOST_NAMED_CLASSES)] = field(default_factory=int)
    """By default, as many as there are labels."""

    def lay_out(self) -> Iterator[Layout]:
        columns = [["box", "score", "class_id"]]
        yield self._lay_out_rows(
            columns,
            Coding.CORNERS,
            needs_nms=False,
            shaped_by="family and layout",
            coding_remedy="Set family to 'table', with the box_format that they have.",
            duplicates_remedy=f"Set family to 'table', which runs NMS, and columns to {json.dumps(columns)}.",
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class RtDetr(Decoded):
    """Logits `[N, Q, C]` and boxes `[N, Q, 4]`, or Ultralytics' `[N, Q, 4+C]`, whose scores are probabilities."""

    family: Literal["rtdetr"] = "rtdetr"
    resize: Resize = "stretch"
    normalized: bool = True
    """Coordinates are fractions of the input size."""

    def lay_out(self) -> Iterator[Layout]:
        duplicates = "Check preset, since RT-DETR gives one box for an object, or set options.nms to 'greedy'."
        yield self._lay_out_rows(
            _APART[::-1],
            Coding.CENTRE_SIZE,
            activation=Activation.SIGMOID,
            activation_remedy="Set family to 'table', whose score_activation is 'none'.",
            duplicates_remedy=duplicates,
        )
        yield self._lay_out_rows(_JOINED, Coding.CENTRE_SIZE, duplicates_remedy=duplicates)


def list_yolo_columns(objectness_only: bool | None, num_classes: int) -> list[str]:
    """Return the columns of a row that has a box, an objectness and classes."""
    if not objectness_only:
        return ["box", "objectness", "class_scores"]
    if num_classes != 1:
        raise BadArgumentError(f"objectness_only needs one class, but num_classes is {num_classes}.", "objectness_only")
    return ["box", "score", "skip"]
