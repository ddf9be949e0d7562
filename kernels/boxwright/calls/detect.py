"""The arguments of `detect`."""

import math
from dataclasses import dataclass, field
from typing import Annotated

from boxwright.arrays import Real, real_type
from boxwright.calls.selecting import Selecting
from boxwright.errors import BadShapeError, NotFiniteError, UnknownDetectorError, shown
from boxwright.families import AnySpec, read_spec
from boxwright.families.spec import RowPlaces, Spec
from boxwright.fields import ReadWith
from boxwright.images import Image
from boxwright.options import GivenOptions, Options
from boxwright.wire.tensors import Tensor

_CHARACTERS_A_VALUE = 8


def _read_detector(value: object, field: str) -> str | Spec:
    return value if isinstance(value, str) else read_spec(value, field)


@dataclass(eq=False, kw_only=True)
class Detect(Selecting):
    """Turn a detector's raw outputs into final boxes."""

    name = "detect"
    tensor_fields = ("heads",)

    detector: Annotated[AnySpec | str, ReadWith(_read_detector)]
    """A spec, or the name of one that the server was started with."""
    heads: tuple[Tensor, ...]
    """The network's outputs, in any order."""
    images: tuple[Image, ...] | None = None
    """Each original image's size. Without it, boxes are in input pixels."""
    options: GivenOptions = field(default_factory=Options)

    def __post_init__(self) -> None:
        if isinstance(self.detector, str):
            return  # only the server knows the spec, and it puts that in place of the name
        self.matched = self.detector.slots.match(self.heads)
        self.options.check_classes(self.detector.num_classes)
        if self.images is not None and len(self.images) != self.batch:
            raise BadShapeError(
                f"images has {len(self.images)} sizes, but heads has a batch of {self.batch}.", "images"
            )

    @property
    def spec(self) -> Spec:
        if isinstance(self.detector, str):
            raise UnknownDetectorError(f"Only a server knows the detector {shown(self.detector)}.", "detector")
        return self.detector

    @property
    def real(self) -> Real:
        return real_type(*self.heads)

    @property
    def gate(self) -> float:
        """The family's gate for the lowest threshold in force."""
        return self.spec.gate(self.options.lowest_threshold(self.spec.num_classes))

    @property
    def batch(self) -> int:
        return len(self.heads[0])

    @property
    def answer_values(self) -> int:
        label = math.ceil(max(map(len, self.spec.labels or [""])) / _CHARACTERS_A_VALUE)
        return self.most_values(self.spec.num_rows, self.spec.num_classes, extra=label)

    def locate(self, image: int, row: int) -> RowPlaces:
        return self.spec.locate(self.matched, image, row)


def scale_refusal(image: int) -> NotFiniteError:
    """Explain a box that was finite until it went back to its image."""
    field = f"images[{image}]"
    return NotFiniteError(f"{field} has so small a scale that a box is not finite.", field)
