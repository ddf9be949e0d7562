"""Check that the `bbox` values of a COCO file are x, y, width and height, in pixels."""

import numpy as np

from boxwright import BadArgumentError
from boxwright.core.call_warnings import CallWarning
from boxwright.core.tensors import Array

_RULE = "a bbox is x, y, width, height in pixels"
_SLACK = 1.05
"""A box is outside its image if it ends beyond this multiple of a side."""
_FAR = 1.25
"""A box that ends beyond this multiple of a side was not merely drawn loosely."""
_MIN_OUTSIDE_SHARE = 0.1
_MIN_BOXES_FOR_A_SHARE = 20
_MIN_BOXES_FOR_A_PATTERN = 100


def corners_error(evidence: str) -> BadArgumentError:
    mend = "Write each as x1, y1, x2 - x1, y2 - y1"
    return BadArgumentError(f"{_RULE}, but these hold corners: {evidence}. {mend}.")


def could_be_corners(bboxes: Array, sizes: Array) -> bool:
    """Return whether nearly all of `[M, 4]` values, read as corners, are boxes within images of `[M, 2]` sizes."""
    is_ordered = bboxes[:, :2] <= bboxes[:, 2:]
    is_inside = bboxes[:, 2:] <= _SLACK * sizes
    return len(bboxes) > 0 and bool((is_ordered & is_inside).all(axis=1).mean() > 0.98)


def check_bboxes(source: str, bboxes: Array, sizes: Array, areas: Array | float = 0) -> list[CallWarning]:
    """Refuse `[M, 4]` values that are provably in another form, and return a warning if they are only doubtful.

    `sizes` is `[M, 2]`, the width and height of each box's image. `areas` has the boxes' stated areas, or 0 for none.
    """
    if not len(bboxes):
        return []
    if 0 < bboxes.max() <= 1:
        raise BadArgumentError(f"{_RULE}, but these all lie in [0, 1]. Multiply them by their images' sizes.")
    reaches = ((bboxes[:, :2] + bboxes[:, 2:]) / sizes).max(axis=1)
    is_outside = reaches > _SLACK
    is_often_outside = is_outside.mean() > _MIN_OUTSIDE_SHARE

    if could_be_corners(bboxes, sizes):
        if _have_the_areas_of_corners(bboxes, areas):
            raise corners_error("only as corners do they have their stated areas")
        if is_often_outside and (is_outside.sum() >= 3 or reaches.max() > _FAR):
            raise corners_error(f"as corners they fit their images, and otherwise {is_outside.mean():.0%} leave them")
        # Large objects, such as the text of a page, also start at less than their size. So this is no proof.
        if is_outside.any() or (bboxes[:, :2] > 0).all(axis=1).sum() >= _MIN_BOXES_FOR_A_PATTERN:
            return [CallWarning("bbox_format", f"{source}: {_RULE}, but these could be corners: x1, y1, x2, y2.")]
    if is_often_outside and len(bboxes) >= _MIN_BOXES_FOR_A_SHARE:
        doubt = "They may start with a centre, or the images' sizes may be wrong"
        return [
            CallWarning("bbox_format", f"{source}: {_RULE}, but {is_outside.mean():.0%} leave their image. {doubt}.")
        ]
    return []


def _have_the_areas_of_corners(bboxes: Array, areas: Array | float) -> bool:
    as_corners = (bboxes[:, 2:] - bboxes[:, :2]).prod(axis=1)
    as_sizes = bboxes[:, 2:].prod(axis=1)
    has_that_area = np.isclose(as_corners, areas, rtol=0.01) & (as_corners > 0)
    return bool((has_that_area & (as_corners < 0.9 * as_sizes)).mean() > 0.5)
