"""Guess at rows whose boxes the graph has decoded, in several heads or in unusual columns: `table` and the DETRs."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from boxwright.core.images import Size, size_text
from boxwright.core.tensors import Array, stored_values
from boxwright.inspection.evidence import Guess, Tensors, are_whole, classes_text, match_samples, within_unit
from boxwright.inspection.rows import MAX_FINISHED, find_size
from boxwright.postprocess.checks.findings import MAX_OFFSET
from boxwright.postprocess.score_filter import PROBABILITY_SLACK
from boxwright.specs.families.common import Columns
from boxwright.specs.families.decoded import RtDetr
from boxwright.specs.matching import squeeze

Values = dict[str, Array]
"""By column, `[rows, width]` for the first image's real rows."""

_ONE_HEAD = ["image", "box", "class_id", "score"], ["image", "class_id", "score", "box"], ["box", "score", "class_id"]
_FINISHED = [["box", "score", "class_id"]]
_QUERIES = (100, 200, 300, 900)


def guesses(tensors: Tensors, size: Size | None) -> Iterator[Guess]:
    for columns, classes in _propose_columns(tensors):
        values = _read_columns(columns, classes, tensors)
        if not values or not _are_plausible(values):
            continue
        if columns == _FINISHED and _are_centered_queries(values["box"]):
            yield _guess_finished_queries(size)
        elif "class_id" not in values or _are_corners(values["box"]):
            yield from filter(None, [_describe(columns, classes, values, tensors, size)])


def _propose_columns(tensors: Tensors) -> Iterator[tuple[Columns, int | None]]:
    """Yield columns that the tensors' sizes allow, and the number of classes if they show it."""
    shapes = [stored_values(tensor).shape for tensor in tensors]
    sizes = list(map(math.prod, shapes))
    if len(shapes) == 1:
        yield from (([own], None) for own in _ONE_HEAD)
        axes = squeeze(shapes[0])
        if len(axes) == 2 and axes[0] in _QUERIES and axes[1] > 4:
            yield [["box", "class_scores"]], axes[1] - 4
    elif len({shape[1:] for shape in shapes}) == 1 and len(shapes[0]) == 2 and shapes[0][1] > 5:
        yield [["box", "skip", "class_scores"]], shapes[0][1] - 5
    elif len(shapes) == 2 and all(sizes):
        yield [["box"], ["class_scores"]], 4 * sizes[1] // sizes[0]
        yield [["class_scores"], ["box"]], 4 * sizes[0] // sizes[1]
        yield [["box", "score"], ["class_id"]], None
    elif len(shapes) in (3, 4):
        by_size = sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)
        for others in (["score", "class_id"], ["class_id", "score"]):
            names = dict(zip(by_size, ["box", *others, "count"], strict=False))
            yield [[names[at]] for at in range(len(names))], None


def _read_columns(columns: Columns, classes: int | None, tensors: Tensors) -> Values | None:
    fields = {"family": "table", "input_size": {"height": 1, "width": 1}, "num_classes": classes or 1}
    if classes == 0 or not (found := match_samples({**fields, "columns": columns}, tensors)):
        return None
    layout, samples = found
    level = layout.levels[0]
    spans = {"box": level.box, "score": level.classes, "class_id": level.class_id, "image": layout.image}
    values: dict[str, Any] = {name: samples[span.head].read_rows(span) for name, span in spans.items() if span}
    if any(one is None for one in values.values()) or samples[level.box.head].is_unscaled:
        return None
    end = len(values["box"])
    if layout.count:
        if (counts := samples[layout.count.head].read_rows(layout.count)) is None or not _are_ids(counts, end):
            return None
        end = int(counts.item())
    if layout.image:
        end = int(np.append(values["image"] == -1, True).argmax())
    return {name: one[:end] for name, one in values.items()} if end else None


def _are_ids(values: Array, most: float = math.inf) -> bool:
    return are_whole(values) and bool(((values >= -1) & (values <= most)).all())


def _are_plausible(values: Values) -> bool:
    if "class_id" not in values:
        boxes = values["box"]
        last_class = values["score"][:, -1]
        ends_in_ids = values["score"].shape[1] == 2 and last_class.size in _QUERIES and not (last_class % 1).any()
        return bool(boxes.any() and (boxes[:, 2:] >= 0).mean() > 0.95 and not ends_in_ids)
    class_ids = values["class_id"]
    scores = values["score"]
    if not (_are_ids(class_ids) and _are_ids(values.get("image", class_ids)) and within_unit(scores, 0.01)):
        return False
    return bool(np.abs(class_ids - class_ids.round()).max() <= np.abs(scores - scores.round()).max())


def _are_centered_queries(boxes: Array) -> bool:
    """Whether `[rows, 4]` boxes are as many as a DETR's queries, and are centers and sizes in fractions."""
    are_fractions = within_unit(boxes, PROBABILITY_SLACK)
    return len(boxes) in _QUERIES and are_fractions and _find_format(boxes, normalized=True) == "cxcywh"


def _guess_finished_queries(size: Size | None) -> Guess:
    """Describe the export of Ultralytics' RT-DETR that has picked each query's class."""
    reason = "Each row has a center and a size in fractions, a score and a class, as Ultralytics' RT-DETR gives."
    guess = Guess.of("table", size, None, None, reason)
    guess.points += 6.5
    guess.fields |= {
        "columns": [list(own) for own in _FINISHED],
        "box_format": "cxcywh",
        "normalized": True,
        "resize": "stretch",
        "options": {"nms": "none"},
        "preprocessing": dict(RtDetr.family_preprocessing),
    }
    return guess


def _are_corners(boxes: Array) -> bool:
    return bool((boxes[:, 2:] >= boxes[:, :2]).mean() > 0.97)


def _describe(
    columns: Columns, classes: int | None, values: Values, tensors: Tensors, size: Size | None
) -> Guess | None:
    boxes = values["box"]
    names = [name for own in columns for name in own]
    normalized = bool(np.median(np.abs(boxes)) <= 1 and np.abs(boxes).max() < 8)
    box_format = "cxcywh" if "skip" in names else _find_format(boxes, normalized)
    is_finished = "class_id" in names and (len(boxes) <= MAX_FINISHED or "count" in names or "image" in names)
    if columns == _FINISHED and is_finished:
        return None  # that is `end_to_end`
    scoring = _find_scoring(values["score"]) if classes else {}
    has_queries = normalized and box_format == "cxcywh" and len(boxes) in _QUERIES and "skip" not in names
    is_order_lost = columns[0] == ["box"] and classes == 4  # the presets would take the first head for the logits
    if classes and has_queries and not is_order_lost:
        detr = _guess_detr(classes, len(boxes), len(columns), scoring, size)
        if detr:
            return detr
    if len(columns) == 1 and "class_scores" in names and ("skip" not in names or scoring or not normalized):
        return None
    if not (size or normalized or is_finished or len(columns) < len(tensors)):
        size = (find_size(len(boxes), (1, 3), None, boxes) or (0, None))[1]
    held = "; ".join(", ".join(own) for own in columns)
    guess = Guess.of("table", size, classes, None, f"The values are those of decoded rows that hold {held}.")
    guess.points += 6.5 if "class_id" in names else 4
    if not normalized and len(boxes) > MAX_FINISHED and np.quantile(boxes, 0.9) < MAX_OFFSET:
        guess.weigh(-2, "The boxes are too small for pixels, so they are codes.")
    guess.fields |= {"columns": [list(own) for own in columns], **scoring}
    if "count" in names and normalized and stored_values(tensors[names.index("count")]).dtype.kind == "f":
        box_format = "yxyx"
        guess.weigh(0, "TensorFlow's graphs end so, and put y before x.")
    else:
        guess.caveats.append("Check box_format, since no tensor shows whether x or y comes first.")
    if box_format != "xyxy":
        guess.fields["box_format"] = box_format
    if normalized:
        guess.fields |= {"normalized": True, "resize": "stretch"}
    if is_finished or (has_queries and scoring):
        guess.fields["options"] = {"nms": "none"}
    if size and not normalized:
        guess.weigh(0, f"The input is taken to be {size_text(size)}.")
    return guess


def _find_format(boxes: Array, normalized: bool) -> str:
    """Return corners if they are in order, or else the format in which the boxes stray less outside the input."""
    if _are_corners(boxes):
        return "xyxy"
    points, sides = boxes[:, :2], boxes[:, 2:]
    extent = 1 if normalized else (points + sides / 2).max(axis=0)

    def stray(before: float) -> float:
        return float((before * sides - points).clip(0).mean() + (points + (1 - before) * sides - extent).clip(0).mean())

    return "xywh" if stray(0) < stray(0.5) / 2 else "cxcywh"


def _find_scoring(scores: Array) -> dict[str, Any]:
    """Return the activation and the background that `[rows, C]` values show."""
    are_logits, winners = not within_unit(scores, PROBABILITY_SLACK / 2), scores.argmax(axis=1)
    may_have_background = scores.shape[1] > 1 and (are_logits or np.abs(scores.sum(axis=1) - 1).max() < 0.05)
    for background in (0, -1) if may_have_background else ():
        if (winners == background % scores.shape[1]).mean() > 0.6 and np.median(scores[:, background]) > 0:
            return {"background_class": background} | ({"score_activation": "softmax"} if are_logits else {})
    return {"score_activation": "sigmoid"} if are_logits else {}


def _guess_detr(classes: int, queries: int, heads: int, scoring: dict[str, Any], size: Size | None) -> Guess | None:
    if heads == 2 and scoring == {"background_class": -1, "score_activation": "softmax"}:
        name, family, rule = "detr", "table", "The last class wins most of them, as a background does under a softmax."
    elif scoring == ({"score_activation": "sigmoid"} if heads == 2 else {}):
        name, family, rule = "rtdetr", "rtdetr", "No background class wins most of them."
    else:
        return None
    reason = f"Each of {queries} queries has a centre and a size in fractions, and {classes_text(classes)}. {rule}"
    guess = Guess.of(family, size, classes, None, reason)
    guess.fields["preset"], guess.missing = name, []  # fractions of a stretched image need no input size
    guess.points += 4
    return guess
