"""Pair a dataset's categories with a detector's classes. What would be a guess is rejected."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import BadArgumentError, describe_value
from boxwright.datasets.dataset import Category, Dataset, Id, UnclearError, is_number
from boxwright.specs.spec import Spec

Rule = Literal["stated", "name", "order", "id", "elimination"]
"""How a category found its class."""

StatedPairs = Mapping[Category, str]
"""For some categories, the label or the class number that the caller says each one has."""

_RULE_TEXTS: dict[Rule, str] = {
    "stated": "as stated",
    "name": "by name",
    "order": "in order of id",
    "id": "by id",
    "elimination": "by elimination",
}
_DARKNET_NAMES = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}
"""Where Darknet's names differ from COCO's. Its `pottedplant` and `diningtable` only lack a space."""
_MAX_NAMES_SHOWN = 5


class Pair(NamedTuple):
    """A category, and the class that stands for it."""

    category_id: Id
    category: str | None
    class_id: int
    label: str | None
    by: Rule


class Pairing(NamedTuple):
    """The class of each category that has one. Several categories may share a class."""

    pairs: Sequence[Pair]
    labels: list[str]
    """For each class id, what to call it in figures: its category's name, where it has one."""
    spec_labels: Sequence[str]
    """For each class id, what a spec's options call it. It is empty if they have only its number."""

    @property
    def class_of(self) -> dict[Id, int]:
        """Each paired category's class, by the category's id."""
        return {pair.category_id: pair.class_id for pair in self.pairs}

    @property
    def rule(self) -> str:
        """The rules that were used, in words such as "by name, and then by elimination"."""
        used = {pair.by for pair in self.pairs} or {"id"}
        return ", and then ".join(text for rule, text in _RULE_TEXTS.items() if rule in used)

    @property
    def warnings(self) -> list[CallWarning]:
        """A warning if a category was paired with a label of another name."""
        pair = next((pair for pair in self.pairs if pair.by == "elimination" and pair.label), None)
        if not pair:
            return []
        names = f"{describe_value(pair.category or pair.category_id)}, is paired with {describe_value(pair.label)}"
        return [CallWarning("names_differ", f"The one category left, {names}, which is the one label left.")]


def pair_classes(spec: Spec, dataset: Dataset, stated: StatedPairs) -> Pairing:
    """Pair what the caller stated, and then equal names. Order counts only where one side has no names.

    A stated pair whose label this spec lacks is passed over, since it may be meant for another detector.

    Raises:
        UnclearError: If a category that has objects is left without a class.
    """
    class_ids = [class_id for class_id in range(spec.num_classes) if class_id != spec.head_layout.background]
    spec_labels = {class_id: spec.labels[class_id] for class_id in class_ids} if spec.labels else {}
    paired: dict[Category, tuple[int, Rule]] = {}
    for category, class_id in _find_stated(stated, spec_labels, class_ids):
        paired[category] = (class_id, "stated")
    for fold in (str, fold_name):
        for category, class_id in _match_names(dataset.categories, spec_labels, fold):
            paired.setdefault(category, (class_id, "name"))

    used = dataset.find_used_categories()
    unpaired = [category for category in dataset.categories if category.id in used and category not in paired]
    if unpaired or not (paired or used):
        class_of = {category: class_id for category, (class_id, _) in paired.items()}
        rest, rule = _pair_the_rest(dataset, class_ids, class_of, has_labels=bool(spec_labels))
        if unpaired and not rest:
            free = [class_id for class_id in class_ids if class_id not in class_of.values()]
            raise _unpaired_error(unpaired, [spec_labels.get(class_id, str(class_id)) for class_id in free])
        paired |= {category: (class_id, rule) for category, class_id in rest.items()}

    pairs = []
    labels = list(spec.labels or map(str, range(spec.num_classes)))
    for category, (class_id, rule) in paired.items():
        pairs.append(Pair(category.id, category.name, class_id, spec_labels.get(class_id), rule))
        labels[class_id] = category.name or labels[class_id]
    return Pairing(pairs, labels, spec.labels or ())


def fold_name(name: str) -> str:
    """Return what is left of a class's name without its case, its spaces and Darknet's spelling."""
    folded = re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())
    return _DARKNET_NAMES.get(folded, folded)


def list_leaf_categories(dataset: Dataset) -> list[Category]:
    """Return the categories without the empty parent that Roboflow adds, for which no detector has a class."""
    used = dataset.find_used_categories()
    parents = {category.parent for category in dataset.categories if category.parent != category.name}
    return [category for category in dataset.categories if category.id in used or category.name not in parents]


def _find_stated(
    stated: StatedPairs, labels: Mapping[int, str], class_ids: Sequence[int]
) -> Iterator[tuple[Category, int]]:
    """What is one class's label and another's number is read as the label."""
    for category, label in stated.items():
        by_label = [class_id for class_id in labels if labels[class_id] == label]
        by_number = [class_id for class_id in class_ids if str(class_id) == label]
        if len(by_label) > 1:
            message = f"Several classes have the label {describe_value(label)}, so pair one by its number."
            raise UnclearError(message, "pairs")
        for class_id in by_label or by_number:
            yield category, class_id


def _match_names(
    categories: Sequence[Category], labels: Mapping[int, str], fold: Callable[[str], str]
) -> Iterator[tuple[Category, int]]:
    """Yield each category whose folded name is that of exactly one class."""
    by_name = defaultdict(list)
    for class_id, label in labels.items():
        by_name[fold(label)].append(class_id)
    for category in categories:
        class_ids = by_name[fold(category.name)] if category.name else []
        if len(class_ids) == 1:
            yield category, class_ids[0]


def _pair_the_rest(
    dataset: Dataset, class_ids: list[int], paired: dict[Category, int], *, has_labels: bool
) -> tuple[dict[Category, int], Rule]:
    """Return a class for every category that is left, or for none if that would be a guess."""
    numbers_may_decide = not paired and all(is_number(category.id) for category in dataset.categories)
    is_nameless = dataset.format == "yolo" or not has_labels  # VOC's names may be the numbers of unnamed classes.
    if numbers_may_decide and is_nameless and not dataset.declares_categories:
        return _pair_by_id(dataset.categories, class_ids), "id"

    choices = (dataset.categories, list_leaf_categories(dataset))
    categories = next((choice for choice in choices if len(choice) == len(class_ids)), ())
    rest = [category for category in categories if category not in paired]
    free = sorted(set(class_ids) - set(paired.values()))
    if numbers_may_decide and dataset.declares_categories and not has_labels:
        return dict(zip(rest, free, strict=False)), "order"
    if len(rest) == 1 and len(free) == 1:
        return {rest[0]: free[0]}, "elimination"
    return {}, "elimination"


def _pair_by_id(categories: Sequence[Category], class_ids: list[int]) -> dict[Category, int]:
    highest = max((int(category.id) for category in categories), default=-1)
    if highest >= len(class_ids):
        raise BadArgumentError(f"The labels have class {highest}, but the detector has {len(class_ids)} classes.")
    return {category: class_ids[int(category.id)] for category in categories}


def _unpaired_error(unpaired: list[Category], free_labels: list[str]) -> UnclearError:
    """The examples leave each label open, since to fill them in by order would be the same guess."""
    names = [category.display_name for category in unpaired]
    message = f"The spec has no label {_list_names(names)}."
    if free_labels:
        message += f" Its classes without a category are {_list_names(free_labels)}."
    message += " Give the spec labels with the annotations' names, or pair each with a label or a class number."
    return UnclearError(message, "pairs", [f"{name}=LABEL" for name in names[:_MAX_NAMES_SHOWN]])


def _list_names(names: list[str]) -> str:
    shown = ", ".join(map(describe_value, names[:_MAX_NAMES_SHOWN]))
    num_hidden = len(names) - _MAX_NAMES_SHOWN
    return f"{shown} and {num_hidden:,} more" if num_hidden > 0 else shown
