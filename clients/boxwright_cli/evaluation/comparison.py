"""What has changed since a baseline."""

from typing import NamedTuple

from boxwright_cli.evaluation.annotations.dataset import LabelledImage
from boxwright_cli.evaluation.outcome import Outcome


class ClassChange(NamedTuple):
    label: str | None
    true_boxes: int
    baseline_AP: float  # noqa: N815
    AP: float
    change: float


class Comparison(NamedTuple):
    baseline: Outcome
    classes: list[ClassChange]
    """The greatest loss first."""
    images: list[LabelledImage]
    """Those that have gained the most errors. Each side is counted at its own best threshold."""


def compare_outcomes(outcome: Outcome, baseline: Outcome, worst: int) -> Comparison:
    """Classes are compared by their categories, since two detectors may number them differently."""
    before = {one.class_id: one.AP for one in baseline.summary.classes}
    own, its = outcome.classes.of_category, baseline.classes.of_category
    earlier = {own[category]: before[its[category]] for category in own if its.get(category) in before}
    classes = [
        ClassChange(one.label, one.true_boxes, earlier[one.class_id], one.AP, one.AP - earlier[one.class_id])
        for one in outcome.summary.classes
        if one.class_id in earlier
    ]
    gains = {image: one.errors - baseline.images[image].errors for image, one in outcome.images.items()}
    images = sorted((image for image in gains if gains[image] > 0), key=lambda image: -gains[image])
    return Comparison(baseline, sorted(classes, key=lambda one: one.change), images[:worst])
