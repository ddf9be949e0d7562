"""Pair the labels' categories with the detector's classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from boxwright import BadArgumentError
from boxwright.diagnosis.notices import Notice
from boxwright.errors import describe_value
from boxwright.specs.spec import Spec
from boxwright_cli.evaluation.annotations.coco import is_number
from boxwright_cli.evaluation.annotations.dataset import Category, Dataset, Id

_DARKNET = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}
"""Its other two, `pottedplant` and `diningtable`, only lack a space."""
_RULES = {"name": "by name", "order": "in order of id", "id": "by id", "elimination": "by elimination"}
_MOST_SHOWN = 5


class Pair(NamedTuple):
    category_id: Id
    category: str | None
    class_id: int
    label: str | None
    by: Literal["name", "order", "id", "elimination"]


class Classes(NamedTuple):
    pairs: Sequence[Pair]
    labels: list[str]
    """For each class id: its category's name, where it has one."""

    @property
    def of_category(self) -> dict[Id, int]:
        return {pair.category_id: pair.class_id for pair in self.pairs}

    @property
    def rule(self) -> str:
        used = {pair.by for pair in self.pairs} or {"id"}
        return ", and then ".join(words for by, words in _RULES.items() if by in used)

    @property
    def notices(self) -> list[Notice]:
        unlike = [pair for pair in self.pairs if pair.by in ("order", "elimination") and pair.label]
        shown = _list([f"{describe_value(pair.category)} with {describe_value(pair.label)}" for pair in unlike])
        return [Notice("names_differ", f"Categories are paired with labels of other names: {shown}.")] * bool(unlike)


def fold_name(name: str) -> str:
    """Return what is left of a class's name without its case, its spaces and Darknet's spelling."""
    folded = re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())
    return _DARKNET.get(folded, folded)


def pair_classes(spec: Spec, dataset: Dataset) -> Classes:
    """Names that match always win, since the order of a file's categories need not be the detector's."""
    class_ids = [at for at in range(spec.num_classes) if at != spec.head_layout.background]
    own, used = {at: spec.labels[at] for at in class_ids} if spec.labels else {}, dataset.used

    def pair(category: Category, class_id: int, by: Literal["name", "order", "id", "elimination"]) -> Pair:
        return Pair(category.id, category.name, class_id, own.get(class_id), by)

    named = _match_names(dataset.categories, own, fold_name) | _match_names(dataset.categories, own, str)
    pairs = [pair(category, named[category], "name") for category in dataset.categories if category in named]
    strangers = [one for one in dataset.categories if one not in named and one.id in used]
    if strangers and not dataset.lists_all and all(is_number(one.id) for one in dataset.categories) and not named:
        if (highest := max(int(one.id) for one in strangers)) >= len(class_ids):
            raise BadArgumentError(f"The labels have class {highest}, but the detector has {len(class_ids)} classes.")
        pairs = [pair(one, class_ids[int(one.id)], "id") for one in strangers]
    elif strangers or not (named or used):
        rest, by = _pair_the_rest(dataset, class_ids, named)
        if strangers and not rest:
            raise _refuse(
                strangers, [label for at, label in own.items() if at not in named.values()], dataset, class_ids
            )
        pairs += [pair(category, class_id, by) for category, class_id in rest.items()]
    labels = list(spec.labels or map(str, range(spec.num_classes)))
    for one in pairs:
        labels[one.class_id] = one.category or labels[one.class_id]
    return Classes(pairs, labels)


def _match_names(
    categories: Sequence[Category], labels: dict[int, str], fold: Callable[[str], str]
) -> dict[Category, int]:
    by_name = defaultdict(list)
    for class_id, label in labels.items():
        by_name[fold(label)].append(class_id)
    return {one: found[0] for one in categories if one.name and len(found := by_name[fold(one.name)]) == 1}


def _pair_the_rest(
    dataset: Dataset, class_ids: list[int], named: dict[Category, int]
) -> tuple[dict[Category, int], Literal["order", "elimination"]]:
    """That takes as many categories as classes, and names that either say nothing or mostly agree."""
    used, parents = dataset.used, {one.parent for one in dataset.categories if one.parent != one.name}
    leaves = [one for one in dataset.categories if one.id in used or one.name not in parents]  # Roboflow adds a parent
    categories = next((some for some in (dataset.categories, leaves) if len(some) == len(class_ids)), ())
    rest, free = [one for one in categories if one not in named], sorted(set(class_ids) - set(named.values()))
    if len(rest) != len(free) or (named and 2 * len(rest) > len(categories)):
        return {}, "order"
    in_order = dict(zip(categories, class_ids, strict=False))
    has_order = dataset.lists_all and all(is_number(one.id) for one in categories)
    if has_order and all(in_order[one] == named[one] for one in categories if one in named):
        return {one: in_order[one] for one in rest}, "order"
    return dict(zip(rest, free, strict=True)) if len(rest) == 1 else {}, "elimination"


def _refuse(strangers: list[Category], free: list[str], dataset: Dataset, class_ids: list[int]) -> BadArgumentError:
    names = _list([describe_value(one.name) for one in strangers])
    counts = f"The annotations have {len(dataset.categories)} categories, and the detector has {len(class_ids)} classes"
    spare = f" Its labels without a category are {_list(list(map(describe_value, free)))}." if free else ""
    return BadArgumentError(f"{counts}. The spec has no label {names}.{spare} Give the spec labels with those names.")


def _list(items: list[str]) -> str:
    return ", ".join(items[:_MOST_SHOWN]) + (f" and {len(items) - _MOST_SHOWN:,} more" if items[_MOST_SHOWN:] else "")
