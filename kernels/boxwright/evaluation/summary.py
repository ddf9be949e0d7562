"""Work out the figures for some images' records."""

from collections.abc import Mapping, Sequence

import numpy as np

from boxwright.core.tensors import Array
from boxwright.evaluation.coco import ClassCurves, class_curves
from boxwright.evaluation.records import ClassFigures, ImageFigures, ImageRecord, Summary
from boxwright.evaluation.thresholds import Sweep


def summarize(
    scored: Sequence[ImageRecord], deployed: Sequence[ImageRecord], labels: Mapping[int, str], worst: int
) -> Summary:
    """AP comes from `scored`, and all else from `deployed`. They are the same images, perhaps under other options."""
    curves = list(class_curves(scored))
    losses = [record.loss for record in deployed if record.loss is not None]
    best = Sweep.of(deployed).choose()
    images = [ImageFigures.of(record, best.threshold if best else 0) for record in deployed]
    images.sort(key=lambda one: (-(one.loss or 0), -one.errors))
    return Summary(
        images=len(scored),
        true_boxes=sum(one.true_boxes for one in curves),
        **average(curves),
        best_f1=best,
        mean_loss=sum(losses) / len(losses) if losses else None,
        classes=tuple(_describe_class(one, labels.get(one.class_id)) for one in curves),
        worst_images=tuple(images[:worst]),
    )


def average(curves: Sequence[ClassCurves]) -> dict[str, float | None]:
    """Return COCO's averages over classes. Only boxes have those by size."""
    precision = np.array([one.precision for one in curves]) if curves else np.empty((0, 10, 101, 4))
    sizes = zip(("AP_small", "AP_medium", "AP_large"), np.moveaxis(precision, -1, 0)[1:], strict=False)
    return {
        "AP": _mean(precision[..., 0]),
        "AP50": _mean(precision[:, 0, :, 0]),
        "AP75": _mean(precision[:, 5, :, 0]),
        **{name: _mean(values) for name, values in sizes},
        "AR": _mean(np.array([one.recall[:, 0] for one in curves])),
    }


def _describe_class(curves: ClassCurves, label: str | None) -> ClassFigures:
    precision = curves.precision[..., 0]
    averages = float(precision.mean()), float(precision[0].mean())
    return ClassFigures(curves.class_id, label, curves.true_boxes, *averages, tuple(precision[0].tolist()))


def _mean(values: Array) -> float | None:
    known = values[values >= 0]
    return float(known.mean()) if known.size else None
