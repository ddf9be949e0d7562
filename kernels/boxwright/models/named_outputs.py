"""Specs for files with no description, whose inputs and outputs have names that only one published pipeline uses."""

from collections.abc import Sequence

from boxwright.models.descriptions import Fields, reject_other_outputs
from boxwright.runtimes.model import ModelFile, Shape
from boxwright.specs.families.decoded import MAX_NAMED_CLASSES
from boxwright.specs.spec import PIXELS_FIELD

PRESETS = ("rfdetr",)
"""The presets that such names may imply."""

_RTDETR_COLUMNS = {"labels": "class_id", "boxes": "box", "scores": "score"}
_RFDETR_COLUMNS = {"dets": "box", "labels": "class_scores"}


def recognizes(model: ModelFile) -> bool:
    """Return whether the model has the names of RT-DETR's own export, which D-FINE and DEIM share, or RF-DETR's."""
    return _is_rtdetr(model) or _is_rfdetr(model)


def describe(model: ModelFile, shapes: Sequence[Shape]) -> Fields:
    """Return the fields that the names imply, for a model whose outputs have these shapes."""
    column_of_name = _RTDETR_COLUMNS if _is_rtdetr(model) else _RFDETR_COLUMNS
    reject_other_outputs(model.output_names, list(column_of_name))
    columns = [[column_of_name[name]] for name in model.output_names]
    if not _is_rtdetr(model):
        return {"preset": "rfdetr", "columns": columns, "num_classes": shapes[columns.index(["class_scores"])][-1]}
    return {
        "family": "table",
        "columns": columns,
        "num_classes": MAX_NAMED_CLASSES,  # Nothing shows how many there are, so any class id is let through.
        "resize": "stretch",
        "options": {"nms": "none"},
        "preprocessing": {"color_order": "rgb", "std": 255, "interpolation": "pillow_linear"},
        "assumed": [PIXELS_FIELD],  # DEIMv2's larger models take ImageNet's mean and std.
    }


def _is_rtdetr(model: ModelFile) -> bool:
    return "orig_target_sizes" in model.other_inputs and _RTDETR_COLUMNS.keys() <= set(model.output_names)


def _is_rfdetr(model: ModelFile) -> bool:
    """MMDeploy uses these names too, for rows with a score and for `[N, K]` class ids."""
    shapes = dict(zip(model.output_names, model.output_shapes, strict=True))
    return [len(shapes.get(name, ())) for name in _RFDETR_COLUMNS] == [3, 3] and shapes["dets"][2] in (4, None)
