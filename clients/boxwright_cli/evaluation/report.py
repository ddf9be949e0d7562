"""One HTML page that needs no other file, and runs no script."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template

import numpy as np

from boxwright import InputError
from boxwright.base.fields import as_mapping
from boxwright.evaluation.records import ClassFigures, ImageFigures
from boxwright.results.photos import open_photo
from boxwright_cli.evaluation.annotations import CocoImage
from boxwright_cli.evaluation.figures import curve, scene, text
from boxwright_cli.evaluation.pairing import relative_path
from boxwright_cli.evaluation.printing import averages, f1_sentence, worst_title
from boxwright_cli.evaluation.run import Outcome


def report(outcome: Outcome, settings: Mapping[str, object], photos: Path | None) -> str:
    summary, images = outcome.summary, {image.file_name: image for image in outcome.coco.images}
    mean = np.mean([one.precisions for one in summary.classes], axis=0).tolist() if summary.classes else []
    return Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
        scope=text(outcome.scope),
        warnings="".join(f'<p class="warning">{text(notice.message)}</p>' for notice in outcome.notices),
        averages=_terms(averages(summary)),
        f1=text(f1_sentence(summary.best_f1)),
        settings=_terms(settings),
        curve=curve(mean, with_axes=True),
        worst_title=worst_title(summary),
        worst="\n".join(_image(outcome, one, images[one.name], photos) for one in summary.worst_images),
        classes="\n".join(map(_class, sorted(summary.classes, key=lambda one: one.AP))),
    )


def _terms(values: Mapping[str, object]) -> str:
    return "".join(f"<div><dt>{text(name)}</dt><dd>{text(value)}</dd></div>" for name, value in values.items())


def _class(one: ClassFigures) -> str:
    figures = f"AP {one.AP:.3f}, AP50 {one.AP50:.3f}<br>True boxes: {one.true_boxes:,}"
    return f"<figure>{curve(one.precisions)}<figcaption><bdi>{text(one.label)}</bdi>{figures}</figcaption></figure>"


def _image(outcome: Outcome, one: ImageFigures, image: CocoImage, photos: Path | None) -> str:
    lines, photo = [f"{one.true_positives} found, {one.false_positives} false, {one.false_negatives} missed"], None
    if one.loss is not None:
        parts = ", ".join(f"{name} {value:.1f}" for name, value in as_mapping(one.record.parts).items())
        lines.append(f"Loss {one.loss:.1f}: {parts}")
    if photos:
        try:
            photo = open_photo(photos / relative_path(image.file_name))
        except InputError as error:
            lines.append(text(error))
    best = outcome.summary.best_f1
    picture = scene(one.record, image, photo, best.threshold if best else 0, outcome.classes.labels)
    return f"<figure>{picture}<figcaption><bdi>{text(one.name)}</bdi>{'<br>'.join(lines)}</figcaption></figure>"
