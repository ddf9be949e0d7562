"""`inspect`. It reads only a sample of the heads, so every back end uses this."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

from boxwright.core.budget import Budget
from boxwright.core.errors import BadArgumentError
from boxwright.core.images import Size
from boxwright.core.tensor_forms import StoredTensor
from boxwright.core.validation import Extensible, ParseWith
from boxwright.inspection.guesses import fetch_tensor, rank_guesses
from boxwright.inspection.hints import spell_out
from boxwright.postprocess.backend import Backend
from boxwright.postprocess.calls import Call, WholeResponse, is_stack, list_heads


def list_unknown_heads(heads: Any) -> Any:
    """Do what `list_heads` does, with no spec to go by. A lone array is read in the way that some family fits best."""

    def rate(tensors: list[Any]) -> float:
        guesses = rank_guesses(tensors, None) if heads.dtype.kind in "fiu" else []
        return guesses[0].points if guesses else -math.inf

    return list(heads) if is_stack(heads, rate) else list_heads(heads)


@dataclass(frozen=True)
class Candidate(Extensible):
    """A spec that was tried on the heads, and decoded them with no warning."""

    detector: Annotated[dict[str, Any], ParseWith(lambda fields, _: dict(fields))]
    """`detect` takes it as it is, once the missing fields are added."""
    why: str
    """The evidence for it and against it, and what was assumed."""
    missing: tuple[str, ...]
    """The fields that it needs, but that these tensors cannot reveal."""
    presets: tuple[str, ...] = ()
    """The presets whose anchors or priors have the right shape. Only the model's name can confirm one."""


@dataclass(frozen=True)
class InspectResponse(WholeResponse):
    """At most one candidate for each family or preset, the likeliest first. There are none if nothing fits."""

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

    def compute(self, backend: Backend, budget: Budget) -> InspectResponse:
        return _inspect(self)


def _inspect(call: Inspect) -> InspectResponse:
    tensors = list(map(fetch_tensor, call.heads))
    candidates = []
    for guess in rank_guesses(tensors, call.input_size):
        advice = spell_out(guess, tensors)
        why = " ".join([*advice.reasons, *advice.caveats])
        candidates.append(Candidate(advice.fields, why, tuple(advice.missing), tuple(advice.presets)))
    return InspectResponse(tuple(candidates))
