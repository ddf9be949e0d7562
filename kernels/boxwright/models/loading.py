"""Open a model file and resolve its spec, in the one way that `Model`, the commands and spec files share."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from boxwright.core.errors import MissingFieldError
from boxwright.core.validation import parse_mapping
from boxwright.models.guesses import ask_for
from boxwright.models.preprocess import resolve_preprocessing
from boxwright.models.quantization import add_quantization, check_input_range
from boxwright.models.specs import make_trial_heads, read_model_spec
from boxwright.runtimes.formats import open_model
from boxwright.runtimes.model import ModelFile
from boxwright.specs.spec import PIXELS_FIELD, Spec

CHECKABLE_FIELDS = (PIXELS_FIELD, "preset", "spec")
"""The values of a `MissingFieldError`'s `field` for which there are choices that `check` can try."""


def load_model(path: str | PathLike[str], overrides: Mapping[str, Any]) -> tuple[ModelFile, Spec]:
    """Return an opened model and its spec, in which each of `overrides` replaces what the file says."""
    model = open_model(path)
    return model, resolve_model_spec(model, overrides)


def load_runnable_model(path: str | PathLike[str], overrides: Mapping[str, Any]) -> tuple[ModelFile, Spec]:
    """Return what `load_model` does, for a model that is to be run on images, whose pixels must therefore be known.

    Raises:
        MissingFieldError: If nothing settles some field. Where images could, it names `boxwright check`.
    """
    try:
        model, spec = load_model(path, overrides)
        resolve_preprocessing(spec)
        if spec.has_unconfirmed_pixels:
            ask_for([PIXELS_FIELD], "models with these outputs differ in the pixels that they take")
    except MissingFieldError as error:
        if error.field not in CHECKABLE_FIELDS:
            raise
        hint = "`boxwright check` tries the choices on a few images, and saves the one that they prove."
        raise MissingFieldError(f"{error} {hint}", error.field) from None
    return model, spec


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
