"""Choose the thresholds to deploy, and write them as a spec's `options`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import describe_value
from boxwright.evaluation.records import BestF1, ImageRecord
from boxwright.evaluation.thresholds import Sweep
from boxwright_cli.evaluation.pairing import Classes


class Advice(NamedTuple):
    by_class: dict[int, BestF1 | None]
    """For each class with true boxes. None if no threshold will do."""
    options: dict[str, Any]
    notices: list[CallWarning]


def advise(
    records: Sequence[ImageRecord], classes: Classes, own_options: dict[str, Any], min_precision: float | None
) -> Advice:
    """A class that cannot reach `min_precision` gets a threshold of 1. One that is never found gets none."""
    by_class = {class_id: _choose(sweep, min_precision) for class_id, sweep in Sweep.of_each_class(records).items()}
    label_counts = Counter(classes.spec_labels)
    thresholds = {
        _write_key(class_id, classes.spec_labels, label_counts): choice.threshold if choice else 1.0
        for class_id, choice in by_class.items()
        if choice or min_precision
    }
    options = own_options | {"class_thresholds": thresholds}
    overall = _choose(Sweep.of(records), min_precision)
    if overall or min_precision:
        options = {"score_threshold": 0, **options} | {"score_threshold": overall.threshold if overall else 1.0}
    notices = []
    failing = [classes.labels[class_id] for class_id, choice in by_class.items() if not choice]
    if min_precision and failing:
        message = f"{len(failing):,} of the classes, such as {describe_value(failing[0])}, never reach that precision"
        notices.append(CallWarning("min_precision", f"{message}, and have a threshold of 1."))
    return Advice(by_class, options, notices)


def _write_key(class_id: int, labels: Sequence[str], label_counts: Counter[str]) -> str:
    """Return a key of `class_thresholds` that can mean only this class."""
    number = str(class_id)
    if not labels or label_counts[labels[class_id]] > 1:
        return f"id:{number}" if number in label_counts else number
    label = labels[class_id]
    return f"label:{label}" if label.isdecimal() and label != number else label


def _choose(sweep: Sweep, min_precision: float | None) -> BestF1 | None:
    choice = sweep.choose(min_precision)
    return choice and choice._replace(threshold=sweep.shorten(choice.threshold))
