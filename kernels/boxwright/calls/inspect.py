"""The arguments and response of `inspect`."""

from dataclasses import dataclass
from typing import Annotated, Any

from boxwright.calls.base import Call, WholeResponse
from boxwright.errors import BadArgumentError
from boxwright.fields import Extensible, ReadWith
from boxwright.images import Size
from boxwright.wire.tensors import StoredTensor


@dataclass(frozen=True)
class Candidate(Extensible):
    """A spec that the heads' shapes allow."""

    detector: Annotated[dict[str, Any], ReadWith(lambda fields, _: dict(fields))]
    """`detect` takes it as it is, once the missing fields are added."""
    why: str
    """The evidence for it and against it, and what was assumed."""
    missing: tuple[str, ...]
    """The fields that it needs, but that these tensors cannot reveal."""
    presets: tuple[str, ...] = ()
    """The presets whose anchors or priors have the right shape. Only the model's name can confirm one."""


@dataclass(frozen=True)
class InspectResponse(WholeResponse):
    """At most one candidate for each family, the likeliest first. There are none if no family fits."""

    candidates: tuple[Candidate, ...]


@dataclass(eq=False, kw_only=True)
class Inspect(Call[InspectResponse]):
    """Work out which specs a network's outputs could have."""

    name = "inspect"
    response = InspectResponse
    tensor_fields = ("heads",)

    heads: tuple[StoredTensor, ...]
    """The network's outputs for a real photo. Only the first image is read, and integers need no scale."""
    input_size: Size | None = None
    """The size of the network's input, if it is known."""

    def __post_init__(self) -> None:
        if not self.heads:
            raise BadArgumentError("heads must have at least one tensor.", "heads")

    @property
    def batch(self) -> int:
        return 1

    @property
    def answer_values(self) -> int:
        return 0
