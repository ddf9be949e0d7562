"""The fields that every family's spec has."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, NoReturn, TypeVar

from boxwright.core.cache import LruCache
from boxwright.core.errors import BadArgumentError
from boxwright.core.images import Resize, Size
from boxwright.core.tensors import Quantization
from boxwright.core.validation import Count, Index, ParseWith, parser_for
from boxwright.specs.layout import MAX_HEADS, ChannelOrder, Layout
from boxwright.specs.options import DEFAULT_OPTIONS, MAX_CACHED_OPTIONS, GivenOptions
from boxwright.specs.preprocessing import OF_MODEL, USUAL, Preprocessing

Family = TypeVar("Family", bound="Spec")

_read_names, _read_names_by_id = parser_for(tuple[str, ...]), parser_for(dict[Index, str])


def _read_labels(value: object, field: str) -> Any:
    """Read a list of names, or a mapping from class ids to names, as Ultralytics keeps them."""
    if not isinstance(value, Mapping):
        return _read_names(value, field)
    names = _read_names_by_id(value, field)
    if missing := [class_id for class_id in range(len(value)) if class_id not in names]:
        raise BadArgumentError(f"{field} has {len(value)} names, but none for class {missing[0]}.", field)
    return tuple(names[class_id] for class_id in range(len(value)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec(ABC):
    """What a user says about a detector. A family adds its own fields, and turns them all into layouts."""

    family: str
    input_size: Size
    """The size of the network's input."""
    num_classes: Count = field(default_factory=int)
    """With any background. By default, as many as there are labels."""
    labels: Annotated[tuple[str, ...], ParseWith(_read_labels, shown_as=tuple[str, ...] | dict[str, str])] | None = None
    """A name for each class: a list, or an object keyed by class id."""
    resize: Resize = "stretch"
    """How an image was fitted into the input."""
    layout: ChannelOrder = "auto"
    """Where the heads' channels are; `auto` tells from their shapes."""
    quantization: tuple[Quantization, ...] | None = None
    """For integer heads that carry no scale: one for each, by level, and then in the family's order."""
    options: GivenOptions | None = None
    """This detector's defaults. A call's own options override them one by one."""
    preprocessing: Preprocessing | None = None
    """What pixels the network takes, where that is not as the preset or the family has it."""
    preset: str | None = None
    """The preset that this started from."""
    assumed: tuple[str, ...] | None = None
    """The fields whose values came from a preset, a default or a model's file, and were not stated by the user.

    A call is refused if its heads prove one of these wrong. Any field that is left out counts as assumed.
    """

    decoded_family: ClassVar["type[Spec] | None"] = None
    """The family of the same model's export that decodes its own boxes, if there is one."""

    family_preprocessing: ClassVar[Mapping[str, Any]] = {}

    def default_preprocessing(self) -> dict[str, Any]:
        name = self.preset or self.family
        return USUAL | (OF_MODEL.get(name) or OF_MODEL.get(name.partition("-")[0], {}))

    def __post_init__(self) -> None:
        if not self.num_classes:
            if not self.labels:
                raise BadArgumentError("num_classes is required, unless there are labels.", "num_classes")
            object.__setattr__(self, "num_classes", len(self.labels))
        if self.labels is not None and len(self.labels) != self.num_classes:
            raise BadArgumentError(
                f"labels has {len(self.labels)} names, but num_classes is {self.num_classes}.", "labels"
            )
        DEFAULT_OPTIONS.resolve(self.options, self.labels, self.num_classes)
        counts = {len(layout.heads) for layout in self.layouts}
        if self.quantization is not None and len(self.quantization) not in counts:
            self.reject_quantization(self.head_layout)

    @abstractmethod
    def lay_out(self) -> Iterator[Layout]:
        """Describe each export that these fields allow, or refuse fields that disagree.

        The usual one comes first. Where tensors fit several, the earliest is taken.
        """

    @cached_property
    def layouts(self) -> list[Layout]:
        return [
            replace(layout, channel_order=self.layout) if self.layout != "auto" else layout
            for layout in self.lay_out()
            if len(layout.read_heads) <= MAX_HEADS
        ]

    @property
    def head_layout(self) -> Layout:
        """The usual export's layout."""
        return self.layouts[0]

    @cached_property
    def plans(self) -> LruCache[Hashable, Any]:
        """The cache that `postprocess.plan` fills. It lies here so that plans live exactly as long as their spec."""
        return LruCache(MAX_CACHED_OPTIONS)

    def is_stated(self, name: str) -> bool:
        """Return whether the user gave this field, which is then obeyed even where the heads contradict it."""
        return getattr(self, name, None) is not None and name not in (self.assumed or ())

    def as_family(self, family: type[Family]) -> Family:
        """Return the spec of another export of this model, with the fields that the two families share."""
        shared = {own.name for own in fields(family)} & {own.name for own in fields(self)}
        return family(**{name: getattr(self, name) for name in shared - {"family", "quantization", "options"}})

    def reject_quantization(self, layout: Layout) -> NoReturn:
        names, given = " and ".join(head.name for head in layout.heads), len(self.quantization or ())
        message = f"quantization must be a list of {len(layout.heads)} ({names}), not of {given}."
        raise BadArgumentError(message, "quantization")

    @property
    def kept_nulls(self) -> tuple[str, ...]:
        """The fields that a message must hold even if they are null. Left out, `labels` would be the preset's."""
        return () if self.preset is None else ("labels",)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the caches out of a pickle or a copy. A plan holds addresses, which mean nothing elsewhere."""
        return {own.name: getattr(self, own.name) for own in fields(self)}
