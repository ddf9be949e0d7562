"""Evaluate a source's images in turn, keeping only their boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from boxwright import InputError
from boxwright.base.fields import read
from boxwright.diagnosis.notices import Notice
from boxwright.errors import describe_value
from boxwright.evaluation.records import ImageFigures, ImageRecord, Summary
from boxwright.evaluation.summary import summarize
from boxwright.evaluation.true_boxes import TrueBoxes
from boxwright_cli.detectors import collecting_notices
from boxwright_cli.evaluation.annotations.dataset import Dataset, LabelledImage
from boxwright_cli.evaluation.confusion import NOTHING, Confusion, count_confusion
from boxwright_cli.evaluation.deploying import Advice, advise
from boxwright_cli.evaluation.pairing import Classes
from boxwright_cli.evaluation.shapes import Shapes
from boxwright_cli.evaluation.sources import Settings, Source
from boxwright_cli.terminal import showing_progress


@dataclass(frozen=True)
class Outcome:
    summary: Summary
    shapes: dict[str, dict[str, float | None]]
    """The averages for `masks` and `keypoints`, where there are any."""
    records: dict[LabelledImage, ImageRecord]
    """Under the detector's own options."""
    threshold: float
    """The one with the best F1, at which errors are counted."""
    advice: Advice
    confusion: Confusion
    classes: Classes
    left_out: int
    lacked: str
    notices: list[Notice]
    """The first of each kind."""

    @cached_property
    def images(self) -> dict[LabelledImage, ImageFigures]:
        return {image: ImageFigures.of(record, self.threshold) for image, record in self.records.items()}

    @property
    def scope(self) -> str:
        summary = self.summary
        return (
            f"{_count(summary.images, 'image')} with {_count(summary.true_boxes, 'true box', 'es')}. "
            f"{_count(self.left_out, 'annotated image')} had no {self.lacked}. Classes are paired {self.classes.rule}."
        )


def _count(number: int, noun: str, plural: str = "s") -> str:
    return f"{number:,} {noun}{plural * (number != 1)}"


def run(
    source: Source,
    dataset: Dataset,
    images: Sequence[LabelledImage],
    settings: Settings,
    worst: int,
    min_precision: float | None,
) -> Outcome:
    scored, deployed, shapes, class_of = [], {}, Shapes(dataset), source.classes.of_category
    firsts: dict[str, tuple[Notice, LabelledImage]] = {}
    batches = [images[start : start + source.batch] for start in range(0, len(images), source.batch)]
    with showing_progress(batches, f"Evaluating {source.path.name}") as tracked:
        for batch in tracked:
            truths, place = [image.truth(class_of) for image in batch], str(source.places[batch[0]])
            try:
                with collecting_notices() as notices:
                    results = list(source.evaluate(batch, truths))
            except InputError as error:
                raise type(error)(str(error) if str(error).startswith(place) else f"{place}: {error}") from None
            for image, given, seen in zip(batch, truths, results, strict=False):
                (truth := read(TrueBoxes, given)).check("truth")
                scored.append(ImageRecord.of(image.file_name, seen.scored, truth))
                deployed[image] = ImageRecord.of(image.file_name, seen.deployed, truth)
                shapes.add(image, scored[-1], seen.scored)
            firsts = {notice.code: (notice, batch[0]) for notice in reversed(notices)} | firsts

    records = list(deployed.values())
    summary, advice = (
        summarize(scored, records, dict(enumerate(source.classes.labels)), worst),
        advise(records, source, min_precision),
    )
    threshold = summary.best_f1.threshold if summary.best_f1 else 0
    confusion = count_confusion(records, threshold, settings.match_iou)
    notices = [*dataset.notices, *source.notices, *source.classes.notices]
    for code, (notice, image) in firsts.items():
        is_general = code == "no_loss" and summary.mean_loss is None
        message = notice.message.replace("Set return_loss to false", "Add --no-loss")
        notices.append(Notice(code, message if is_general else f"{source.places[image]}: {message}"))
    notices += [*_check_cap(scored, threshold, settings), *_check_classes(confusion, source.classes), *advice.notices]
    notices = list({notice.code: notice for notice in reversed(notices)}.values())[::-1]
    left_out = len(dataset.images) - len(images)
    return Outcome(
        summary,
        shapes.average(),
        deployed,
        threshold,
        advice,
        confusion,
        source.classes,
        left_out,
        source.lacked,
        notices,
    )


def _check_cap(records: Sequence[ImageRecord], threshold: float, settings: Settings) -> Iterator[Notice]:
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
        yield Notice("max_detections", f"{cost}. Raise --max-detections.")


def _check_classes(confusion: Confusion, classes: Classes) -> Iterator[Notice]:
    found = Confusion({pair: count for pair, count in confusion.items() if NOTHING not in pair})
    wrong = Confusion({pair: count for pair, count in found.items() if pair[0] != pair[1]})
    if wrong.total() > max(found.total() / 2, 4):
        true, taken = (describe_value(classes.labels[at]) for at in wrong.most_common(1)[0][0])
        message = (
            f"Most objects that are found get another class, as {true} gets {taken}. Check the classes' ids and order."
        )
        yield Notice("classes_differ", message)
