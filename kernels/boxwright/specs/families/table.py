"""The family `table`: any rows whose boxes the graph has already decoded."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from boxwright.base.fields import Between
from boxwright.errors import BadArgumentError
from boxwright.specs.columns import check_columns, refuse_columns
from boxwright.specs.families.decoded import MOST_NAMED_CLASSES, Decoded
from boxwright.specs.families.parts import ScoreActivation, check_background
from boxwright.specs.layout import MOST_HEADS, Activation, Coding, Layout

Column = Literal[
    "box", "class_scores", "objectness", "score", "class_id", "image", "count", "skip",
    "mask_coefficients", "keypoints", "angle",
]  # fmt: skip

_CODINGS = {"xyxy": Coding.CORNERS, "yxyx": Coding.CORNERS, "cxcywh": Coding.CENTRE_SIZE, "xywh": Coding.CORNER_SIZE}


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
        for runs in range(1, MOST_HEADS + 1 if may_repeat else 2):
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
            raise refuse_columns("must have either 'class_scores', or else 'score' and 'class_id'")
        if "score" in names and "class_id" not in names and self.num_classes != 1:
            raise refuse_columns(f"has a 'score' and no 'class_id', but num_classes is {self.num_classes}")
        if "count" in names and (("count",) not in self.columns or "image" in names):
            raise refuse_columns("must have 'count' in a list of its own, and cannot then have 'image'")
        if "score" in names and self.score_activation == "softmax":
            raise BadArgumentError("A softmax needs the column 'class_scores', not 'score'.", "score_activation")
        if "score" in names and self.num_classes > MOST_NAMED_CLASSES:
            raise BadArgumentError(f"With 'class_id', num_classes may be at most {MOST_NAMED_CLASSES}.", "num_classes")
        return names
