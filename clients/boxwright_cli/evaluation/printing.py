"""Show the figures in a terminal, or as JSON."""

import math
from typing import Any

from rich.console import Console

from boxwright.base.fields import as_mapping
from boxwright.evaluation.records import BestF1, ImageFigures
from boxwright_cli.evaluation.run import Outcome
from boxwright_cli.terminal import text_table
from boxwright_client import Summary

_AVERAGES = ("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large", "AR")


def averages(summary: Summary) -> dict[str, str]:
    values = {name.replace("_", " "): getattr(summary, name) for name in _AVERAGES}
    return {name: "-" if value is None else f"{value:.4f}" for name, value in values.items()}


def f1_sentence(best: BestF1 | None) -> str:
    if best is None:
        return "No detection matches a true box."
    threshold = math.floor(best.threshold * 1e4) / 1e4  # rounding up would lose the box that is on it
    return (
        f"The best F1 is {best.f1:.3f}, at threshold {threshold:g}, with precision {best.precision:.3f} and "
        f"recall {best.recall:.3f}."
    )


def worst_title(summary: Summary) -> str:
    return f"Images with the {'most errors' if summary.mean_loss is None else 'highest loss'}"


def print_outcome(outcome: Outcome) -> None:
    summary, console = outcome.summary, Console(highlight=False, markup=False)
    console.print(outcome.scope)
    console.print(text_table(["", *averages(summary)], [["all", *averages(summary).values()]]))
    if summary.classes:
        rows = [[str(one.label), f"{one.true_boxes:,}", f"{one.AP:.4f}", f"{one.AP50:.4f}"] for one in summary.classes]
        console.print(text_table(["class", "true boxes", "AP", "AP50"], rows))
    console.print(f1_sentence(summary.best_f1))
    if summary.worst_images:
        console.print(f"\n{worst_title(summary)}, counted at that threshold:")
        rows = [
            [one.name, "-" if one.loss is None else f"{one.loss:.2f}", *map(str, one[1:])]
            for one in summary.worst_images
        ]
        console.print(text_table(["image", "loss", "found", "false", "missed"], rows))


def as_json(outcome: Outcome) -> dict[str, Any]:
    summary = outcome.summary
    return vars(summary) | {
        "images_without_heads": outcome.without_heads,
        "best_f1": summary.best_f1 and summary.best_f1._asdict(),
        "classes": [
            {name: value for name, value in one._asdict().items() if name != "precisions"} for one in summary.classes
        ],
        "worst_images": list(map(_image, summary.worst_images)),
        "warnings": outcome.notices,
    }


def _image(one: ImageFigures) -> dict[str, Any]:
    counts = {name: value for name, value in one._asdict().items() if name != "record"}
    return {"name": one.name, "loss": one.loss, "parts": one.record.parts and as_mapping(one.record.parts), **counts}
