"""The families whose graph has worked out the boxes. Their heads have any number of rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from boxwright.core.errors import BadArgumentError
from boxwright.core.images import Resize
from boxwright.core.validation import Between
from boxwright.specs.families.common import ScoreActivation, WithExtras, check_background
from boxwright.specs.layout import (
    ANY_LENGTH,
    MAX_HEADS,
    Activation,
    Coding,
    Columns,
    HeadShape,
    Layout,
    Run,
    check_columns,
    reject_columns,
)
from boxwright.specs.preprocessing import OF_MODEL
from boxwright.specs.spec import Spec

MAX_NAMED_CLASSES = 2**16
"""Where a row names its class, no tensor's size bounds their number."""

FINISHED = [["box", "score", "class_id"]]
"""The columns of rows that are finished detections."""
RTDETR_ROWS = {"columns": FINISHED, "box_format": "cxcywh", "normalized": True}
"""The fields by which a `table` reads the rows of Ultralytics' later RT-DETR exports."""

_JOINED, _APART = [["box", "class_scores"]], [["box"], ["class_scores"]]
_USUAL_ANCHORS, _MAX_RAW_GRIDS = 3, 5


@dataclass(frozen=True, kw_only=True, eq=False)
class Decoded(WithExtras):
    """The fields of the families whose graph has worked out the boxes."""

    resize: Resize = "letterbox"
    normalized: bool = False
    """Coordinates are fractions of the input size."""

    def _lay_out_rows(self, columns: Columns, coding: Coding, runs: int = 1, **others: Any) -> Layout:
        x, y = (self.input_size.width, self.input_size.height) if self.normalized else (1, 1)
        usual: dict[str, Any] = {
            "usually_channels_last": True,
            "shaped_by": self._name_shaping_fields("family", "num_classes"),
        }
        return Layout(
            **self._place(columns, [Run()] * runs),
            coding=coding,
            code_scales=(x, y, x, y),
            keypoint_rule=(x, y, 0),
            normalized=self.normalized,
            **usual | others,
        )

    def _add_extras(self, columns: Columns) -> Columns:
        """Put any extras at the end of one head's rows, or else in a head of their own."""
        extras = self.extra_columns
        return [[*columns[0], *extras]] if len(columns) == 1 else [*columns, *[extras] * bool(extras)]

    def _lay_out_finished(self) -> list[Layout]:
        """A preset that has extras also takes its end-to-end export."""
        return [lay_out_finished(self)] if self.preset and self.extra_columns else []


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV5Decoded(Decoded):
    """`[N, M, 5+C]`, or with channels first: centre, size, objectness and classes. Raw grids beside it are ignored."""

    family: Literal["yolov5_decoded"] = "yolov5_decoded"
    family_preprocessing = OF_MODEL["yolov5_decoded"]
    objectness_only: bool | None = None
    """The one class was never trained, so the score is the objectness alone."""

    def lay_out(self) -> Iterator[Layout]:
        columns = self._add_extras([list_yolo_columns(self.objectness_only, self.num_classes)])
        yield (layout := self._lay_out_rows(columns, Coding.CENTER_SIZE, rows_per_cell=(_USUAL_ANCHORS, 1)))
        raw = HeadShape(layout.heads[0].depth, (ANY_LENGTH, ANY_LENGTH), _USUAL_ANCHORS, name="a raw grid")
        for count in range(2, _MAX_RAW_GRIDS + 1):
            yield replace(layout, heads=[*layout.heads, *[raw] * count])
        yield from self._lay_out_finished()


@dataclass(frozen=True, kw_only=True, eq=False)
class YoloV8Decoded(Decoded):
    """`[N, 4+C, M]`, or with channels last: centre, size and classes. Boxes and classes may be two heads."""

    family: Literal["yolov8_decoded"] = "yolov8_decoded"
    family_preprocessing = OF_MODEL["yolov8_decoded"]

    def lay_out(self) -> Iterator[Layout]:
        return self.lay_out_beside(self._lay_out_finished())

    def lay_out_beside(self, finished: list[Layout]) -> Iterator[Layout]:
        """With two classes, a decoded row is as long as a finished one, and channels that are last mean the latter."""
        yield from finished * (self.num_classes == 2)
        for columns in map(self._add_extras, (_JOINED, _APART)):
            yield self._lay_out_rows(columns, Coding.CENTER_SIZE, usually_channels_last=False, rows_per_cell=(1,))
        yield from finished * (self.num_classes != 2)


@dataclass(frozen=True, kw_only=True, eq=False)
class EndToEnd(Decoded):
    """`[N, K, 6]`: x1, y1, x2, y2, score and class. Each row is a finished detection, as in YOLOv10 and 26."""

    family: Literal["end_to_end"] = "end_to_end"
    family_preprocessing = OF_MODEL["end_to_end"]
    num_classes: Annotated[int, Between(1, MAX_NAMED_CLASSES)] = field(default_factory=int)
    """By default, as many as there are labels."""

    def lay_out(self) -> Iterator[Layout]:
        columns = self._add_extras(FINISHED)
        yield self._lay_out_rows(
            columns,
            Coding.CENTER_SIZE if self.rotated else Coding.CORNERS,
            needs_nms=False,
            shaped_by=self._name_shaping_fields("family", "layout"),
            is_nms_free=True,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class RtDetr(Decoded):
    """Logits `[N, Q, C]` and boxes `[N, Q, 4]`, or Ultralytics' `[N, Q, 4+C]`, whose scores are probabilities.

    Ultralytics' later exports give `[N, Q, 6]`: center, size, score and class. With two classes that is also the shape
    of `[N, Q, 4+C]`, so it then needs a `table`.
    """

    family: Literal["rtdetr"] = "rtdetr"
    family_preprocessing = OF_MODEL["rtdetr"]
    resize: Resize = "stretch"
    normalized: bool = True
    """Coordinates are fractions of the input size."""

    def lay_out(self) -> Iterator[Layout]:
        apart = self._add_extras(_APART[::-1])
        yield self._lay_out_rows(apart, Coding.CENTER_SIZE, activation=Activation.SIGMOID, is_nms_free=True)
        yield self._lay_out_rows(self._add_extras(_JOINED), Coding.CENTER_SIZE, is_nms_free=True)
        if not self.extra_columns and self.num_classes <= MAX_NAMED_CLASSES:
            yield _with_channels_last(self._lay_out_rows(FINISHED, Coding.CENTER_SIZE, is_nms_free=True))


def lay_out_finished(spec: Spec) -> Layout:
    """Return the layout of that model's end-to-end export, which has its rows' channels last."""
    return _with_channels_last(spec.as_family(EndToEnd).head_layout)


def _with_channels_last(layout: Layout) -> Layout:
    return replace(layout, heads=[layout.heads[0]._replace(is_channels_last=True), *layout.heads[1:]])


def list_yolo_columns(objectness_only: bool | None, num_classes: int) -> list[str]:
    """Return the columns of a row that has a box, an objectness and classes."""
    if not objectness_only:
        return ["box", "objectness", "class_scores"]
    if num_classes != 1:
        raise BadArgumentError(f"objectness_only needs one class, but num_classes is {num_classes}.", "objectness_only")
    return ["box", "score", "skip"]


Column = Literal[
    "box", "class_scores", "objectness", "score", "class_id", "image", "count", "skip",
    "mask_coefficients", "keypoints", "angle",
]  # fmt: skip

_CODINGS = {"xyxy": Coding.CORNERS, "yxyx": Coding.CORNERS, "cxcywh": Coding.CENTER_SIZE, "xywh": Coding.CORNER_SIZE}


@dataclass(frozen=True, kw_only=True, eq=False)
class Table(Decoded):
    """Heads of `[N, M, width]`, or with channels first, whose columns the spec names."""

    family: Literal["table"] = "table"
    columns: tuple[tuple[Column, ...], ...]
    """For each head, in order, what its rows hold. With one list and several heads, their rows follow one another."""
    box_format: Literal["xyxy", "yxyx", "cxcywh", "xywh"] = "xyxy"
    """`xywh` is the left, the top, the width and the height."""
    score_activation: ScoreActivation = "none"
    """A sigmoid applies to `objectness` and `score` too."""
    background_class: Annotated[int, Between(-1)] | None = None
    """The class that is never a detection. -1 is the last."""

    def lay_out(self) -> Iterator[Layout]:
        names = self._check_columns()
        may_repeat = len(self.columns) == 1 and "image" not in names
        is_dense = not (self.normalized or names & {"count", "image"} or (self.options and self.options.nms == "none"))
        for runs in range(1, MAX_HEADS + 1 if may_repeat else 2):
            yield self._lay_out_rows(
                self.columns,
                _CODINGS[self.box_format],
                runs,
                y_first=self.box_format == "yxyx",
                activation=Activation[self.score_activation.upper()],
                background=check_background(self.background_class, self.num_classes),
                rows_per_cell=(1, 3, 2) if is_dense else (),
                shaped_by=self._name_shaping_fields("columns", *["num_classes"] * ("class_scores" in names)),
            )

    def _check_columns(self) -> set[str]:
        self._check_extra_columns(names := check_columns(self.columns))
        if ("class_scores" in names) == ("score" in names) or {"class_scores", "class_id"} <= names:
            raise reject_columns("must have either 'class_scores', or else 'score' and 'class_id'")
        if "score" in names and "class_id" not in names and self.num_classes != 1:
            raise reject_columns(f"has a 'score' and no 'class_id', but num_classes is {self.num_classes}")
        if "count" in names and (("count",) not in self.columns or "image" in names):
            raise reject_columns("must have 'count' in a list of its own, and cannot then have 'image'")
        if "score" in names and self.score_activation == "softmax":
            raise BadArgumentError("A softmax needs the column 'class_scores', not 'score'.", "score_activation")
        if "score" in names and self.num_classes > MAX_NAMED_CLASSES:
            raise BadArgumentError(f"With 'class_id', num_classes may be at most {MAX_NAMED_CLASSES}.", "num_classes")
        return names
