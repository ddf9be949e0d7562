"""The options of `detect` and `nms`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np

from boxwright.base.arrays import Array
from boxwright.base.cache import cache_by_value
from boxwright.base.fields import Count, Fraction, Index, ReadWith, as_mapping, read
from boxwright.errors import BadArgumentError


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    """Which boxes to keep."""

    score_threshold: Fraction = 0.25
    """A candidate needs a score at or above this."""
    class_thresholds: dict[Index, Fraction] = field(default_factory=dict)
    """Thresholds by class id, which override `score_threshold`."""
    classes: tuple[Index, ...] | None = None
    """The class ids to keep; all of them by default."""
    multi_label: bool = False
    """Make a candidate of every class of a box, not only of its best."""
    class_agnostic: bool = False
    """Let a box suppress boxes of other classes."""
    nms: Literal["greedy", "matrix", "none"] = "greedy"
    """`matrix` lowers the scores of boxes that overlap better ones, and has no use for `iou_threshold`."""
    iou_threshold: Fraction = 0.45
    """A candidate is dropped if its IoU with a better one that is kept is above this."""
    max_detections: Count = 300
    """The most detections for one image; `truncated` says whether there were more."""
    clip: bool = True
    """Limit boxes to the image, and drop those left with no area. `nms` never clips."""
    return_class_scores: bool = False
    """Also return every class's score for each kept box."""

    def check_classes(self, num_classes: int) -> None:
        for name, class_ids in (("classes", self.classes), ("class_thresholds", self.class_thresholds)):
            if class_ids and max(class_ids) >= num_classes:
                raise BadArgumentError(
                    f"options.{name} has class {max(class_ids)}, but the class ids are 0 to {num_classes - 1}.",
                    f"options.{name}",
                )

    @cached_property
    def changes(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        usual = as_mapping(DEFAULT_OPTIONS)
        return {name: value for name, value in as_mapping(self).items() if value != usual.get(name)}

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


@cache_by_value
def read_options(value: object, field: str) -> Options:
    """Check a mapping of options. Equal ones usually give the same object, by which a plan is then found."""
    return read(Options, value, field)


GivenOptions = Annotated[Options, ReadWith(read_options)]


def merge_options(options: Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> Any:
    """Python callers may give options as one mapping, as keywords, or both; keywords win."""
    if options is None:
        return keywords
    return {**options, **keywords} if isinstance(options, Mapping) else options  # which `read` refuses
