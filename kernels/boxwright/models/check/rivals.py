"""The plausible rivals of a spec, and the shortest way to write the one that wins.

A rival differs from a spec in its *geometry*, which is how its heads are decoded, or in its *pixels*, which are the
`color_order`, `mean` and `std` of its input.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from boxwright.core.errors import InputError
from boxwright.core.validation import as_mapping
from boxwright.models.preprocess import resolve_preprocessing
from boxwright.specs import preprocessing
from boxwright.specs.families.grid import GridFamily
from boxwright.specs.families.yolo import Anchored
from boxwright.specs.parsing import parse_spec
from boxwright.specs.preprocessing import Color, Pixels, Preprocessing
from boxwright.specs.spec import Spec

_VALUES_OF_FIELD: Mapping[str, tuple[Any, ...]] = {
    "cell_offset": (0.0, 0.5),
    "row_order": ("by_cell", "by_anchor"),
    "box_order": ("xywh", "yxhw"),
    "prior_format": ("cxcywh", "cycxhw", "xyxy"),
    "box_format": ("xyxy", "yxyx", "cxcywh", "xywh"),
    "scale_x_y": (1.0, 2.0),
}
"""For each field that no tensor shows, the values that published models have. None stands for the first."""
_USUAL_VARIANCES = ((0.1, 0.1, 0.2, 0.2), (0.1, 0.1, 0.1, 0.1), (1.0, 1.0, 1.0, 1.0))
_MAX_SAME_INPUT_GAP = 0.02
"""Two conventions count as one if their inputs differ by at most this share of their range."""
_ALWAYS_WRITTEN = ("input_size", "resize", "preprocessing")
_LEADING_FIELDS = ("preset", "family")
_OTHER_ORDER: Mapping[str, Literal["rgb", "bgr"]] = {"rgb": "bgr", "bgr": "rgb"}


class Convention(NamedTuple):
    """The pixels that a model takes: an input value is `(pixel - mean) / std`."""

    color_order: Literal["rgb", "bgr", "grey"]
    mean: Color
    std: Color

    @classmethod
    def of(cls, pixels: Pixels) -> "Convention":
        """Take the convention from the fields of a `Preprocessing`."""
        return cls(pixels["color_order"], pixels.get("mean", 0), pixels["std"])

    def swap_colors(self) -> "Convention":
        """Return the convention with red and blue swapped, in which each keeps its own mean and std."""
        mean = self.mean[::-1] if isinstance(self.mean, tuple) else self.mean
        std = self.std[::-1] if isinstance(self.std, tuple) else self.std
        return Convention(_OTHER_ORDER.get(self.color_order, "grey"), mean, std)

    def is_like(self, other: "Convention") -> bool:
        """Return whether the two give a model nearly the same input."""
        black_and_white = np.array([[0], [255]])
        ours = (black_and_white - np.array(self.mean)) / self.std
        theirs = (black_and_white - np.array(other.mean)) / other.std
        is_near = np.abs(ours - theirs).max() <= _MAX_SAME_INPUT_GAP * np.ptp(ours)
        return self.color_order == other.color_order and bool(is_near)


LIKELY_CONVENTIONS = tuple(
    map(Convention.of, [preprocessing.YOLO_PIXELS, preprocessing.IMAGENET_PIXELS, preprocessing.YOLOX_PIXELS])
)
"""What the models take whose outputs leave a choice of pixels: RT-DETR's relatives, and YOLOX's."""
_CONVENTIONS = (*LIKELY_CONVENTIONS, *map(Convention.of, [preprocessing.MOBILENET_PIXELS, preprocessing.CAFFE_PIXELS]))


def find_convention(spec: Spec) -> Convention | None:
    """Return the pixels that a spec states or implies, or None if it leaves them open."""
    try:
        return Convention.of(resolve_preprocessing(spec))
    except InputError:
        return None


def find_published_convention(spec: Spec) -> Convention | None:
    """Return the pixels of a spec's preset or family, whatever the spec itself states, or None if it has none."""
    pixels = spec.default_preprocessing()
    return adapt_convention(Convention.of(pixels), spec) if "std" in pixels else None


def list_conventions(spec: Spec) -> list[Convention]:
    """Return the common conventions, as far as the model's input can take them."""
    return [adapt_convention(convention, spec) for convention in _CONVENTIONS]


def adapt_convention(convention: Convention, spec: Spec) -> Convention:
    """Return the nearest convention for a spec's input, which may have one channel, or take uint8 as it is."""
    stated = spec.preprocessing or Preprocessing()
    if stated.color_order == "grey":
        convention = Convention("grey", float(np.mean(convention.mean)), float(np.mean(convention.std)))
    if stated.dtype == "uint8":
        convention = convention._replace(mean=0, std=1)
    return convention


def with_convention(spec: Spec, convention: Convention) -> Spec:
    """Return the spec with those pixels."""
    stated = replace(spec.preprocessing or Preprocessing(), **convention._asdict())
    return replace(spec, preprocessing=stated)


def list_geometry_rivals(spec: Spec) -> Iterator[Spec]:
    """Yield each valid spec that has other values in the fields that no tensor shows, the fewest changes first."""
    choices = {name: [getattr(spec, name), *values] for name, values in _list_other_values(spec).items()}
    changes = [
        {name: value for name, value in zip(choices, values, strict=True) if value != getattr(spec, name)}
        for values in product(*choices.values())
    ]
    for change in sorted(filter(None, changes), key=len):
        with suppress(InputError):  # Priors that are centers may not be valid as corners.
            yield replace(spec, **change)


def has_free_anchors(spec: Spec) -> bool:
    """Return whether the spec's anchors set only the boxes' sizes, so that no view shows a scale common to them all."""
    if isinstance(spec, GridFamily):
        return spec.anchors is not None and spec.box_unit != "anchor"
    return isinstance(spec, Anchored)


def list_differences(spec: Spec, other: Spec) -> dict[str, Any]:
    """Return the fields of `spec` that differ in `other`, but for its pixels."""
    theirs = as_mapping(other)
    return {
        name: value
        for name, value in as_mapping(spec).items()
        if name not in ("assumed", "preprocessing") and not _are_equal(value, theirs.get(name))
    }


def shorten(spec: Spec, kept: Collection[str] = ()) -> dict[str, Any]:
    """Return the fewest fields that make this spec whole, as JSON's values, with its pixels and the `kept` ones."""
    mapping = as_mapping(spec)
    fields = {name: mapping[name] for name in _LEADING_FIELDS if name in mapping} | mapping
    fields.pop("assumed", None)
    for name in reversed(list(fields)):
        if name in _ALWAYS_WRITTEN or name in kept or name == "preset":
            continue
        shorter = {key: value for key, value in fields.items() if key != name}
        with suppress(InputError):  # The field is required.
            parsed = parse_spec(shorter)
            if not list_differences(spec, parsed) and not list_differences(parsed, spec):
                fields = shorter
    plain: dict[str, Any] = json.loads(json.dumps(fields, default=_to_json_value))
    return plain


def _list_other_values(spec: Spec) -> dict[str, list[Any]]:
    """Return the rival values of each field that this spec has, and that changes its boxes."""
    choices = {name: list(values) for name, values in _VALUES_OF_FIELD.items() if hasattr(spec, name)}
    variances = getattr(spec, "variances", None)
    if variances:
        choices["variances"] = [variances[2:] + variances[:2], *_USUAL_VARIANCES]
    anchors = getattr(spec, "anchors", None)
    if anchors:
        choices["anchors"] = [anchors[::-1]]
    if isinstance(spec, GridFamily):
        if spec.anchors is None and spec.rows_per_cell == 1:
            del choices["row_order"]
        if spec.box_unit != "anchor" and variances == _USUAL_VARIANCES[-1]:
            del choices["variances"]  # Only codes that measure in anchors are published with variances.
    others = {}
    for name, values in choices.items():
        current = getattr(spec, name)
        others[name] = list(dict.fromkeys(values))
        with suppress(ValueError):
            others[name].remove(values[0] if current is None else current)
    return others


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    return bool(first == second)


def _to_json_value(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else as_mapping(value)
