"""The operation `inspect`: gather the guesses about some heads, rank them, and offer those that pass their trials.

It reads only a sample of the heads, on the host, so it is the same on every back end.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Annotated, Any

import numpy as np

from boxwright.core.budget import Budget
from boxwright.core.errors import BadArgumentError
from boxwright.core.images import Size
from boxwright.core.tensor_forms import StoredTensor
from boxwright.core.tensors import fetch_to_host
from boxwright.core.validation import Extensible, ParseWith
from boxwright.inspection.class_rows import guess_class_rows
from boxwright.inspection.evidence import Guess, HeadSample, Tensors, are_blank, list_shapes, reshape
from boxwright.inspection.levels import guess_levels
from boxwright.inspection.rows import guess_rows, guess_rows_with_extras
from boxwright.inspection.tables import guess_ssd, guess_tables
from boxwright.inspection.templates import guess_from_templates
from boxwright.inspection.trials import confirm_guess
from boxwright.postprocess.backend import Backend
from boxwright.postprocess.calls import Call, WholeResponse, is_stack, list_heads
from boxwright.specs.layout import MAX_HEADS
from boxwright.specs.matching import squeeze
from boxwright.specs.parsing import FAMILIES, preset

_MAX_POINTS_BEHIND = 2
"""A guess further behind the likeliest is not offered, even if that one fails its trial."""

_YOLOX_OR_V6 = (
    "With one row a cell this may be YOLOX, whose resize is 'letterbox_top_left' and whose preprocessing has BGR from "
    "0 to 255, or a model such as YOLOv6, with 'letterbox' and RGB from 0 to 1."
)
_USUAL_INPUT = "Its resize and its preprocessing are the usual ones, so check them against how you feed the model."
_BLANK = "Each head holds one value throughout, so only the shapes speak for this. Try the outputs for a real image."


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
    """The network's outputs for a real image. Only the first image is read, and integers need no scale."""
    input_size: Size | None = None
    """The size of the network's input, if it is known."""

    def __post_init__(self) -> None:
        if not self.heads:
            raise BadArgumentError("heads must have at least one tensor.", "heads")

    @property
    def batch(self) -> int:
        """The number of images that the call counts as, which is 1 however many the heads hold."""
        return 1

    def compute(self, backend: Backend, budget: Budget) -> InspectResponse:
        """Return a candidate for each of the ranked guesses."""
        tensors = [fetch_to_host(tensor) for tensor in self.heads]
        candidates = []
        for ranked in rank_guesses(tensors, self.input_size):
            guess = spell_out(ranked, tensors)
            sentences = " ".join([*guess.reasons, *guess.caveats])
            candidates.append(Candidate(guess.fields, sentences, tuple(guess.missing), tuple(guess.presets)))
        return InspectResponse(tuple(candidates))


def rank_guesses(tensors: Tensors, size: Size | None) -> list[Guess]:
    """Return the best guess of each family or preset that decodes the tensors with no warning, the likeliest first.

    If the likeliest is valid, only valid ones are returned. If it is doubtful, all are marked as doubtful.
    """
    tensors = [fetch_to_host(tensor) for tensor in tensors]
    with np.errstate(all="ignore"):
        guesses = list(_list_guesses(tensors, size))
    guesses.sort(key=attrgetter("points"), reverse=True)

    best_by_name: dict[str, Guess] = {}
    for guess in guesses:
        name = guess.fields.get("preset", guess.fields["family"])
        is_likely = not guess.is_ruled_out and guess.points >= guesses[0].points - _MAX_POINTS_BEHIND
        if is_likely and name not in best_by_name and confirm_guess(guess, tensors):
            best_by_name[name] = guess
    ranked = list(best_by_name.values())
    if ranked and ranked[0].is_valid:
        return [guess for guess in ranked if guess.is_valid]
    for guess in ranked:
        if guess.is_valid:
            guess.weigh(-0.5, "A doubtful spec suits the values better.")
    return ranked


def spell_out(guess: Guess, tensors: Tensors) -> Guess:
    """Return a copy of a guess that states its `resize`, or lists that as missing, and that has all its caveats."""
    leading_fields = {name: guess.fields[name] for name in ("preset", "family") if name in guess.fields}
    fields = leading_fields | guess.fields
    missing = list(guess.missing)
    caveats = list(guess.caveats)
    if fields["family"] == "yolov5_decoded" and guess.anchors == 1:
        missing += ["resize", "preprocessing"]
        caveats.append(_YOLOX_OR_V6)
    else:
        defaults = preset(fields["preset"]) if "preset" in fields else FAMILIES[fields["family"]]
        fields.setdefault("resize", defaults.resize)
        caveats.append(_USUAL_INPUT)
    if are_blank(tensors):
        caveats.append(_BLANK)
    return replace(guess, fields=fields, missing=missing, caveats=caveats)


def list_unknown_heads(heads: Any) -> Any:
    """Return a caller's heads as a list, with no spec to go by.

    A lone array may be one head, or a stack of several. It is read in whichever way gives the likelier guess.
    """

    def rate(tensors: list[Any]) -> float:
        guesses = rank_guesses(tensors, None) if heads.dtype.kind in "fiu" else []
        return guesses[0].points if guesses else -math.inf

    return list(heads) if is_stack(heads, rate) else list_heads(heads)


def _list_guesses(tensors: Tensors, size: Size | None) -> Iterator[Guess]:
    yield from guess_class_rows(tensors, size)
    has_empty_tensor = any(0 in shape for shape in list_shapes(tensors))
    if not 1 <= len(tensors) <= MAX_HEADS or has_empty_tensor:
        return
    yield from _guess_usual_exports(tensors, size)
    yield from guess_from_templates(tensors, size)
    yield from guess_tables(tensors, size)
    yield from guess_rows_with_extras(tensors, size)


def _guess_usual_exports(tensors: Tensors, size: Size | None) -> list[Guess]:
    """Read the tensors as they stand. If no guess is valid, leave out their spare axes, and then add a batch axis."""
    as_given = tuple(list_shapes(tensors))
    without_spare_axes = tuple((*shape[:1], *squeeze(shape[1:])) for shape in as_given)
    as_one_image = tuple((1, *squeeze(shape)) for shape in as_given)
    guesses: list[Guess] = []
    for shapes in dict.fromkeys((as_given, without_spare_axes, as_one_image)):
        guesses += _guess_as_shaped(list(map(reshape, tensors, shapes)), size)
        if any(guess.is_valid for guess in guesses):
            break
    return guesses


def _guess_as_shaped(tensors: Tensors, size: Size | None) -> Iterator[Guess]:
    """Yield the guesses for tensors that start with one batch axis, in each channel order that they could have."""
    shapes = list_shapes(tensors)
    if len({shape[:1] for shape in shapes}) != 1:
        return
    ranks = [len(shape) for shape in shapes]
    if len(ranks) > 2 and ranks.count(3) == 1:  # YOLOv5's raw grids may come beside its decoded rows.
        guesses = _guess_as_shaped([tensors[ranks.index(3)]], size)
        yield from (guess for guess in guesses if guess.fields["family"] == "yolov5_decoded")
    if set(ranks) not in ({3}, {4}, {5}):
        return
    channel_orders = (True,) if ranks[0] == 5 else (False, True)
    for channels_last in channel_orders:
        samples = [HeadSample(tensor, channels_last) for tensor in tensors]
        if all(sample.is_usable for sample in samples):
            yield from _guess_from_samples(samples, size)


def _guess_from_samples(samples: Sequence[HeadSample], size: Size | None) -> Iterator[Guess]:
    if len(samples[0].grid) == 2:
        yield from guess_levels(samples, size)
    elif len(samples) == 1:
        yield from guess_rows(samples[0], size)
    elif len(samples) == 2:
        codes, scores = sorted(samples, key=lambda sample: sample.channels != 4)
        yield from guess_ssd(codes, scores, size)
