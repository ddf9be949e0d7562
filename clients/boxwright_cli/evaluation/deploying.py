"""Choose the thresholds to deploy, and write them as a spec's `options`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from boxwright.diagnosis.notices import Notice
from boxwright.errors import describe_value
from boxwright.evaluation.records import BestF1, ImageRecord
from boxwright.evaluation.thresholds import Sweep
from boxwright_cli.evaluation.sources import Source


class Advice(NamedTuple):
    by_class: dict[int, BestF1 | None]
    """For each class with true boxes. None if no threshold will do."""
    options: dict[str, Any]
    notices: list[Notice]


def advise(records: Sequence[ImageRecord], source: Source, min_precision: float | None) -> Advice:
    """A class that cannot reach `min_precision` gets a threshold of 1. One that is never found gets none."""
    by_class = {class_id: _choose(sweep, min_precision) for class_id, sweep in Sweep.of_each_class(records).items()}
    labels, notices = source.classes.labels, []
    names = (source.spec and source.spec.labels) or (labels if not source.spec else ())
    counts = Counter(names)
    is_key = {at for at, name in enumerate(names) if counts[name] == 1 and not name.isdecimal()}
    thresholds = {
        names[at] if at in is_key else str(at): choice.threshold if choice else 1.0
        for at, choice in by_class.items()
        if choice or min_precision
    }
    options = source.own_options | {"class_thresholds": thresholds}
    if (overall := _choose(Sweep.of(records), min_precision)) or min_precision:
        options = {"score_threshold": 0, **options} | {"score_threshold": overall.threshold if overall else 1.0}
    if min_precision and (failing := [labels[at] for at, choice in by_class.items() if not choice]):
        message = f"{len(failing):,} of the classes, such as {describe_value(failing[0])}, never reach that precision"
        notices.append(Notice("min_precision", f"{message}, and have a threshold of 1."))
    return Advice(by_class, options, notices)


def _choose(sweep: Sweep, min_precision: float | None) -> BestF1 | None:
    choice = sweep.choose(min_precision)
    return choice and choice._replace(threshold=sweep.shorten(choice.threshold))
