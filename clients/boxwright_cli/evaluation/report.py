"""One HTML page that needs no other file, and runs no script."""

from collections.abc import Mapping
from importlib.resources import files
from string import Template

import numpy as np

from boxwright import InputError
from boxwright.core.image_files import open_image
from boxwright.core.validation import as_mapping
from boxwright.evaluation.summary import ClassFigures
from boxwright.evaluation.thresholds import Sweep
from boxwright_cli.detectors import collecting_warnings
from boxwright_cli.evaluation.annotations.dataset import LabelledImage
from boxwright_cli.evaluation.comparison import Comparison
from boxwright_cli.evaluation.figures import confusion_matrix, curve, scene, text, threshold_curves
from boxwright_cli.evaluation.outcome import Outcome
from boxwright_cli.evaluation.printing import (
    Rows,
    f1_sentence,
    tabulate_averages,
    tabulate_changes,
    tabulate_classes,
    worst_title,
)


def report(
    outcome: Outcome, comparison: Comparison | None, options: str, settings: Mapping[str, object], *, has_photos: bool
) -> str:
    """With `has_photos`, a photo that is not there is named."""
    summary, images = outcome.summary, {record: image for image, record in outcome.records.items()}
    mean = np.mean([one.precisions for one in summary.classes], axis=0).tolist() if summary.classes else []
    return Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
        scope=text(outcome.scope),
        warnings="".join(f'<p class="warning">{text(notice.message)}</p>' for notice in outcome.notices),
        averages=_table(tabulate_averages(outcome, comparison)),
        settings="".join(f"<div><dt>{text(name)}</dt><dd>{text(value)}</dd></div>" for name, value in settings.items()),
        curve=curve(mean, with_axes=True),
        comparison=_comparison(outcome, comparison, has_photos) if comparison else "",
        f1=text(f1_sentence(summary.best_f1)),
        threshold_curves=threshold_curves(Sweep.of(list(images)), outcome.threshold),
        thresholds=_table(tabulate_classes(outcome)),
        options=text(options),
        confusion=confusion_matrix(outcome.confusion, outcome.classes.labels),
        worst_title=worst_title(summary),
        worst="\n".join(_image(outcome, images[one.record], has_photos) for one in summary.worst_images),
        classes="\n".join(map(_class, sorted(summary.classes, key=lambda one: one.AP))),
    )


def _table(rows: Rows) -> str:
    def row(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{text(cell)}</{tag}>' for cell in cells)}</tr>"

    return f'<div class="scroll"><table>{row(rows[0], "th")}{"".join(row(one, "td") for one in rows[1:])}</table></div>'


def _comparison(outcome: Outcome, comparison: Comparison, has_photos: bool) -> str:
    pairs = [
        _image(comparison.baseline, image, has_photos, "Baseline: ") + _image(outcome, image, has_photos)
        for image in comparison.images
    ]
    note = "The images that gained the most errors, each side at its own best threshold. The baseline is on the left."
    return (
        f"<h2>Beside the baseline</h2>{_table(tabulate_changes(comparison))}"
        f'<p class="note">{note if pairs else "No image has more errors."}</p>'
        f'<section class="pairs">{"".join(pairs)}</section>'
    )


def _class(one: ClassFigures) -> str:
    figures = f"AP {one.AP:.3f}, AP50 {one.AP50:.3f}<br>True boxes: {one.true_boxes:,}"
    return f"<figure>{curve(one.precisions)}<figcaption><bdi>{text(one.label)}</bdi>{figures}</figcaption></figure>"


def _image(outcome: Outcome, image: LabelledImage, has_photos: bool, side: str = "") -> str:
    one, photo = outcome.images[image], None
    lines = [f"{side}{one.true_positives} found, {one.false_positives} false, {one.false_negatives} missed"]
    if one.loss is not None:
        parts = ", ".join(f"{name} {value:.1f}" for name, value in as_mapping(one.record.parts).items())
        lines.append(f"Loss {one.loss:.1f}: {parts}")
    if image.photo and has_photos:
        try:
            with collecting_warnings():  # the run has given any warning about the photo
                photo = open_image(image.photo)
        except InputError as error:
            lines.append(text(error))
    picture = scene(one.record, image, photo, outcome.threshold, outcome.classes.labels)
    return f"<figure>{picture}<figcaption><bdi>{text(one.name)}</bdi>{'<br>'.join(lines)}</figcaption></figure>"
