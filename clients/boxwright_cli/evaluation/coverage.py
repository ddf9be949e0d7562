"""Account for every image of a dataset, so that none is passed over in silence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import describe_value
from boxwright_cli.evaluation.annotations.dataset import Dataset, LabelledImage
from boxwright_cli.evaluation.sources import Source


@dataclass(frozen=True)
class Coverage:
    """What became of a dataset's images. It is the same for a source and its baseline."""

    scored: Sequence[LabelledImage]
    unlabeled: Sequence[LabelledImage]
    """Those of `scored` that have no label file."""
    left_out: Sequence[LabelledImage]
    """Those that a source does not have."""
    broken: Sequence[LabelledImage]
    """Those whose photo could not be read."""
    notices: Sequence[CallWarning]


def account_for_images(
    dataset: Dataset, sources: Sequence[Source], scored: Sequence[LabelledImage], notices: Sequence[CallWarning]
) -> Coverage:
    """An image that every source has, and that was not scored, had a broken photo."""
    is_scored = set(scored)
    unlabeled = [image for image in dataset.unlabeled if image in is_scored]
    left_out = []
    broken = []
    for image in dataset.images:
        if not image.error and any(image not in source.places for source in sources):
            left_out.append(image)
        elif image not in is_scored:
            broken.append(image)
    own_warnings = [*_report_unlabeled(unlabeled, len(scored)), *_report_left_out(left_out, sources)]
    return Coverage(scored, unlabeled, left_out, broken, [*dataset.notices, *notices, *own_warnings])


def _report_unlabeled(unlabeled: Sequence[LabelledImage], total: int) -> Iterator[CallWarning]:
    if unlabeled:
        example = describe_value(unlabeled[0].file_name)
        message = f"{len(unlabeled):,} of the {total:,} photos had no label file, such as {example}"
        yield CallWarning("photos_without_labels", f"{message}. Every detection in them counts as false.")


def _report_left_out(left_out: Sequence[LabelledImage], sources: Sequence[Source]) -> Iterator[CallWarning]:
    """Images that a results file lacks are left out only when the user asks for that."""
    for source in sources:
        lacking = [image for image in left_out if image not in source.places]
        if lacking and source.lacked != "results":
            example = describe_value(lacking[0].file_name)
            message = f"{len(lacking):,} of the annotated images, such as {example}, had no {source.lacked}"
            yield CallWarning("images_left_out", f"{source.path}: {message}, and are left out.")
