"""Choose how many detections of an image count towards AP."""

from collections.abc import Sequence
from typing import NamedTuple

from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import describe_value
from boxwright_cli.evaluation.annotations.dataset import LabelledImage

COCO_MAX_DETECTIONS = 100


class Cap(NamedTuple):
    max_detections: int
    notices: list[CallWarning]


def choose_cap(images: Sequence[LabelledImage], stated: int | None) -> Cap:
    """Obey a stated cap, or else take COCO's, unless even a perfect detector would then miss objects.

    A raised cap is twice the most true boxes in an image, which leaves room for as many false positives.
    """
    if stated is not None:
        return Cap(stated, [])
    busiest = max(images, key=_count_boxes)
    count = _count_boxes(busiest)
    if count <= COCO_MAX_DETECTIONS:
        return Cap(COCO_MAX_DETECTIONS, [])
    message = (
        f"{describe_value(busiest.file_name)} has {count:,} true boxes, so the cap of {COCO_MAX_DETECTIONS} detections "
        f"is raised to {2 * count:,}. For COCO's own cap, add --max-detections {COCO_MAX_DETECTIONS}."
    )
    return Cap(2 * count, [CallWarning("max_detections_raised", message)])


def _count_boxes(image: LabelledImage) -> int:
    return sum(not one.crowd for one in image.objects) + len(image.difficult)
