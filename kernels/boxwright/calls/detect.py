"""The arguments of `detect`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from boxwright.arrays import Real, real_type
from boxwright.calls.selecting import Selecting
from boxwright.errors import BadArgumentError, BadShapeError, NotFiniteError, UnknownDetectorError, shown
from boxwright.families import AnySpec, suited
from boxwright.families.notices import Notice, notices
from boxwright.families.remembered import remembered_spec
from boxwright.families.sparse_heads import check_sparse
from boxwright.families.spec import RowPlaces, Spec
from boxwright.fields import ReadWith
from boxwright.images import Image
from boxwright.inspection.hints import likely_fix
from boxwright.options import GivenOptions, Options
from boxwright.presets import PRESETS
from boxwright.quantized import Quantized, plain
from boxwright.wire.sparse import HeadTensor, Sparse
from boxwright.wire.tensors import is_array_like

Heads = Sequence[ArrayLike | Quantized] | Mapping[str, ArrayLike | Quantized] | ArrayLike | Quantized
"""A network's outputs, as a runtime gives them: in a list, by name, or alone."""

_CHARACTERS_A_VALUE = 8


def list_heads(heads: Any) -> Any:
    """Turn any form of `Heads` into the list that a request has."""
    if isinstance(heads, (list, tuple)):
        return heads
    if isinstance(heads, Mapping):
        return list(heads.values())
    if isinstance(heads, np.ndarray) and heads.ndim != 3:
        return heads  # heads of one shape, stacked
    return [heads] if isinstance(heads, Quantized) or is_array_like(heads) else heads


@dataclass(frozen=True)
class FromPreset:
    """A preset, and any fields of a spec that override its own."""

    preset: Literal[PRESETS]  # type: ignore[valid-type]


def _read_detector(value: object, field: str) -> str | Spec:
    return value if isinstance(value, str) else remembered_spec(value, field)


@dataclass(eq=False, kw_only=True)
class Detect(Selecting):
    """Turn a detector's raw outputs into final boxes."""

    name = "detect"
    tensor_fields = ("heads",)

    detector: Annotated[AnySpec | FromPreset | str, ReadWith(_read_detector)]
    """A spec, or the name of a preset or of a detector that the server was started with."""
    heads: tuple[HeadTensor, ...]
    """The network's outputs, in any order."""
    images: tuple[Image, ...] | None = None
    """Each original image's size. Without it, boxes are in input pixels."""
    options: GivenOptions = field(default_factory=Options)
    detector_sha256: str | None = None
    """Of the body of `GET /v1/detectors/{name}`. The request is refused if that name's spec is now another."""

    def __post_init__(self) -> None:
        if isinstance(self.detector, str):
            return  # only the server knows the spec, and it puts that in place of the name and its digest
        if self.detector_sha256 is not None:
            raise BadArgumentError("detector_sha256 goes with a detector's name, not with a spec.", "detector_sha256")
        self._spec = spec = suited(cast(Spec, self.detector), self.heads)
        try:
            self.matched = spec.match(self.heads)
        except BadShapeError as error:
            if self.has_sparse_heads:
                raise
            raise BadShapeError(f"{error}{likely_fix(spec, cast(Any, self.heads))}", error.field) from None
        self.options.check_classes(spec.num_classes)
        if self.has_sparse_heads:
            check_sparse(self.matched, self.num_rows, self.lowest_threshold)
        if not spec.needs_nms:
            self.options = replace(self.options, nms="none")
        if self.images is not None and len(self.images) != self.batch:
            raise BadShapeError(
                f"images has {len(self.images)} sizes, but heads has a batch of {self.batch}.", "images"
            )

    @property
    def spec(self) -> Spec:
        if isinstance(self.detector, str):
            raise UnknownDetectorError(f"Only a server knows the detector {shown(self.detector)}.", "detector")
        return self._spec

    @property
    def real(self) -> Real:
        return real_type(*[head.tensor for head in self.matched])

    @property
    def has_sparse_heads(self) -> bool:
        return Sparse in map(type, self.heads)

    @property
    def needs_every_row(self) -> bool:
        """Whether gating the heads would lose some of the answer."""
        return False

    @property
    def lowest_threshold(self) -> float:
        return self.options.lowest_threshold(self._spec.num_classes)

    @property
    def gate(self) -> float:
        """The family's gate for the lowest threshold in force."""
        return self._spec.gate(self.lowest_threshold, self.matched)

    def notices(self) -> tuple[Notice, ...]:
        """For heads on the host. Sparse ones are no fair sample, so whoever gates them must look first."""
        return () if self.has_sparse_heads else notices(self._spec, self.matched)

    @property
    def num_rows(self) -> int:
        return self.spec.count_rows(self.matched)

    @property
    def is_brief(self) -> bool:
        values = sum(plain(head.values if isinstance(head, Sparse) else head).size for head in self.heads)
        small = max(values, self.batch * self.num_rows) <= 2**15 and self.batch <= 8 and self._spec.num_classes <= 2**10
        return small and self.options.nms != "matrix" and self.options.max_detections <= Options.max_detections

    @property
    def batch(self) -> int:
        return len(self.matched[0].tensor)

    @property
    def answer_values(self) -> int:
        label = math.ceil(max(map(len, self.spec.labels or [""])) / _CHARACTERS_A_VALUE)
        return self.most_values(self.num_rows, self.spec.num_classes, extra=label)

    def locate(self, image: int, row: int) -> RowPlaces:
        return self.spec.locate(self.matched, image, row)


def scale_refusal(image: int) -> NotFiniteError:
    """Explain a box that was finite until it went back to its image."""
    field = f"images[{image}]"
    return NotFiniteError(f"{field} has so small a scale that a box is not finite.", field)
