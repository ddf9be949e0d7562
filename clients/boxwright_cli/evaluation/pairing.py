"""Pair the labels' categories with the detector's classes."""

import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from boxwright import BadArgumentError
from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import describe_value, suggest_name
from boxwright.specs.spec import Spec
from boxwright_cli.evaluation.annotations.coco import is_number
from boxwright_cli.evaluation.annotations.dataset import Category, Dataset, Id

Rule = Literal["stated", "name", "order", "id", "elimination"]
StatedPairs = Mapping[Category, str]
"""From `--pair`: what the source calls each of some categories."""

_DARKNET = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}
"""Its other two, `pottedplant` and `diningtable`, only lack a space."""
_RULES: dict[Rule, str] = {
    "stated": "as stated",
    "name": "by name",
    "order": "in order of id",
    "id": "by id",
    "elimination": "by elimination",
}
_MAX_SHOWN = 5


class Pair(NamedTuple):
    category_id: Id
    category: str | None
    class_id: int
    label: str | None
    by: Rule


class Classes(NamedTuple):
    pairs: Sequence[Pair]
    labels: list[str]
    """For each class id: its category's name, where it has one."""
    spec_labels: Sequence[str]
    """For each class id, what a spec's options call it. It is empty if they have only its number."""

    @property
    def of_category(self) -> dict[Id, int]:
        return {pair.category_id: pair.class_id for pair in self.pairs}

    @property
    def rule(self) -> str:
        used = {pair.by for pair in self.pairs} or {"id"}
        return ", and then ".join(words for by, words in _RULES.items() if by in used)

    @property
    def notices(self) -> list[CallWarning]:
        pair = next((one for one in self.pairs if one.by == "elimination" and one.label), None)
        if not pair:
            return []
        names = f"{describe_value(pair.category or pair.category_id)}, is paired with {describe_value(pair.label)}"
        return [CallWarning("names_differ", f"The one category left, {names}, which is the one label left.")]


def fold_name(name: str) -> str:
    """Return what is left of a class's name without its case, its spaces and Darknet's spelling."""
    folded = re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())
    return _DARKNET.get(folded, folded)


def name_of(category: Category) -> str:
    return category.name or str(category.id)


def read_pairs(texts: Sequence[str], dataset: Dataset) -> StatedPairs:
    """Read each `CATEGORY=LABEL` of `--pair`. Either name may itself hold an equals sign."""
    pairs: dict[Category, str] = {}
    for text in texts:
        splits = [(text[: sign.start()], text[sign.end() :]) for sign in re.finditer("=", text)]
        found = {one: label for name, label in splits for one in dataset.categories if name_of(one) == name}
        if not found:
            hint = suggest_name(splits[0][0], map(name_of, dataset.categories)) if splits else ""
            rule = "must be a category of the annotations, an equals sign, and the detector's label or class number"
            raise BadArgumentError(f"--pair {rule}, not {describe_value(text)}.{hint}")
        for category, label in found.items():
            if pairs.setdefault(category, label) != label:
                raise BadArgumentError(f"--pair gives {describe_value(name_of(category))} two classes.")
    return pairs


def pair_classes(spec: Spec, dataset: Dataset, stated: StatedPairs) -> Classes:
    """Pair what the user stated, and then equal names. Order counts only where one side has no names.

    A stated pair whose label this spec lacks is passed over, since it may be the baseline's.
    """
    class_ids = [class_id for class_id in range(spec.num_classes) if class_id != spec.head_layout.background]
    own_labels = {class_id: spec.labels[class_id] for class_id in class_ids} if spec.labels else {}
    found: dict[Category, tuple[int, Rule]] = {}
    for category, class_id in _find_stated(stated, own_labels, class_ids):
        found[category] = (class_id, "stated")
    for fold in (str, fold_name):
        for category, class_id in _match_names(dataset.categories, own_labels, fold):
            found.setdefault(category, (class_id, "name"))

    used = dataset.used
    unpaired = [one for one in dataset.categories if one not in found and one.id in used]
    if unpaired or not (found or used):
        paired = {category: class_id for category, (class_id, _) in found.items()}
        rest, rule = _pair_the_rest(dataset, class_ids, paired, has_labels=bool(own_labels))
        if unpaired and not rest:
            free = [class_id for class_id in class_ids if class_id not in paired.values()]
            raise _refuse(unpaired, [own_labels.get(class_id, str(class_id)) for class_id in free])
        found |= {category: (class_id, rule) for category, class_id in rest.items()}

    pairs = [Pair(one.id, one.name, class_id, own_labels.get(class_id), by) for one, (class_id, by) in found.items()]
    labels = list(spec.labels or map(str, range(spec.num_classes)))
    for pair in pairs:
        labels[pair.class_id] = pair.category or labels[pair.class_id]
    return Classes(pairs, labels, spec.labels or ())


def _find_stated(
    stated: StatedPairs, labels: Mapping[int, str], class_ids: Sequence[int]
) -> Iterator[tuple[Category, int]]:
    """What is one class's label and another's number is read as the label."""
    for category, label in stated.items():
        named = [class_id for class_id in labels if labels[class_id] == label]
        if len(named) > 1:
            raise BadArgumentError(f"--pair has {describe_value(label)}, which several classes have. Give a number.")
        for class_id in named or [class_id for class_id in class_ids if str(class_id) == label]:
            yield category, class_id


def _match_names(
    categories: Sequence[Category], labels: Mapping[int, str], fold: Callable[[str], str]
) -> Iterator[tuple[Category, int]]:
    by_name = defaultdict(list)
    for class_id, label in labels.items():
        by_name[fold(label)].append(class_id)
    for category in categories:
        class_ids = by_name[fold(category.name)] if category.name else []
        if len(class_ids) == 1:
            yield category, class_ids[0]


def list_classlike(dataset: Dataset) -> list[Category]:
    """Return the categories without the empty parent that Roboflow adds, for which no detector has a class."""
    used = dataset.used
    parents = {one.parent for one in dataset.categories if one.parent != one.name}
    return [one for one in dataset.categories if one.id in used or one.name not in parents]


def _pair_the_rest(
    dataset: Dataset, class_ids: list[int], paired: dict[Category, int], *, has_labels: bool
) -> tuple[dict[Category, int], Rule]:
    """Return a class for every category that is left, or for none if that would be a guess."""
    has_numbers = all(is_number(one.id) for one in dataset.categories)
    is_nameless = dataset.format == "yolo" or not has_labels  # VOC's names may be the numbers of unnamed classes
    if has_numbers and is_nameless and not dataset.lists_all and not paired:
        return _pair_by_id(dataset.categories, class_ids), "id"

    choices = (dataset.categories, list_classlike(dataset))
    categories = next((some for some in choices if len(some) == len(class_ids)), ())
    rest = [one for one in categories if one not in paired]
    free = sorted(set(class_ids) - set(paired.values()))
    if has_numbers and dataset.lists_all and not has_labels and not paired:
        return dict(zip(rest, free, strict=False)), "order"
    if len(rest) == len(free) == 1:
        return {rest[0]: free[0]}, "elimination"
    return {}, "elimination"


def _pair_by_id(categories: Sequence[Category], class_ids: list[int]) -> dict[Category, int]:
    highest = max((int(one.id) for one in categories), default=-1)
    if highest >= len(class_ids):
        raise BadArgumentError(f"The labels have class {highest}, but the detector has {len(class_ids)} classes.")
    return {one: class_ids[int(one.id)] for one in categories}


def _refuse(unpaired: list[Category], free: list[str]) -> BadArgumentError:
    """The example leaves each label open, since to fill them in by order would be the same guess."""
    names = _list([describe_value(name_of(one)) for one in unpaired])
    spare = f" Its classes without a category are {_list(list(map(describe_value, free)))}." if free else ""
    example = " ".join(f"--pair {shlex.quote(f'{name_of(one)}=LABEL')}" for one in unpaired[:_MAX_SHOWN])
    return BadArgumentError(
        f"The spec has no label {names}.{spare} Give each pair, with the detector's label or class number: {example}. "
        "Or give the spec labels with the annotations' names."
    )


def _list(items: list[str]) -> str:
    more = f" and {len(items) - _MAX_SHOWN:,} more" if items[_MAX_SHOWN:] else ""
    return ", ".join(items[:_MAX_SHOWN]) + more
