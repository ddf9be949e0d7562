"""The experiment of `check`: run a model on views, decode them under many specs, and compare two specs' results."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from boxwright.core.errors import InputError
from boxwright.core.images import parse_images
from boxwright.core.tensors import Array
from boxwright.models.check.rivals import Convention, with_convention
from boxwright.models.check.views import (
    Measure,
    Sighting,
    View,
    make_sighting,
    measure,
    measure_box_size,
    measure_confidence,
)
from boxwright.models.inference import run_batch
from boxwright.postprocess.backend import CPU
from boxwright.postprocess.run import prepare, run
from boxwright.runtimes.model import ModelFile, find_batch_size
from boxwright.specs.options import parse_options
from boxwright.specs.parsing import CHECKED_FIELDS
from boxwright.specs.spec import Spec

TrackProgress = Callable[[Sequence[Any], str], AbstractContextManager[Iterable[Any]]]
"""Takes some steps and a title, and gives the same steps, so that it can show how many have been taken."""

_OPTIONS = {"score_threshold": 0.05, "max_detections": 50, "class_agnostic": True, "clip": False}
"""Clipping would make boxes that are far too large agree. A mirror may turn one class into another."""

_MIN_AGREEMENT = 0.7
"""At this IoU each side of a box is off by about a tenth of its size. Below it, a box is not clearly in place."""
_MIN_GAIN_OVER_STILLNESS = 0.1
_MAX_ERROR_RATIO = 0.75
"""Clearly better geometry leaves at most this share of the disagreement."""
_MIN_AGREEMENT_GAIN = 0.04
_MIN_STRENGTH_RATIO = 1.25
"""Clearly better pixels have at least this many times the strength, as if each score were 12% higher."""
_MIN_PREFERRED_RATIO = 1.05
_MIN_CONFIDENCE_GAIN = 0.05
"""A change of color or contrast that is harmless moves one image's best score by a few hundredths, either way."""
_MIN_WINNING_SHARE = 0.75
"""A better spec wins in at least this share of the views, so that one lucky view cannot decide."""
_MIN_LOCATING_AGREEMENT = 0.4
"""Below this, boxes hardly find the objects at all."""


@dataclass(eq=False)
class Trial:
    """What one geometry and one convention found in each view so far."""

    geometry: Spec
    convention: Convention
    sightings: list[Sighting] = field(default_factory=list)
    error: InputError | None = None
    """The first error that its heads gave, if they gave one."""

    @cached_property
    def measure(self) -> Measure:
        """How well its boxes follow the views."""
        return measure(self.sightings)

    @property
    def agreement(self) -> float:
        """The mean IoU of a confident box with its counterpart in another view."""
        return self.measure.agreement

    @property
    def confidence(self) -> float:
        """The mean of each view's best score, in the image where that is highest."""
        return measure_confidence(self.sightings)

    @cached_property
    def follows_images(self) -> bool:
        """Whether its boxes agree closely, because they move with the image and not because they stay in place."""
        if self.agreement < _MIN_AGREEMENT:
            return False
        return self.agreement >= measure(self.sightings, in_place=True).agreement + _MIN_GAIN_OVER_STILLNESS

    def has_better_geometry(self, other: "Trial") -> bool:
        """Return whether its boxes agree clearly better. Scores do not count, since wrong geometry leaves duplicates.

        Larger boxes overlap more for the same error, so they are first shrunk to the size of the other's.
        """
        ours = self.measure
        if ours.agreement < other.agreement + _MIN_AGREEMENT_GAIN:
            return False
        scale = measure_box_size(other.sightings) / measure_box_size(self.sightings)
        if scale < 1 and other.agreement >= _MIN_LOCATING_AGREEMENT:
            ours = measure(self.sightings, scale=scale)
        gains_enough = ours.agreement >= other.agreement + _MIN_AGREEMENT_GAIN
        errs_less = 1 - ours.agreement <= _MAX_ERROR_RATIO * (1 - other.agreement)
        return gains_enough and errs_less and self._wins_most(ours.agreements > other.measure.agreements)

    def has_better_pixels(self, other: "Trial") -> bool:
        """Return whether the model is clearly surer of boxes that agree, and not only sees one more object."""
        is_surer = self.confidence >= other.confidence + _MIN_CONFIDENCE_GAIN
        is_other_lost = other.agreement < _MIN_LOCATING_AGREEMENT
        agrees_as_well = self.agreement > other.agreement - _MIN_AGREEMENT_GAIN
        return (is_surer or is_other_lost) and agrees_as_well and self.is_stronger(other, _MIN_STRENGTH_RATIO)

    def is_stronger(self, other: "Trial", ratio: float = _MIN_PREFERRED_RATIO) -> bool:
        """Return whether its strength is above `ratio` times the other's, and is the greater in most views."""
        gains_enough = self.measure.strength > ratio * other.measure.strength
        return gains_enough and self._wins_most(self.measure.support > other.measure.support)

    def is_near(self, other: "Trial") -> bool:
        """Return whether the other's strength is not clearly greater than its own."""
        return self.measure.strength * _MIN_STRENGTH_RATIO >= other.measure.strength

    def _wins_most(self, wins: Array) -> bool:
        weights = self.measure.weights
        return bool(weights @ wins >= _MIN_WINNING_SHARE * weights.sum())


class Experiment:
    """Trials of several geometries, which share each run of the model. Only another convention needs other runs."""

    def __init__(self, model: ModelFile, geometries: Sequence[Spec], track_progress: TrackProgress) -> None:
        self._model = model
        self._geometries = geometries
        self._track_progress = track_progress
        # With every field assumed, heads that prove a spec wrong give it no boxes, even if the user stated it.
        self._decoders = [replace(spec, assumed=CHECKED_FIELDS, options=None) for spec in geometries]
        self._options = parse_options(_OPTIONS, "options")
        self._trials: dict[Convention, list[Trial]] = {}

    def run(self, conventions: Sequence[Convention], views: Sequence[View], title: str) -> list[list[Trial]]:
        """Return, for each convention, a trial of each geometry. Views that an earlier call had must come first."""
        batch_size = find_batch_size(self._model)
        steps = []
        for convention in conventions:
            earlier = self._trials.get(convention) or [Trial(spec, convention) for spec in self._geometries]
            self._trials[convention] = [replace(trial, sightings=list(trial.sightings)) for trial in earlier]
            starts = range(len(earlier[0].sightings), len(views), batch_size)
            steps += [(convention, views[start : start + batch_size]) for start in starts]
        with self._track_progress(steps, title) as tracked:
            for convention, batch in tracked:
                self._show(convention, batch)
        return [self._trials[convention] for convention in conventions]

    def _show(self, convention: Convention, views: Sequence[View]) -> None:
        """Run the model on one batch, and add a sighting of each view to each trial."""
        runs: dict[object, tuple[list[Array], list[dict[str, Any]]]] = {}
        for decoder, trial in zip(self._decoders, self._trials[convention], strict=True):
            input_key = decoder.input_size, decoder.sizing  # A view has the input's size, so `resize` changes nothing.
            if input_key not in runs:
                spec = with_convention(decoder, convention)
                runs[input_key] = run_batch(self._model, spec, [view.pixels for view in views])
            heads, entries = runs[input_key]
            try:
                with np.errstate(all="ignore"):
                    results, _ = run(prepare(decoder, heads, parse_images(entries, "images"), self._options), CPU)
            except InputError as error:
                trial.error = trial.error or error
                trial.sightings += [make_sighting(view, None) for view in views]
            else:
                trial.sightings += map(make_sighting, views, results)
