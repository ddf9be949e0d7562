"""Open a model file and resolve its spec, in the one way that `Model`, the commands and spec files share."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from boxwright.core.validation import parse_mapping
from boxwright.models.quantization import add_quantization, check_input_range
from boxwright.models.specs import make_trial_heads, read_model_spec
from boxwright.runtimes.formats import open_model
from boxwright.runtimes.model import ModelFile
from boxwright.specs.spec import Spec


def load_model(path: str | PathLike[str], overrides: Mapping[str, Any]) -> tuple[ModelFile, Spec]:
    """Return an opened model and its spec, in which each of `overrides` replaces what the file says."""
    model = open_model(path)
    return model, resolve_model_spec(model, overrides)


def resolve_model_spec(model: ModelFile, overrides: Mapping[str, Any]) -> Spec:
    """Return what `read_model_spec` does, with the scales of a quantized file's outputs.

    A quantized file's own scales always hold, since any others are another file's.
    """
    spec = read_model_spec(model, overrides)
    if "std" not in parse_mapping(overrides.get("preprocessing"), "preprocessing"):
        check_input_range(model, spec)
    if any(model.output_quantization):
        spec = add_quantization(model, spec, make_trial_heads(model, vars(spec.input_size)))
    return spec
