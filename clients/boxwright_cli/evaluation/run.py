"""Evaluate a source's images in turn, keeping only their boxes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from boxwright import InputError
from boxwright.core.call_warnings import CallWarning
from boxwright.core.ground_truth import GroundTruth
from boxwright.core.validation import parse
from boxwright.evaluation.records import ImageRecord, add_field
from boxwright_cli.detectors import collecting_warnings
from boxwright_cli.evaluation.annotations.dataset import Dataset, LabelledImage
from boxwright_cli.evaluation.shapes import Shapes
from boxwright_cli.evaluation.sources import BrokenPhotoError, Loaded, Seen, Settings, Source
from boxwright_cli.terminal import print_skipped, showing_progress


@dataclass
class Run:
    """What is kept of one source's images. One whose photo is broken is not among them."""

    source: Source
    shapes: Shapes
    scored: dict[LabelledImage, ImageRecord] = field(default_factory=dict)
    """Under `Settings`."""
    deployed: dict[LabelledImage, ImageRecord] = field(default_factory=dict)
    """Under the detector's own options."""
    warnings: dict[str, tuple[CallWarning, LabelledImage]] = field(default_factory=dict)
    """The first warning with each code, and the image that it came from."""

    def hear(self, notices: Iterable[CallWarning], image: LabelledImage) -> None:
        for notice in notices:
            self.warnings.setdefault(notice.code, (notice, image))


def run_source(source: Source, dataset: Dataset, images: Sequence[LabelledImage], settings: Settings) -> Run:
    run = Run(source, Shapes(dataset))
    with showing_progress(images, f"Evaluating {source.path.name}") as tracked:
        loaded = _load_all(run, tracked)
        for batch in iter(lambda: list(islice(loaded, source.batch)), []):
            _evaluate_batch(run, batch, settings)
    return run


def _load_all(run: Run, images: Iterable[LabelledImage]) -> Iterator[Loaded]:
    for image in images:
        try:
            with collecting_warnings() as notices:
                loaded = run.source.load(image)
        except BrokenPhotoError as error:
            print_skipped(str(error))
            continue
        run.hear(notices, image)
        yield loaded


def _evaluate_batch(run: Run, batch: Sequence[Loaded], settings: Settings) -> None:
    source = run.source
    class_of = source.classes.of_category
    images = [one.image for one in batch]
    truths = [image.truth(class_of) for image in images]
    place = str(source.places[images[0]])
    try:
        with collecting_warnings() as notices:
            results = list(source.evaluate(batch, truths, settings))
    except InputError as error:
        raise type(error)(str(error) if str(error).startswith(place) else f"{place}: {error}") from None
    run.hear(notices, images[0])

    for image, given, seen in zip(images, truths, results, strict=False):
        truth = parse(GroundTruth, given)
        truth.check("truth")
        records = [ImageRecord.of(image.file_name, found, truth) for found in (seen.scored, seen.deployed)]
        if image.difficult:
            boxes = np.array([one.box for one in image.difficult])
            class_ids = np.array([class_of[one.category] for one in image.difficult])
            records = [record.with_difficult(boxes, class_ids, settings.match_iou) for record in records]
        run.scored[image] = _with_stated_sizes(records[0], image, seen)
        run.deployed[image] = run.scored[image] if seen.deployed is seen.scored else records[1]
        run.shapes.add(image, run.scored[image], seen.scored)


def _with_stated_sizes(record: ImageRecord, image: LabelledImage, seen: Seen) -> ImageRecord:
    """With each width and height as it was written, an IoU on a threshold falls on the side that it does for COCO."""
    true_sizes = np.reshape([one.size for one in (*image.objects, *image.difficult)], (-1, 2)).astype(np.float64)
    detections = record.detections if seen.sizes is None else add_field(record.detections, "size", seen.sizes)
    return replace(record, detections=detections, truth=add_field(record.truth, "size", true_sizes))
