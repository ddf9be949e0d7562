"""The options of `detect` and `nms`, which say which boxes to keep, and the facts about each NMS method."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

import numpy as np

from boxwright.core.cache import cache_parser
from boxwright.core.errors import BadArgumentError, describe_value, suggest_name
from boxwright.core.geometry import Overlap
from boxwright.core.tensors import Array
from boxwright.core.validation import (
    Count,
    Fraction,
    Index,
    ParseWith,
    Positive,
    parse,
    parse_key,
    parse_mapping,
    parser_for,
)

MAX_CACHED_OPTIONS = 256
_MAX_SUGGESTED_LABELS = 2000  # Searching more for a likely spelling would be slow.

MAX_MATRIX_CANDIDATES = 4096
"""The most in one class. Matrix NMS cannot stop early, and may have to compare every pair."""

NmsKind = Literal["greedy", "fast", "matrix", "soft", "none"]
"""The NMS methods, in the order of `enum class Nms` in `csrc/common/nms.h`.

Every `match` on it returns from each case and has no default, so that mypy reports a method that one lacks.
"""


_parse_id = parser_for(Index)
_parse_label = parser_for(str)
_parse_fraction = parser_for(Fraction)


class NmsMethod(NamedTuple):
    """What launching an NMS method, and estimating its cost, need to know about it."""

    compares_with: Literal["nothing", "kept", "better"]
    """Which boxes of its class a candidate may be compared with."""
    decays_scores: bool = False
    """Whether it lowers scores, and so has to read every candidate before any is known to be the next best."""
    max_class_size: int = sys.maxsize
    """A class with more candidates than this is rejected."""

    def count_compared(self, candidates: int, max_detections: int, classes: int = 1) -> int:
        """Return the most boxes that candidates of so many classes are compared with, in an image of `candidates`."""
        match self.compares_with:
            case "nothing":
                return 0
            case "kept":
                return min(candidates, max_detections)
            case "better":
                return min(candidates, self.max_class_size * classes)


def _parse_class(value: object, field: str) -> Any:
    return _parse_label(value, field) if isinstance(value, str) else _parse_id(value, field)


def _parse_thresholds(value: object, field: str) -> dict[Any, float]:
    """Keys that are text stay so, since only the labels show whether digits are a label or an id."""
    return {
        _parse_class(key, field): _parse_fraction(threshold, f"{field}[{describe_value(parse_key(key))}]")
        for key, threshold in parse_mapping(value, field).items()
    }


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    """Which boxes to keep."""

    score_threshold: Fraction = 0.25
    """A candidate needs a score at or above this."""
    class_thresholds: Annotated[dict[Any, Fraction], ParseWith(_parse_thresholds)] = field(default_factory=dict)
    """Thresholds by class id or label, which override `score_threshold`. Write `id:7` or `label:7` if 7 is both."""
    classes: tuple[Annotated[int, ParseWith(_parse_class, shown_as=Index | str)], ...] | None = None
    """The class ids or labels to keep; all of them by default."""
    multi_label: bool = False
    """Make a candidate of every class of a box, not only of its best."""
    class_agnostic: bool = False
    """Let a box suppress boxes of other classes."""
    nms: NmsKind = "greedy"
    """With `fast`, a box that was itself dropped still drops others. `matrix` and `soft` lower scores instead."""
    iou_threshold: Fraction = 0.45
    """A candidate is dropped if its overlap with a better one that is kept is above this."""
    soft_sigma: Positive = 0.5
    """With `soft`, each kept box multiplies the scores that remain by `exp(-overlap² / soft_sigma)`."""
    overlap: Overlap = "iou"
    """`ios` is the intersection over the smaller box, and `probiou` takes boxes for Gaussians."""
    max_detections: Count = 300
    """The most detections for one image; `truncated` says whether there were more."""
    clip: bool = True
    """Limit boxes to the image, and drop those left with no area. `nms` never clips."""
    merge_threshold: Fraction = 0.5
    """Detections from two tiles of a frame are one if, where both tiles see, their IoU is above this."""
    return_class_scores: bool = False
    """Also return every class's score for each kept box."""
    return_indices: bool = False
    """Also return each detection's row, counted through all the levels. `nms` always does."""

    @cached_property
    def given(self) -> dict[str, Any]:
        """The options that override a spec's. `parse_options` puts here all that the caller named."""
        defaults = vars(Options())
        return {name: getattr(self, name) for name, default in defaults.items() if getattr(self, name) != default}

    def resolve(self, defaults: "Options | None", labels: Sequence[str] | None, num_classes: int) -> "Options":
        """Return the options in force: these, over a spec's `defaults`, with every class as a checked id."""
        options = replace(defaults, **self.given) if defaults else self
        if not options.by_class:
            return options
        finder = _ClassFinder(labels, num_classes)
        thresholds: dict[int, float] = {}
        for key, threshold in options.class_thresholds.items():
            thresholds |= dict.fromkeys(finder.find_key(key, "options.class_thresholds"), threshold)
        classes = None
        if options.classes is not None:
            matches = [finder.find(key, "options.classes") for key in dict.fromkeys(options.classes)]
            classes = tuple(chain.from_iterable(matches))
        return replace(options, classes=classes, class_thresholds=thresholds)

    def states_nms(self, defaults: "Options | None") -> bool:
        """Return whether these options, or a spec's `defaults`, name an NMS method and do not leave it to the model."""
        return "nms" in self.given or (defaults is not None and "nms" in defaults.given)

    @property
    def nms_method(self) -> NmsMethod:
        """The facts about the method that `nms` names."""
        match self.nms:
            case "greedy":
                return NmsMethod("kept")
            case "fast":
                return NmsMethod("better")
            case "matrix":
                return NmsMethod("better", decays_scores=True, max_class_size=MAX_MATRIX_CANDIDATES)
            case "soft":
                return NmsMethod("kept", decays_scores=True)
            case "none":
                return NmsMethod("nothing")

    @cached_property
    def by_class(self) -> bool:
        """Whether `score_threshold` is not the whole rule."""
        return bool(self.class_thresholds) or self.classes is not None

    def thresholds(self, num_classes: int) -> Array:
        """Return `[C]`: each class's threshold, or infinity if it is not wanted."""
        thresholds = np.full(num_classes, self.score_threshold)
        thresholds[list(self.class_thresholds)] = list(self.class_thresholds.values())
        if self.classes is not None:
            unwanted = np.ones(num_classes, bool)
            unwanted[list(self.classes)] = False
            thresholds[unwanted] = np.inf
        return thresholds

    def lowest_threshold(self, num_classes: int) -> float:
        """Return the lowest threshold in force. A row whose scores are all under it holds no candidate."""
        if not self.class_thresholds:
            return self.score_threshold
        class_ids = range(num_classes) if self.classes is None else set(self.classes)
        thresholds = [value for class_id, value in self.class_thresholds.items() if class_id in class_ids]
        if len(thresholds) < len(class_ids):
            thresholds.append(self.score_threshold)
        return min(thresholds, default=1.0)


DEFAULT_OPTIONS = Options()


class OptionKeywords(TypedDict, total=False):
    """The options as keywords of a function. `Options` says what each means."""

    score_threshold: float
    class_thresholds: Mapping[Any, float]
    classes: Sequence[int | str] | None
    multi_label: bool
    class_agnostic: bool
    nms: NmsKind
    iou_threshold: float
    soft_sigma: float
    overlap: Overlap
    max_detections: int
    clip: bool
    merge_threshold: float
    return_class_scores: bool
    return_indices: bool


class _ClassFinder:
    """Turns a class id or a label into ids. Several classes may have one label."""

    def __init__(self, labels: Sequence[str] | None, num_classes: int) -> None:
        self._ids: dict[str, list[int]] = {}
        self._num_classes = num_classes
        for class_id, label in enumerate(labels or ()):
            self._ids.setdefault(label, []).append(class_id)

    def find_key(self, key: int | str, field: str) -> list[int]:
        """Find the classes for a mapping's key. JSON and TOML write every key as text, even one that is an id.

        Digits that are one class's label and another's id are rejected. `label:7` and `id:7` say which is meant.
        """
        if not isinstance(key, str):
            return self.find(key, field)
        if key not in self._ids:
            kind, _, rest = key.partition(":")
            if kind == "label" and rest in self._ids:
                return self._ids[rest]
            return self.find(parse_key(rest) if kind == "id" and rest.isdecimal() else key, field)
        class_id = parse_key(key)
        if isinstance(class_id, int) and class_id < self._num_classes and self._ids[key] != [class_id]:
            raise BadArgumentError(
                f"{field} has {key!r}, which is the label of class {self._ids[key][0]} and also the id of class "
                f"{class_id}. Write 'label:{key}' or 'id:{class_id}'.",
                field,
            )
        return self._ids[key]

    def find(self, key: int | str, field: str) -> list[int]:
        """Find the classes that have a label, or else the one that has an id."""
        if isinstance(key, str) and key in self._ids:
            return self._ids[key]
        class_id = parse_key(key)
        if isinstance(class_id, str):
            reason = "but there are no labels."
            if self._ids:
                reason = f"which is not a label.{suggest_name(class_id, islice(self._ids, _MAX_SUGGESTED_LABELS))}"
            raise BadArgumentError(f"{field} has {describe_value(key)}, {reason}", field)
        if class_id >= self._num_classes:
            message = f"{field} has class {class_id}, but the class ids are 0 to {self._num_classes - 1}."
            raise BadArgumentError(message, field)
        return [class_id]


def _parse_options(value: Any, field: str) -> Options:
    options = parse(Options, value, field)
    vars(options)["given"] = {name: getattr(options, name) for name in getattr(value, "given", value)}
    return options


parse_options = cache_parser(_parse_options, capacity=MAX_CACHED_OPTIONS)
"""Parses a mapping of options. Equal ones usually give the same object, by which a plan is then found."""

GivenOptions = Annotated[Options, ParseWith(parse_options)]


def merge_options(options: Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> Any:
    """Return the options that a Python caller gave as one mapping, as keywords, or as both. Keywords win."""
    if options is None:
        return keywords
    return {**options, **keywords} if isinstance(options, Mapping) else options  # The parser rejects it.
