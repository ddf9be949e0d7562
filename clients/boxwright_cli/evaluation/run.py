"""Evaluate each image's heads in turn, keeping only the results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boxwright import BadArgumentError, Evaluation
from boxwright.diagnosis.notices import Notice
from boxwright.errors import naming_source
from boxwright.specs.files import load_heads
from boxwright_cli.detectors import collecting_notices
from boxwright_cli.evaluation.annotations import Coco, CocoImage
from boxwright_cli.evaluation.pairing import Classes
from boxwright_cli.terminal import showing_progress
from boxwright_client import Accumulator, Summary


@dataclass(frozen=True)
class Outcome:
    summary: Summary
    coco: Coco
    classes: Classes
    notices: list[Notice]
    """The first of each kind."""

    @property
    def without_heads(self) -> int:
        return len(self.coco.images) - self.summary.images

    @property
    def scope(self) -> str:
        summary = self.summary
        return (
            f"{_count(summary.images, 'image')} with {_count(summary.true_boxes, 'true box', 'es')}. "
            f"{_count(self.without_heads, 'annotated image')} had no heads. Classes are paired {self.classes.rule}."
        )


def _count(number: int, noun: str, plural: str = "s") -> str:
    return f"{number:,} {noun}{plural * (number != 1)}"


def run(
    evaluate: Callable[..., list[Evaluation]],
    files: Sequence[tuple[CocoImage, Path]],
    coco: Coco,
    classes: Classes,
    worst: int,
) -> Outcome:
    accumulator, first_notices = Accumulator(classes.labels), dict[str, Notice]()
    with showing_progress(files, "Evaluating") as tracked:
        for image, path in tracked:
            truth, heads = [coco.truth(image, classes.of_category)], load_heads(path)
            with collecting_notices() as notices, naming_source(str(path)):
                results = _evaluate_image(evaluate, heads, image, truth, notices)
            accumulator.add(results, truth, [image.file_name])
            for notice in notices:
                where = "" if notice.code == "no_loss" else f"{path}: "
                first_notices.setdefault(notice.code, Notice(notice.code, where + notice.message))
    return Outcome(accumulator.summary(worst=worst), coco, classes, list(first_notices.values()))


def _evaluate_image(
    evaluate: Callable[..., list[Evaluation]], heads: Any, image: CocoImage, truth: Any, notices: list[Notice]
) -> list[Evaluation]:
    """A box that lies outside its image costs that image its loss, and not the whole run."""
    sizes = [{"height": image.height, "width": image.width}]
    try:
        return evaluate(heads, sizes, truth=truth)
    except BadArgumentError as error:
        if error.field != "truth[0].boxes":
            raise
    results = evaluate(heads, sizes, truth=truth, return_loss=False)
    notices.append(Notice("truth_outside", "A true box is mostly outside the image, which therefore has no loss."))
    return results
