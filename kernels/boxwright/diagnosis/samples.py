"""Try a spec's fields on tensors whose spec is not known."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from boxwright.base.arrays import Array
from boxwright.base.quantized import Quantized, stored_values
from boxwright.diagnosis.evidence import HeadSample, Tensors
from boxwright.errors import InputError
from boxwright.specs.layout import Layout
from boxwright.specs.matching import find_match
from boxwright.specs.reading import read_spec

ANY_SIZE = {"height": 64, "width": 64}
"""An `input_size` for a spec whose own is not known yet."""


def match_samples(fields: Mapping[str, Any], tensors: Tensors) -> tuple[Layout, list[HeadSample]] | None:
    """Return the layout that the tensors fit, if they do, and a sample of each of its heads."""
    try:
        match = find_match(read_spec(fields).layouts, [stored_values(tensor).shape for tensor in tensors])
    except InputError:
        return None
    if not match:
        return None
    layout, fits = match
    samples = [HeadSample(reshape(tensors[fit.position], fit.shape), fit.channels_last) for fit in fits]
    return (layout, samples) if all(sample.is_usable for sample in samples) else None


def reshape(tensor: Array | Quantized, shape: tuple[int, ...]) -> Array | Quantized:
    return (
        replace(tensor, array=tensor.array.reshape(shape)) if isinstance(tensor, Quantized) else tensor.reshape(shape)
    )
