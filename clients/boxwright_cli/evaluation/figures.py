"""The report's pictures, as inline SVG."""

import base64
import io
from collections.abc import Sequence
from html import escape

import numpy as np
from PIL.Image import Image

from boxwright.base.arrays import Array
from boxwright.evaluation.records import FALSE, ImageRecord
from boxwright_cli.evaluation.annotations import CocoImage
from boxwright_cli.terminal import escape_controls

_LONGEST_SIDE = 640  # of an embedded photo, and of the drawing's own coordinates
_MOST_BOXES = 100  # of each kind
_MOST_CAPTIONS = 12  # more would hide one another, and are shown only under the pointer


def text(value: object) -> str:
    """Escape a value for use as the text of an element or an attribute."""
    return escape(escape_controls(str(value)))


def curve(precisions: Sequence[float], *, with_axes: bool = False) -> str:
    """Draw precision against recall, in a square of side 100."""
    points = " ".join(f"{recall},{100 - 100 * precision:.1f}" for recall, precision in enumerate(precisions))
    marks = [
        '<path class="grid" d="M0 0H100V100H0ZM0 25H100M0 50H100M0 75H100M25 0V100M50 0V100M75 0V100"/>',
        f'<polygon class="area" points="0,100 {points} 100,100"/><polyline class="line" points="{points}"/>',
    ]
    if with_axes:
        marks += [f'<text x="{at}" y="106">{at / 100:g}</text>' for at in (0, 50, 100)]
        marks += [f'<text x="-5" y="{101.5 - at}">{at / 100:g}</text>' for at in (0, 50, 100)]
        marks += ['<text x="50" y="112">Recall</text><text transform="translate(-11 50) rotate(-90)">Precision</text>']
    view = "-16 -3 120 118" if with_axes else "-1 -1 102 102"
    return (
        f'<svg class="curve" viewBox="{view}" role="img" aria-label="Precision against recall">{"".join(marks)}</svg>'
    )


def scene(record: ImageRecord, image: CocoImage, photo: Image | None, threshold: float, labels: Sequence[str]) -> str:
    """Draw the detections that reach `threshold`, and the true boxes that they miss."""
    scale = _LONGEST_SIDE / max(image.width, image.height)
    size = f'width="{image.width * scale:.1f}" height="{image.height * scale:.1f}"'
    found, truth = record.above(threshold), record.truth
    missed = ~truth["crowd"] & ~np.isin(np.arange(len(truth)), found["match"])
    kinds = {
        "crowd": truth[truth["crowd"]],
        "found": found[found["match"] >= 0],
        "missed": truth[missed],
        "false": found[found["match"] == FALSE],
    }
    marks = [f'<rect class="blank" {size}/>' if photo is None else f'<image {size} href="{_embed_photo(photo)}"/>']
    marks += [_box(kind, row, scale, labels) for kind, rows in kinds.items() for row in rows[:_MOST_BOXES]]
    view = f"0 0 {image.width * scale:.1f} {image.height * scale:.1f}"
    style = "scene busy" if len(kinds["missed"]) + len(kinds["false"]) > _MOST_CAPTIONS else "scene"
    return f'<svg class="{style}" viewBox="{view}" role="img" aria-label="{text(record.name)}">{"".join(marks)}</svg>'


def _box(kind: str, row: Array, scale: float, labels: Sequence[str]) -> str:
    x1, y1, x2, y2 = (row["box"] * scale).tolist()
    caption = text(labels[int(row["class_id"])]) + (f" {row['score']:.2f}" if kind in ("found", "false") else "")
    return (
        f'<g class="{kind}"><title>{kind}: {caption}</title>'
        f'<rect x="{x1:.1f}" y="{y1:.1f}" width="{max(x2 - x1, 0):.1f}" height="{max(y2 - y1, 0):.1f}"/>'
        f'<text x="{max(x1, 0) + 2:.1f}" y="{max(y1 - 4, 14):.1f}">{caption}</text></g>'
    )


def _embed_photo(photo: Image) -> str:
    photo.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    photo.save(file := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
