"""The family `ssd`: codes that measure from a list of priors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from boxwright.core.errors import BadArgumentError
from boxwright.core.tensor_forms import parse_tensor
from boxwright.core.tensors import Array, TensorValue, not_finite_error, with_shape
from boxwright.core.validation import MAX_NUMBER, Index, ParseWith, Positive
from boxwright.specs.families.common import ScoreActivation, check_background
from boxwright.specs.layout import Activation, Coding, HeadShape, Layout, Level, Span
from boxwright.specs.priors import Priors
from boxwright.specs.spec import Spec


def _read_priors(value: object, field: str) -> Array:
    """Copy them, since a spec outlives the request, or the caller's array, that its priors came in."""
    return parse_tensor(value, field).copy()


@dataclass(frozen=True, kw_only=True, eq=False)
class Ssd(Spec):
    """Two heads, codes `[N, P, 4]` and class scores `[N, P, C]`, or the same with channels first."""

    family: Literal["ssd"] = "ssd"
    priors: Annotated[Array, ParseWith(_read_priors)]
    """`[P, 4]`, in fractions of the input size."""
    prior_format: Literal["xyxy", "cxcywh", "cycxhw"] = "xyxy"
    box_order: Literal["xywh", "yxhw"] = "xywh"
    """The order of the four codes."""
    variances: tuple[Positive, Positive, Positive, Positive] = (0.1, 0.1, 0.2, 0.2)
    """For x, y, w and h, whatever the `box_order`."""
    score_activation: ScoreActivation = "softmax"
    """What turns the class head's values into scores."""
    background_class: Index | None = 0
    """The column that is never a detection, or null."""

    def lay_out(self) -> Iterator[Layout]:
        self._check_fields()
        centers, sizes = np.hsplit(self.centered_priors() * ([self.input_size.width, self.input_size.height] * 2), 2)
        if (inverted := (sizes < 0).any(axis=1)).any():
            raise BadArgumentError(
                f"priors[{inverted.argmax()}] has a negative size when read as {self.prior_format!r}. "
                "Check prior_format.",
                "priors",
            )
        rows = (len(self.priors),)
        yield Layout(
            heads=[HeadShape(4, rows, name="the codes"), HeadShape(self.num_classes, rows, name="the class scores")],
            levels=[Level(box=Span(0, 0, 4), classes=Span(1, 0, self.num_classes))],
            num_classes=self.num_classes,
            coding=Coding.OFFSET_EXP,
            priors=Priors([np.hstack([centers, sizes * self.variances[:2], sizes / 2])]),
            code_scales=(1, 1, *self.variances[2:]),
            y_first=self.box_order == "yxhw",
            activation=Activation[self.score_activation.upper()],
            background=check_background(self.background_class, self.num_classes),
            usually_channels_last=True,
            shaped_by="priors and num_classes",
        )

    def centered_priors(self) -> Array:
        """Return the priors as `[P, 4]` float64: centre x, centre y, width and height, in fractions of the input."""
        priors: Array = self.priors.astype(np.float64)
        if self.prior_format == "xyxy":
            return np.hstack([(priors[:, :2] + priors[:, 2:]) / 2, priors[:, 2:] - priors[:, :2]])
        return priors if self.prior_format == "cxcywh" else priors[:, [1, 0, 3, 2]]

    def _check_fields(self) -> None:
        with_shape(self.priors, "priors", ("P", 4), "it must be")
        if not len(self.priors):
            raise BadArgumentError("priors must have at least one box.", "priors")
        if not (is_usable := np.abs(self.priors, dtype=np.float64) <= MAX_NUMBER).all():
            raise not_finite_error([TensorValue("priors", self.priors, divmod(int(is_usable.argmin()), 4))])
