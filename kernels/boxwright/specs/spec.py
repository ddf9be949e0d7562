"""The fields that every family's spec has."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar

from boxwright.base.fields import Count
from boxwright.base.quantized import Quantization
from boxwright.errors import BadArgumentError
from boxwright.results.images import Resize, Size
from boxwright.specs.layout import ChannelOrder, Layout


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec(ABC):
    """What a user says about a detector. A family adds its own fields, and turns them all into a layout."""

    family: str
    input_size: Size
    """The size of the network's input."""
    num_classes: Count
    """For `ssd`, this counts the background too."""
    labels: tuple[str, ...] | None = None
    """A name for each class."""
    resize: Resize = "stretch"
    """How an image was fitted into the input."""
    layout: ChannelOrder = "auto"
    """Where the heads' channels are; `auto` tells from their shapes."""
    quantization: tuple[Quantization, ...] | None = None
    """For integer heads that carry no scale: one for each, in the order of `strides`, or codes and then scores."""
    preset: str | None = None
    """The preset that this started from."""

    decoded_family: ClassVar["type[Spec] | None"] = None
    """The family of the same model's export that decodes its own boxes, if there is one."""

    def __post_init__(self) -> None:
        if self.labels is not None and len(self.labels) != self.num_classes:
            raise BadArgumentError(
                f"labels has {len(self.labels)} names, but num_classes is {self.num_classes}.", "labels"
            )
        heads = self.head_layout.heads
        if self.quantization is not None and len(self.quantization) != len(heads):
            names = " and ".join(head.name for head in heads)
            raise BadArgumentError(
                f"quantization must be a list of {len(heads)} ({names}), not of {len(self.quantization)}.",
                "quantization",
            )

    @abstractmethod
    def lay_out(self) -> Layout:
        """Describe the heads that these fields imply, or refuse fields that disagree."""

    @cached_property
    def head_layout(self) -> Layout:
        return replace(self.lay_out(), channel_order=self.layout)

    @cached_property
    def plans(self) -> dict[Hashable, Any]:
        """The cache that `plan.py` fills. It lies here so that plans live exactly as long as their spec."""
        return {}

    @cached_property
    def decoded_twin(self) -> "Spec":
        """The same model in its `decoded_family`, or this spec if there is none."""
        shared = {name: getattr(self, name) for name in ("input_size", "num_classes", "labels", "resize", "layout")}
        return self.decoded_family(**shared) if self.decoded_family else self

    @property
    def kept_nulls(self) -> tuple[str, ...]:
        """The fields that a message must hold even if they are null. Left out, `labels` would be the preset's."""
        return () if self.preset is None else ("labels",)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the caches out of a pickle or a copy. A plan holds addresses, which mean nothing elsewhere."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
