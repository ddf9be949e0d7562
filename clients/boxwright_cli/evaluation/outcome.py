"""Work out a run's figures, and the warnings that go with them."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from boxwright import BadArgumentError
from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import describe_value
from boxwright.evaluation.records import ImageRecord
from boxwright.evaluation.summary import ImageFigures, Summary, summarize
from boxwright_cli.evaluation.annotations.dataset import LabelledImage
from boxwright_cli.evaluation.cap import COCO_MAX_DETECTIONS
from boxwright_cli.evaluation.confusion import NOTHING, Confusion, count_confusion, find_swap
from boxwright_cli.evaluation.coverage import Coverage
from boxwright_cli.evaluation.deploying import Advice, advise
from boxwright_cli.evaluation.pairing import Classes
from boxwright_cli.evaluation.run import Run
from boxwright_cli.evaluation.sources import Settings, Source


@dataclass(frozen=True)
class Outcome:
    source: Source
    settings: Settings
    coverage: Coverage
    summary: Summary
    shapes: dict[str, dict[str, float | None]]
    """The averages for `masks` and `keypoints`, where there are any."""
    records: dict[LabelledImage, ImageRecord]
    """Under the detector's own options."""
    threshold: float
    """The one with the best F1, at which errors are counted."""
    advice: Advice
    confusion: Confusion
    notices: list[CallWarning]
    """The first of each kind."""

    @property
    def classes(self) -> Classes:
        return self.source.classes

    @cached_property
    def images(self) -> dict[LabelledImage, ImageFigures]:
        return {image: ImageFigures.of(record, self.threshold) for image, record in self.records.items()}

    @property
    def scope(self) -> str:
        coverage = self.coverage
        sentences = [f"{_count(self.summary.images, 'image')} with {_count(self.summary.true_boxes, 'true box', 'es')}"]
        if coverage.unlabeled:
            sentences.append(f"{_count(len(coverage.unlabeled), 'photo')} had no label file")
        sentences.append(f"{_count(len(coverage.left_out), 'annotated image')} had no {self.source.lacked}")
        if coverage.broken:
            sentences.append(f"{_count(len(coverage.broken), 'photo')} could not be read")
        if self.settings.max_detections != COCO_MAX_DETECTIONS:
            sentences.append(f"The cap is {_count(self.settings.max_detections, 'detection')}")
        if self.source.id_rule:
            sentences.append(f"The results' category ids are {self.source.id_rule}")
        sentences.append(f"Classes are paired {self.classes.rule}")
        return ". ".join(sentences) + "."


def _count(number: int, noun: str, plural: str = "s") -> str:
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def sum_up(run: Run, coverage: Coverage, settings: Settings, worst: int, min_precision: float | None) -> Outcome:
    source = run.source
    scored = [run.scored[image] for image in coverage.scored]
    deployed = {image: run.deployed[image] for image in coverage.scored}
    records = list(deployed.values())
    summary = summarize(scored, records, dict(enumerate(source.classes.labels)), worst)
    advice = advise(records, source.classes, source.own_options(settings), min_precision)
    threshold = summary.best_f1.threshold if summary.best_f1 else 0
    confusion = count_confusion(records, threshold, settings.match_iou)

    notices: dict[str, CallWarning] = {}
    for notice in (
        *source.notices,
        *source.classes.notices,
        *_place_warnings(run, summary),
        *coverage.notices,
        *_check_cap(scored, threshold, settings),
        *_check_classes(confusion, source),
        *advice.notices,
    ):
        notices.setdefault(notice.code, notice)
    shapes = run.shapes.average(coverage.scored)
    return Outcome(
        source, settings, coverage, summary, shapes, deployed, threshold, advice, confusion, list(notices.values())
    )


def _place_warnings(run: Run, summary: Summary) -> Iterator[CallWarning]:
    """Start each of the run's warnings with its file, unless it holds for them all."""
    for code, (notice, image) in run.warnings.items():
        message = notice.message.replace("Set return_loss to false", "Add --no-loss")
        place = str(run.source.places[image])
        is_general = code == "no_loss" and summary.mean_loss is None
        yield CallWarning(code, message if is_general or message.startswith(place) else f"{place}: {message}")


def _check_cap(records: Sequence[ImageRecord], threshold: float, settings: Settings) -> Iterator[CallWarning]:
    """At a low threshold nearly every image is cut short, which matters only if what is cut would have been used."""
    capped = [
        one.name
        for one in records
        if one.truncated and len(one.missed(0))
        if one.num_objects > settings.max_detections or 0 < threshold <= one.detections["score"].min(initial=1)
    ]
    if capped:
        where = f"{_count(len(capped), 'image')}, such as {describe_value(capped[0])}"
        cost = f"Keeping only {settings.max_detections:,} detections costs recall in {where}"
        yield CallWarning("max_detections", f"{cost}. Raise --max-detections.")


def _check_classes(confusion: Confusion, source: Source) -> Iterator[CallWarning]:
    """Warn if most objects get another class. If that shows a pairing by numbers alone to be wrong, refuse it."""
    found = Confusion({pair: count for pair, count in confusion.items() if NOTHING not in pair})
    wrong = Confusion({pair: count for pair, count in found.items() if pair[0] != pair[1]})
    if wrong.total() <= max(found.total() / 2, 4):
        return
    swap = find_swap(wrong, found)
    true, taken = swap or wrong.most_common(1)[0][0]
    labels = source.classes.labels
    example = f"as {describe_value(labels[true])} gets {describe_value(labels[taken])}"
    message = f"Most objects that are found get another class, {example}"
    pair = next(one for one in source.classes.pairs if one.class_id == true)
    if swap and pair.by in ("order", "id") and not source.id_rule:
        flag = f"--pair {shlex.quote(f'{pair.category or pair.category_id}={taken}')}"
        cause = f"So the classes cannot be paired {source.classes.rule}"
        raise BadArgumentError(f"{source.path}: {message}. {cause}. Give each pair, such as {flag}.")
    yield CallWarning("classes_differ", f"{message}. If the classes are paired wrongly, give --pair.")
