"""What a tensor's values show, and a guess that collects reasons."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from boxwright.core.errors import InputError
from boxwright.core.images import Size
from boxwright.core.tensors import Array, Quantized, stored_values
from boxwright.postprocess.score_filter import PROBABILITY_SLACK
from boxwright.specs.layout import Layout, Span
from boxwright.specs.matching import find_match
from boxwright.specs.parsing import parse_spec

Tensors = Sequence[Array | Quantized]


_MAX_CHANNELS, _MAX_SAMPLED, _MAX_READ = 2**16, 2**17, 2**21
_LARGEST, _MAX_CLASSES = 1e9, 5000
_RULING_OUT = -1
"""An objection that costs this many points rules a guess out. A smaller one only makes it doubtful."""


def is_unscaled(tensor: Array | Quantized) -> bool:
    return not isinstance(tensor, Quantized) and tensor.dtype.kind != "f" and tensor.itemsize <= 2


class HeadSample:
    """A tensor of 3 to 5 axes, read in one layout. Five axes are `[N, A, H, W, 5+C]`."""

    def __init__(self, tensor: Array | Quantized, channels_last: bool) -> None:
        self._tensor, self.channels_last = tensor, channels_last
        array = stored_values(tensor)
        shape = array.shape[1:]
        self.anchors = shape[0] if len(shape) == 4 else None
        self.channels: int = shape[-1] * math.prod(shape[:-3]) if channels_last else shape[0]
        self.grid: tuple[int, ...] = shape[-3:-1] if channels_last else shape[1:]
        self.fits_either_layout = len(set(shape)) == 1
        self.is_unscaled = is_unscaled(tensor)

    @property
    def is_usable(self) -> bool:
        return 0 < self.channels <= _MAX_CHANNELS and all(self.grid)

    @cached_property
    def values(self) -> Array | None:
        """`[channels, some cells]` of the first image, or None if they are all the same and so show nothing.

        Integers with no scale are stretched so that their least is 0 and their largest 1.
        """
        array, cells = stored_values(self._tensor), math.prod(self.grid)
        if not len(array):
            return None
        chosen = np.random.default_rng(0).integers(0, cells, _MAX_SAMPLED // self.channels)
        at = np.unravel_index(np.arange(cells) if cells <= len(chosen) else chosen, self.grid)
        if self.anchors:
            values = array[0][(slice(None), *at)].transpose(0, 2, 1).reshape(self.channels, -1)
        else:
            values = array[0][at].T if self.channels_last else array[0][(slice(None), *at)]
        if not (spread := np.ptp(finite := self._widen(values))):
            return None
        return (finite - finite.min()) / spread if self.is_unscaled else finite

    def read_rows(self, span: Span) -> Array | None:
        """Return `[rows, span]` from the start of the first image, in order, if the tensor is a list of rows."""
        if not len(array := stored_values(self._tensor)) or len(self.grid) != 1:
            return None
        rows = array[0] if self.channels_last else array[0].T
        return self._widen(rows[: _MAX_READ // span.length, span.first : span.first + span.length])

    def _widen(self, values: Array) -> Array:
        if isinstance(self._tensor, Quantized):
            values = self._tensor.quantization.dequantize(values, np.float64)
        finite: Array = np.nan_to_num(values.astype(np.float64)).clip(-_LARGEST, _LARGEST)
        return finite

    def has_probabilities(self, channels: slice | Array) -> bool | None:
        """Without a scale, they are known by piling up on one value: nearly all of a detector's are about 0."""
        if self.values is None:
            return None
        values = self.values[channels]
        if self.is_unscaled:
            return bool(np.median(values) - values.min() < 0.02)
        return within_unit(values, PROBABILITY_SLACK / 2)

    @property
    def is_noise(self) -> bool:
        """Whether the channels' means differ no more than chance has them do, as in an untrained network."""
        if self.values is None:
            return True
        by_chance = self.values.var(axis=1).mean() / self.values.shape[1]
        return bool(self.values.mean(axis=1).var() < 3 * by_chance)

    def explained_by(self, roles: Array, scores: int) -> float:
        """From 0 to 1: how much of the spread of the channels' means follows from each channel's role.

        Role 0 is a box's. A real head's `scores` role lies below that, since most cells hold nothing.
        """
        if self.values is None:
            return 0.0
        means = self.values.mean(axis=1)
        by_role = np.bincount(roles, means) / np.maximum(np.bincount(roles), 1)
        return float(by_role[roles].var() / means.var()) if by_role[scores] < by_role[0] and means.var() else 0.0


def within_unit(values: Array, slack: float) -> bool:
    return bool(-slack <= values.min() and values.max() <= 1 + slack)


@dataclass
class Guess:
    """A spec that the shapes allow. Points rank it: about one for a habit of real models, and a few for values."""

    fields: dict[str, Any]
    missing: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    points: float = 0.0
    presets: list[str] = field(default_factory=list)
    anchors: int = 0
    """How many each level has."""
    is_valid: bool = True
    """Whether nothing speaks against it."""
    is_ruled_out: bool = False
    """Whether so much speaks against it that it is never suggested."""
    caveats: list[str] = field(default_factory=list)
    """Sentences that say what it takes for granted, because no tensor shows it."""
    stand_ins: dict[str, Any] = field(default_factory=dict)
    """Made-up values for the missing fields, with which the others are tried. They are never suggested."""
    layout: Layout | None = None
    """How it read the heads, once it has been tried."""

    @classmethod
    def of(
        cls, family: str, size: Size | None, num_classes: int | None, sample: HeadSample | None, reason: str
    ) -> "Guess":
        fields = {"family": family, "input_size": size and vars(size).copy(), "num_classes": num_classes}
        guess = cls(
            {name: value for name, value in fields.items() if value},
            [name for name, value in fields.items() if not value],
            [reason],
            0.5 * (num_classes in (20, 80)),  # VOC and COCO
        )
        if (num_classes or 0) > _MAX_CLASSES:
            guess.weigh(-3, "Hardly any detector has so many classes.")
        if sample and sample.fits_either_layout:
            guess.fields["layout"] = "channels_last" if sample.channels_last else "channels_first"
        return guess

    def weigh(self, points: float, reason: str) -> None:
        """Add points, and the sentence that gives their reason. One that costs points is marked as an objection."""
        self.points += points
        self.is_valid &= points >= 0
        self.is_ruled_out |= points <= _RULING_OUT
        self.reasons.append(f"But {reason[0].lower()}{reason[1:]}" if points < 0 else reason)


def are_whole(values: Array) -> bool:
    """Whether the values are whole numbers, or as near to them as quantized class ids are."""
    return bool((np.abs(values - values.round()) < 0.25).all())


def classes_text(count: int) -> str:
    return "1 class" if count == 1 else f"{count} classes"


ANY_SIZE = {"height": 64, "width": 64}
"""An `input_size` for a spec whose own is not known yet."""


def match_samples(fields: Mapping[str, Any], tensors: Tensors) -> tuple[Layout, list[HeadSample]] | None:
    """Return the layout that the tensors fit, if they do, and a sample of each of its heads."""
    try:
        match = find_match(parse_spec(fields).layouts, [stored_values(tensor).shape for tensor in tensors])
    except InputError:
        return None
    if not match:
        return None
    layout, fits = match
    samples = [HeadSample(reshape(tensors[fit.position], fit.shape), fit.channels_last) for fit in fits]
    return (layout, samples) if all(sample.is_usable for sample in samples) else None


def reshape(tensor: Array | Quantized, shape: tuple[int, ...]) -> Array | Quantized:
    return (
        replace(tensor, array=tensor.array.reshape(shape)) if isinstance(tensor, Quantized) else tensor.reshape(shape)
    )
