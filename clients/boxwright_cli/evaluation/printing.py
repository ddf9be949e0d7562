"""Show the figures in a terminal, or as JSON."""

import json
import math
from collections.abc import Mapping
from typing import Any

from rich.console import Console

from boxwright.core.call_warnings import CallWarning
from boxwright.core.validation import as_mapping
from boxwright.evaluation.records import BestF1
from boxwright.evaluation.summary import ImageFigures, Summary
from boxwright_cli.evaluation.comparison import Comparison
from boxwright_cli.evaluation.outcome import Outcome
from boxwright_cli.terminal import escape_controls, text_table

_AVERAGES = ("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large", "AR")

Rows = list[list[str]]
"""A table's headings, and then its rows."""
_Averages = Mapping[str, float | None]


def _list_averages(outcome: Outcome) -> dict[str, _Averages]:
    return {"boxes": {name: getattr(outcome.summary, name) for name in _AVERAGES}, **outcome.shapes}


def _subtract(now: _Averages, before: _Averages) -> _Averages:
    return {name: None if one is None or (other := before[name]) is None else one - other for name, one in now.items()}


def tabulate_averages(outcome: Outcome, comparison: Comparison | None) -> Rows:
    def row(title: str, values: _Averages, form: str = ".4f") -> list[str]:
        return [title, *("-" if (value := values.get(name)) is None else format(value, form) for name in _AVERAGES)]

    rows, before = (
        [["", *(name.replace("AP_", "") for name in _AVERAGES)]],
        comparison and _list_averages(comparison.baseline),
    )
    for kind, values in _list_averages(outcome).items():
        rows.append(row(kind, values))
        if before and kind in before:
            rows += row("baseline", before[kind]), row("change", _subtract(values, before[kind]), "+.4f")
    return rows


def tabulate_classes(outcome: Outcome) -> Rows:
    rows = [["class", "true boxes", "AP", "AP50", "threshold", "precision", "recall"]]
    for one in outcome.summary.classes:
        at = outcome.advice.by_class[one.class_id]
        choice = [f"{at.threshold:g}", f"{at.precision:.3f}", f"{at.recall:.3f}"] if at else ["-"] * 3
        rows.append([str(one.label), f"{one.true_boxes:,}", f"{one.AP:.4f}", f"{one.AP50:.4f}", *choice])
    return rows


def tabulate_changes(comparison: Comparison) -> Rows:
    return [["class", "true boxes", "baseline AP", "AP", "change"]] + [
        [str(one.label), f"{one.true_boxes:,}", f"{one.baseline_AP:.4f}", f"{one.AP:.4f}", f"{one.change:+.4f}"]
        for one in comparison.classes
    ]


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


def write_options(options: Mapping[str, Any], *, as_toml: bool) -> str:
    """Return a line of a spec file. For these values, TOML's inline tables differ from JSON only in their signs."""
    key, sign = ("options", " = ") if as_toml else ('"options"', ": ")
    given = {name: value for name, value in options.items() if value is not None}
    return key + sign + json.dumps(given, ensure_ascii=False, separators=(", ", sign))


def print_outcome(outcome: Outcome, comparison: Comparison | None, options: str) -> None:
    summary, console = outcome.summary, Console(highlight=False, markup=False)

    def show(title: str, rows: Rows) -> None:
        if rows[1:]:
            console.print(*[title] * bool(title), text_table(rows[0], rows[1:]))

    show(outcome.scope, tabulate_averages(outcome, comparison))
    show("", tabulate_classes(outcome))
    console.print(f1_sentence(summary.best_f1))
    worst = [
        [one.name, "-" if one.loss is None else f"{one.loss:.2f}", *map(str, one[1:])] for one in summary.worst_images
    ]
    show(
        f"\n{worst_title(summary)}, counted at that threshold:", [["image", "loss", "found", "false", "missed"], *worst]
    )
    if comparison:
        show("Classes, beside the baseline:", tabulate_changes(comparison))
        worse = [list(map(str, one.values())) for one in _list_worse(outcome, comparison)]
        show("Images that got most worse:", [["image", "baseline errors", "errors"], *worse])
    print(f"To deploy those thresholds, put this in the spec:\n{escape_controls(options)}")


def _list_worse(outcome: Outcome, comparison: Comparison) -> list[dict[str, Any]]:
    before, now = comparison.baseline.images, outcome.images
    return [
        {"name": image.file_name, "baseline_errors": before[image].errors, "errors": now[image].errors}
        for image in comparison.images
    ]


def as_json(outcome: Outcome, comparison: Comparison | None = None) -> dict[str, Any]:
    summary, choices = outcome.summary, outcome.advice.by_class
    figures = vars(summary) | {
        "images_without_heads": len(outcome.coverage.left_out),
        "images_without_labels": len(outcome.coverage.unlabeled),
        "skipped_photos": [image.file_name for image in outcome.coverage.broken],
        "max_detections": outcome.settings.max_detections,
        "best_f1": summary.best_f1 and summary.best_f1._asdict(),
        "classes": [
            {name: value for name, value in one._asdict().items() if name != "precisions"}
            | {"deployed": (choice := choices[one.class_id]) and choice._asdict()}
            for one in summary.classes
        ],
        "worst_images": list(map(_describe_image, summary.worst_images)),
        **outcome.shapes,
        "options": outcome.advice.options,
        "pairing": {
            "rule": outcome.classes.rule,
            "category_ids": outcome.source.id_rule,
            "pairs": [pair._asdict() for pair in outcome.classes.pairs],
        },
        "warnings": outcome.notices,
    }
    if comparison:
        figures["baseline"] = as_json(comparison.baseline)
        figures["change"] = {
            **_subtract(_list_averages(outcome)["boxes"], _list_averages(comparison.baseline)["boxes"]),
            "classes": [one._asdict() for one in comparison.classes],
            "worse_images": _list_worse(outcome, comparison),
        }
    return figures


def escape_undecodable(value: Any) -> Any:
    """Spell out the bytes that are not text in some figures' strings, since JSON cannot hold every file's name."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, CallWarning):
        return CallWarning(value.code, escape_undecodable(value.message))
    if isinstance(value, dict):
        return {escape_undecodable(key): escape_undecodable(item) for key, item in value.items()}
    return list(map(escape_undecodable, value)) if isinstance(value, list) else value


def _describe_image(one: ImageFigures) -> dict[str, Any]:
    counts = {name: value for name, value in one._asdict().items() if name != "record"}
    return {"name": one.name, "loss": one.loss, "parts": one.record.parts and as_mapping(one.record.parts), **counts}
