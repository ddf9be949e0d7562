"""The report's pictures, as inline SVG and HTML."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from html import escape

import numpy as np
from PIL.Image import Image

from boxwright.core.tensors import Array
from boxwright.evaluation.records import FALSE, ImageRecord
from boxwright.evaluation.thresholds import Sweep
from boxwright_cli.evaluation.annotations.dataset import LabelledImage
from boxwright_cli.evaluation.confusion import NOTHING, Confusion
from boxwright_cli.terminal import escape_controls

_MAX_SIDE = 640  # of an embedded photo, and of the drawing's own coordinates
_MAX_BOXES = 100  # of each kind
_MAX_CLASSES, _OTHERS = 20, -2  # in the confusion matrix
_MAX_CAPTIONS = 12  # more would hide one another, and are shown only under the pointer


def text(value: object) -> str:
    """Escape a value for use as the text of an element or an attribute."""
    return escape(escape_controls(str(value)))


def curve(precisions: Sequence[float], *, with_axes: bool = False) -> str:
    """Draw precision against recall, in a square of side 100."""
    points = " ".join(f"{recall},{100 - 100 * precision:.1f}" for recall, precision in enumerate(precisions))
    marks = f'<polygon class="area" points="0,100 {points} 100,100"/><polyline class="line" points="{points}"/>'
    return _plot(marks, "Precision against recall", ("Recall", "Precision") if with_axes else None)


def threshold_curves(sweep: Sweep, best: float) -> str:
    """Draw precision, recall and F1 against the threshold, up to the highest that keeps anything."""
    marks, steps = f'<path class="best" d="M{100 * best:.1f} 0V100"/>', np.arange(0, 100.5, 0.5)
    kept = len(sweep.thresholds) - sweep.thresholds[::-1].searchsorted(steps / 100)
    for name, values in (("precision", sweep.precision), ("recall", sweep.recall), ("f1", sweep.f1)):
        points = (f"{x:g},{100 - 100 * values[count - 1]:.1f}" for x, count in zip(steps, kept, strict=True) if count)
        marks += f'<polyline class="line {name}" points="{" ".join(points)}"/>'
    return _plot(marks, "Precision, recall and F1 against the threshold", ("Threshold", ""))


def _plot(marks: str, title: str, axes: tuple[str, str] | None) -> str:
    marks = f'<path class="grid" d="M0 0H100V100H0ZM0 25H100M0 50H100M0 75H100M25 0V100M50 0V100M75 0V100"/>{marks}'
    if axes:
        for at in (0, 50, 100):
            marks += f'<text x="{at}" y="106">{at / 100:g}</text><text x="-5" y="{101.5 - at}">{at / 100:g}</text>'
        marks += (
            f'<text x="50" y="112">{axes[0]}</text><text transform="translate(-11 50) rotate(-90)">{axes[1]}</text>'
        )
    view = "-16 -3 120 118" if axes else "-1 -1 102 102"
    return f'<svg class="curve" viewBox="{view}" role="img" aria-label="{title}">{marks}</svg>'


def confusion_matrix(confusion: Confusion, labels: Sequence[str]) -> str:
    """Return a table with a row for each true class. Those with the fewest errors and objects are taken together."""
    weights, counts = Counter[int](), Confusion()
    for pair, count in confusion.items():
        weights.update(dict.fromkeys({*pair} - {NOTHING}, count * (1 if pair[0] == pair[1] or NOTHING in pair else 5)))
    names = {class_id: labels[class_id] for class_id, _ in weights.most_common(_MAX_CLASSES)}
    names |= ({_OTHERS: "(others)"} if len(weights) > len(names) else {}) | {NOTHING: "(nothing)"}
    for (true, found), count in confusion.items():
        counts[true if true in names else _OTHERS, found if found in names else _OTHERS] += count
    rows = ["<th></th>" + "".join(f"<th><span>{text(name)}</span></th>" for name in names.values())]
    for true, name in names.items():
        total, cells = sum(counts[true, found] for found in names), f"<td>{text(name)}</td>"
        for found in names:
            count, kind = counts[true, found], "found" if true == found else "missed" if found == NOTHING else "false"
            style = f'class="{kind}" style="--share: {15 + 70 * count // max(total, 1)}%"'
            cells += (
                f'<td {style} title="{text(name)} taken for {text(names[found])}">{count:,}</td>'
                if count
                else "<td></td>"
            )
        rows.append(cells)
    return f'<div class="scroll"><table class="confusion">{"".join(f"<tr>{row}</tr>" for row in rows)}</table></div>'


def scene(
    record: ImageRecord, image: LabelledImage, photo: Image | None, threshold: float, labels: Sequence[str]
) -> str:
    """Draw the detections that reach `threshold`, and the true boxes that they miss."""
    scale = _MAX_SIDE / max(image.width, image.height)
    size = f'width="{image.width * scale:.1f}" height="{image.height * scale:.1f}"'
    found, truth = record.above(threshold), record.truth
    kinds = {
        "crowd": truth[truth["ignored"]],
        "found": found[found["match"] >= 0],
        "missed": record.missed(threshold),
        "false": found[found["match"] == FALSE],
    }
    marks = [f'<rect class="blank" {size}/>' if photo is None else f'<image {size} href="{_embed_photo(photo)}"/>']
    marks += [_box(kind, row, scale, labels) for kind, rows in kinds.items() for row in rows[:_MAX_BOXES]]
    view = f"0 0 {image.width * scale:.1f} {image.height * scale:.1f}"
    style = "scene busy" if len(kinds["missed"]) + len(kinds["false"]) > _MAX_CAPTIONS else "scene"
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
    photo.thumbnail((_MAX_SIDE, _MAX_SIDE))
    photo.save(file := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
