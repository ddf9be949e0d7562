"""Draw labelled boxes, masks and key points."""

from collections.abc import Iterable, Sequence
from itertools import compress
from os import PathLike

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boxwright.core.detections import Detections
from boxwright.core.errors import BadArgumentError, describe_value
from boxwright.core.masks import Masks
from boxwright.core.tensors import Array

_COLORS = ("#d81b60", "#1e63d0", "#00796b", "#7b2fbe", "#c75000", "#37474f", "#5d7a00", "#8d4a2f")
_SKELETON = {  # between COCO's 17 points, by colour: the head, the left side, the right side, and across
    "#ffd600": [(3, 1), (1, 0), (0, 2), (2, 4)],
    "#00e5ff": [(9, 7), (7, 5), (5, 11), (11, 13), (13, 15)],
    "#ff9100": [(10, 8), (8, 6), (6, 12), (12, 14), (14, 16)],
    "#76ff03": [(5, 6), (11, 12)],
}
_COCO_POINTS = 17
_MIN_POINT_SCORE = 0.5
_MASK_OPACITY = 112
_MIN_LINE_WIDTH = 2
_MAX_LINE_WIDTH = 16
"""Wider lines, and the captions that grow with them, would hide the small objects of an aerial image."""


def draw_detections(picture: Image.Image, found: Detections, font: str | PathLike[str] | None) -> None:
    """Draw masks, then keypoints, then captioned boxes on an RGB image, in place."""
    class_ids = found.class_ids.tolist()
    captions = [f"{name} {score:.2f}" for name, score in zip(found.labels or class_ids, found.scores, strict=True)]
    if found.masks is not None:
        _draw_masks(picture, found.masks, class_ids)
    if found.keypoints is not None:
        _draw_keypoints(picture, found.keypoints, found.keypoint_scores, found.boxes)
    _draw_boxes(picture, found.boxes, captions, class_ids, font, None if found.rotated_boxes is None else found.corners)


def _line_width(picture: Image.Image) -> int:
    return min(max(_MIN_LINE_WIDTH, max(picture.size) // 250), _MAX_LINE_WIDTH)


def _near(picture: Image.Image, points: Array) -> list[tuple[float, float]]:
    """Return `[P, 2]` points as Pillow takes them. It is slow to draw a line that ends far outside the picture."""
    return [(x, y) for x, y in points.clip(-4 * max(picture.size), 5 * max(picture.size)).tolist()]


def _draw_masks(picture: Image.Image, masks: Masks, class_ids: Sequence[int]) -> None:
    """Tint each mask with its class's colour. The first ends up on top."""
    for at in reversed(range(len(masks))):
        left, top, inside = masks.crop(at)
        if inside.size:
            cover = Image.fromarray(inside * np.uint8(_MASK_OPACITY))
            picture.paste(_COLORS[class_ids[at] % len(_COLORS)], (left, top), cover)


def _draw_keypoints(picture: Image.Image, keypoints: Array, scores: Array | None, boxes: Array) -> None:
    """Draw the points that are likely to be there, and a skeleton between them if they are COCO's."""
    pen, are_shown = (
        ImageDraw.Draw(picture),
        np.ones(keypoints.shape[:2]) if scores is None else scores >= _MIN_POINT_SCORE,
    )
    for own, is_shown, (x1, y1, x2, y2) in zip(keypoints, are_shown, boxes.tolist(), strict=True):
        points, line = _near(picture, own), min(_line_width(picture), max(1, round(max(x2 - x1, y2 - y1) / 50)))
        for color, limbs in _SKELETON.items() if len(points) == _COCO_POINTS else ():
            for start, end in limbs:
                if is_shown[start] and is_shown[end]:
                    pen.line([points[start], points[end]], color, line)
        for x, y in compress(points, is_shown):
            pen.ellipse((x - line - 1, y - line - 1, x + line + 1, y + line + 1), "white", "black")


def _draw_boxes(
    picture: Image.Image,
    boxes: Array,
    captions: Sequence[str],
    class_ids: Iterable[int],
    font: str | PathLike[str] | None,
    turned: Array | None = None,
) -> None:
    """Draw boxes with captions on the picture. The first ends up on top, and no outline crosses a caption.

    With `turned`, which is `[K, 4, 2]` corners, those are drawn in place of the boxes.
    """
    pen, line = ImageDraw.Draw(picture), _line_width(picture)
    try:
        letters = ImageFont.load_default(6 * line + 2) if font is None else ImageFont.truetype(font, 6 * line + 2)
    except OSError as error:
        raise BadArgumentError(f"The font {describe_value(str(font))} cannot be loaded: {error}.", "font") from None
    inside = np.sort(boxes.reshape(-1, 2, 2), axis=1).clip(0, [picture.width - 1, picture.height - 1])
    colors = [_COLORS[class_id % len(_COLORS)] for class_id in class_ids]
    marks = list(zip(inside.reshape(-1, 4).tolist(), captions, colors, strict=True))[::-1]
    for at, (corners, _, color) in enumerate(marks):
        if turned is None:
            pen.rectangle(corners, outline=color, width=line)
        else:
            outline = _near(picture, turned[-1 - at])
            pen.line([*outline, *outline[:2]], color, line, "curve")
            corners[:2] = min(outline, key=lambda point: point[1])  # the caption goes by the highest corner
    for corners, caption, color in marks:
        *_, width, height = (edge + 2 * line for edge in pen.textbbox((0, 0), caption, letters))
        left, top = max(0, min(corners[0], picture.width - width)), max(0, corners[1] - height)
        pen.rectangle((left, top, left + width, top + height), fill=color)
        pen.text((left + line, top + line), caption, "white", letters)
