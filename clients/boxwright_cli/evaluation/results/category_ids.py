"""Work out which category each `category_id` of a results file stands for.

Tools number classes in four ways, and a file does not say which it used. Its ids often rule out all but one. Where they
do not, the classes of the true boxes that its results land on must bear the reading out, or the file is refused.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from boxwright import BadArgumentError
from boxwright.core.errors import describe_value
from boxwright.specs.presets import COCO, COCO_CATEGORY_IDS
from boxwright.specs.spec import Spec
from boxwright_cli.evaluation.annotations.coco import is_number
from boxwright_cli.evaluation.annotations.dataset import Dataset, Id
from boxwright_cli.evaluation.confusion import find_swap
from boxwright_cli.evaluation.pairing import (
    Classes,
    Pair,
    StatedPairs,
    fold_name,
    list_classlike,
    name_of,
    pair_classes,
)
from boxwright_cli.evaluation.results.placement import Hits, Placement

CategoryIds = Literal["annotations", "class", "class+1", "coco"]

MEANINGS: dict[CategoryIds, str] = {
    "annotations": "the annotations' own ids",
    "class": "classes from 0",
    "class+1": "classes from 1",
    "coco": "COCO's 91 ids",
}
_COCO_CLASS_OF_ID = {category_id: class_id for class_id, category_id in enumerate(COCO_CATEGORY_IDS)}
_COCO_NAMES = list(map(fold_name, COCO))
_MAX_SHORTFALL_OF_COCO_IDS = 4
"""A COCO file's own ids are the standard, so a few results of the wrong class do not put them in doubt."""


class Reading(NamedTuple):
    """One way to read a file's category ids."""

    name: CategoryIds
    classes: Classes
    class_of: Mapping[Id, int | None]
    """The class of each `category_id`, or None if it stands for a class that the annotations do not have."""

    def find_agreeing(self, hits: Hits) -> Hits:
        """Return the hits whose result has its true box's class."""
        of_category = self.classes.of_category
        return Hits({pair: count for pair, count in hits.items() if of_category[pair[0]] == self.class_of[pair[1]]})

    def list_categories(self) -> list[set[Id]]:
        """Return what each `category_id` means, in terms that two readings share."""
        categories = defaultdict(set)
        for pair in self.classes.pairs:
            categories[pair.class_id].add(pair.category_id)
        return [set() if class_id is None else categories[class_id] for class_id in self.class_of.values()]


def read_category_ids(
    placement: Placement, dataset: Dataset, spec: Spec | None, pairs: StatedPairs, stated: CategoryIds | None
) -> Reading:
    """Return the reading that `--pair` or `--category-ids` states, or else the only one that the file bears out."""
    keys = placement.table.category_keys
    are_pairs_of_keys = not set(pairs.values()).isdisjoint(map(str, keys))
    if are_pairs_of_keys and stated in (None, "annotations"):
        return _Reader(keys, dataset, None, pairs).read("annotations")
    reader = _Reader(keys, dataset, spec, pairs if spec else {})
    if stated:
        return reader.read(stated)
    if not keys or not all(map(is_number, keys)):
        return reader.read("annotations")

    usual = _list_usual(dataset, spec, placement.table.is_ultralytics)
    readings, refusals = reader.try_all(usual)
    if not readings:
        raise refusals[0]
    contenders = [one for one in readings if one.name in usual] or readings
    hits = placement.count_hits()
    best = max(contenders, key=lambda one: one.find_agreeing(hits).total())
    shortfall = max(one.find_agreeing(hits).total() for one in readings) - best.find_agreeing(hits).total()
    # Ultralytics numbers a model's classes, and only YOLO's labels are sure to have the same order.
    is_standard = usual == [best.name] and (dataset.format == "yolo" or not placement.table.is_ultralytics)
    if is_standard:
        is_settled = shortfall <= (_MAX_SHORTFALL_OF_COCO_IDS if dataset.format == "coco" else 0)
    else:
        is_settled = shortfall == 0 and _is_borne_out(best, contenders, hits)
    if not is_settled:
        raise _refuse_unclear(readings, hits) if best.name in usual else refusals[0]
    return best


def _list_usual(dataset: Dataset, spec: Spec | None, is_ultralytics: bool) -> list[CategoryIds]:
    """Return the readings that the file's form implies."""
    if not is_ultralytics:
        has_ids = dataset.lists_all or all(is_number(one.id) for one in dataset.categories)
        return ["annotations" if has_ids else "class"]
    usual: list[CategoryIds] = ["class+1"]
    names = (spec and spec.labels) or [one.name or "" for one in dataset.categories]
    if list(map(fold_name, names)) == _COCO_NAMES:
        usual.append("coco")
    if dataset.format == "coco":  # Ultralytics' converter takes each category's id, less 1, as its class
        usual.append("annotations")
    return usual


def _is_borne_out(best: Reading, contenders: Sequence[Reading], hits: Hits) -> bool:
    """Most hits must have the right class, and where another reading differs, this one must be right far more often."""
    agreeing = best.find_agreeing(hits)
    for other in contenders:
        others_agreeing = other.find_agreeing(hits)
        wins = (agreeing - others_agreeing).total()
        losses = (others_agreeing - agreeing).total()
        if other is not best and wins <= 3 * losses:
            return False
    is_mostly_right = 2 * agreeing.total() > hits.total() or not hits
    return is_mostly_right and not find_swap(hits - agreeing, hits)


def _refuse_unclear(readings: Sequence[Reading], hits: Hits) -> BadArgumentError:
    ranked = sorted(readings, key=lambda one: -one.find_agreeing(hits).total())
    choices = "; ".join(
        f"{one.find_agreeing(hits).total():,} with --category-ids {one.name} ({MEANINGS[one.name]})" for one in ranked
    )
    return BadArgumentError(
        f"it is unclear what its category_id means. Of the {hits.total():,} true boxes that its results land on, "
        f"this many get their own class: {choices}. Say which is meant, or give each pair as --pair CATEGORY=ID."
    )


class _Reader:
    """Reads a file's category ids in any of the four ways, and refuses a way that does not fit them all."""

    def __init__(self, keys: Sequence[Id], dataset: Dataset, spec: Spec | None, pairs: StatedPairs) -> None:
        self._keys = keys
        self._dataset = dataset
        self._spec = spec
        self._pairs = pairs
        self._own = _number_categories(dataset, {} if spec else pairs)

    def try_all(self, usual: Sequence[CategoryIds]) -> tuple[list[Reading], list[BadArgumentError]]:
        """Return the readings that fit and differ from one another, and why the others do not, the usual ones first."""
        readings: list[Reading] = []
        refusals = []
        for name in dict.fromkeys([*usual, *get_args(CategoryIds)]):
            try:
                reading = self.read(name)
            except BadArgumentError as error:
                refusals.append(error)
                continue
            if all(reading.list_categories() != other.list_categories() for other in readings):
                readings.append(reading)
        return readings, refusals

    def read(self, name: CategoryIds) -> Reading:
        if name == "annotations":
            return Reading(name, self._own, self._read_own_ids())
        if name == "coco":
            return Reading(name, self._own, self._read_coco_ids())
        first = 1 if name == "class+1" else 0
        if self._spec:
            classes = pair_classes(self._spec, self._dataset, self._pairs)
            class_of: dict[Id, int | None] = {first + at: at for at in range(self._spec.num_classes)}
            return Reading(name, classes, self._look_up(class_of, "which is no class of --detector"))
        return Reading(name, self._own, self._read_positions(first))

    def _read_own_ids(self) -> dict[Id, int | None]:
        """A key in text may be a category's name. Once `--pair` gives one number, no other is the annotations' own."""
        stated = {} if self._spec else self._pairs
        of_category = self._own.of_category
        rest = [one for one in self._dataset.categories if one not in stated]
        has_own_numbers = not any(key.isdecimal() for key in stated.values())
        by_pair = {key: of_category[one.id] for one, key in stated.items()}
        by_id = {str(one.id): of_category[one.id] for one in rest if has_own_numbers}
        by_name = {name_of(one): of_category[one.id] for one in rest}
        by_folded_name = {fold_name(name): class_id for name, class_id in by_name.items()}

        is_all_paired = self._dataset.used.isdisjoint(one.id for one in rest)
        may_be_unknown = (bool(stated) and is_all_paired) or (has_own_numbers and not self._dataset.lists_all)
        class_of: dict[Id, int | None] = {}
        for key in self._keys:
            named = by_name.get(key, by_folded_name.get(fold_name(key))) if isinstance(key, str) else None
            class_id = by_pair.get(str(key), by_id.get(str(key), named))
            if class_id is not None or may_be_unknown:
                class_of[key] = class_id
        has_only_names = self._dataset.format == "voc" or not any(map(is_number, self._keys))
        if has_only_names and set(class_of.values()) == {None}:
            raise self._refuse_without_ids()
        return self._look_up(class_of, "but the annotations have not" if has_own_numbers else "which has no --pair")

    def _read_positions(self, first: int) -> dict[Id, int | None]:
        """Without a spec, YOLO's classes are its categories' ids, and COCO's are its categories in order of id."""
        of_category = self._own.of_category
        if self._dataset.format == "voc":
            raise self._refuse_without_ids()
        class_of: dict[Id, int | None] = {}
        if not self._dataset.lists_all:
            class_of = {key: None for key in self._keys if isinstance(key, int) and key >= first}
        for position, category in enumerate(list_classlike(self._dataset)):
            class_id = int(category.id) if self._dataset.format == "yolo" else position
            class_of[first + class_id] = of_category[category.id]
        return self._look_up(class_of, f"which is none of the annotations' classes, counted from {first}")

    def _read_coco_ids(self) -> dict[Id, int | None]:
        """A category is one of COCO's by its name, or if it has none, by its number among COCO's 80 classes."""
        of_category = self._own.of_category
        used = self._dataset.used
        by_coco_class = {}
        for category in self._dataset.categories:
            name = fold_name(category.name or "")
            coco_class = _COCO_NAMES.index(name) if name in _COCO_NAMES else category.name or category.id
            if category.id in used and coco_class not in range(len(COCO)):
                raise BadArgumentError(f"COCO's ids have none for {describe_value(name_of(category))}.")
            by_coco_class[coco_class] = of_category[category.id]
        class_of: dict[Id, int | None] = {key: by_coco_class.get(at) for key, at in _COCO_CLASS_OF_ID.items()}
        return self._look_up(class_of, "which is not one of COCO's")

    def _look_up(self, class_of: Mapping[Id, int | None], why_not: str) -> dict[Id, int | None]:
        for key in self._keys:
            if key not in class_of:
                remedy = "Say what the ids mean with --category-ids, or give each pair as --pair CATEGORY=ID"
                raise BadArgumentError(f"it has category_id {describe_value(key)}, {why_not}. {remedy}.")
        return {key: class_of[key] for key in self._keys}

    def _refuse_without_ids(self) -> BadArgumentError:
        rule = "VOC has no ids. Each must be a category's name, or a class of --detector"
        cause = rule if self._dataset.format == "voc" else "the labels have no names"
        key = describe_value(self._keys[0] if self._keys else None)
        return BadArgumentError(f"it has category_id {key}, but {cause}. Or give each pair as --pair CATEGORY=ID.")


def _number_categories(dataset: Dataset, stated: StatedPairs) -> Classes:
    """Give each category a class of its own, but for those that `--pair` gives the same `category_id`."""
    is_nameless = dataset.format == "yolo" and not dataset.lists_all
    if is_nameless:
        labels = list(map(str, range(1 + max((int(one.id) for one in dataset.categories), default=-1))))
    else:
        labels = list(map(name_of, dataset.categories))
    pairs = []
    class_of_key: dict[str, int] = {}
    for position, category in enumerate(dataset.categories):
        class_id = int(category.id) if is_nameless else position
        if category in stated:
            class_id = class_of_key.setdefault(stated[category], class_id)
        pairs.append(Pair(category.id, category.name, class_id, None, "stated" if category in stated else "id"))
    return Classes(pairs, labels, () if is_nameless else labels)
