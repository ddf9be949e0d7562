"""What the commands that run a detector share: finding its spec, and hearing its warnings."""

import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from boxwright import PRESETS, BadArgumentError, BoxwrightWarning
from boxwright.backends import BackendName
from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import MissingFieldError, describe_value, naming_source
from boxwright.core.images import Resize
from boxwright.core.validation import as_mapping
from boxwright.models.spec_files import SUFFIXES, find_detector, load_detectors, load_fields, load_spec
from boxwright.models.specs import read_model_spec
from boxwright.protocol.json_text import dump_json
from boxwright.runtimes.onnx import OnnxFile
from boxwright.specs.parsing import preset
from boxwright.specs.spec import Spec
from boxwright_client import Client

DetectorName = Annotated[str, Option(help="A .json, .toml or .onnx file, a preset or a name.", metavar="NAME_OR_FILE")]
DetectorsFile = Annotated[Path | None, Option(envvar="BOXWRIGHT_DETECTORS", help="Where names are found.")]
ServerUrl = Annotated[str | None, Option(help="Ask this server, and do not decode in process.")]
ApiKey = Annotated[str | None, Option(envvar="BOXWRIGHT_API_KEY", help="That server's key, if it has one.")]
LocalBackend = Annotated[BackendName | None, Option(help="The back end, when in process.", show_default="native")]
ResizeChoice = Annotated[Resize | None, Option(help="How a photo was fitted, if not as the spec says.")]
InputSize = Annotated[str | None, Option(help="The network's input, if it is not known.", metavar="WIDTHxHEIGHT")]

_FLAG_OF_FIELD = {"preset": "--detector", "input_size": "--input-size"}


def read_size(text: str) -> dict[str, int]:
    if not (sides := re.fullmatch(r"(\d{1,9})(?:[xX](\d{1,9}))?", text)):
        raise BadArgumentError(
            f"--input-size must be like 640 or 640x384, with the width first, not {describe_value(text)}."
        )
    return {"height": int(sides[2] or sides[1]), "width": int(sides[1])}


def connect(url: str | None, api_key: str | None) -> AbstractContextManager[Client | None]:
    return Client(url, api_key=api_key) if url else nullcontext()


def find_spec(detector: str, detectors: Path | None, client: Client | None, resize: Resize | None) -> dict[str, Any]:
    if detector.lower().endswith(SUFFIXES):
        spec = as_mapping(load_spec(detector))
    elif client:
        spec = client.detector(detector)
    else:
        spec = as_mapping(find_detector(load_detectors(detectors) if detectors else {}, detector))
    return spec | {"resize": resize} if resize else spec


def open_model(
    path: Path,
    detector: str | None,
    detectors: Path | None,
    client: Client | None,
    *,
    input_size: str | None,
    resize: Resize | None,
) -> tuple[OnnxFile, Spec]:
    """Return a model and its spec. A preset, or a spec file that is not whole, leaves the rest to the model's file."""
    if detector is None:
        overrides = {}
    elif detector.lower().endswith((".json", ".toml")):
        with naming_source(detector):
            overrides = {name: value for name, value in load_fields(Path(detector)).items() if name != "model"}
    else:
        overrides = find_spec(detector, detectors, client, None)
        if detector in PRESETS and dump_json(overrides) == dump_json(preset(detector)):  # no named detector hides it
            overrides = {"preset": detector}
    overrides |= ({"input_size": read_size(input_size)} if input_size else {}) | ({"resize": resize} if resize else {})
    try:
        with naming_source(str(path)):
            return (model := OnnxFile(path)), read_model_spec(model, overrides)
    except MissingFieldError as error:
        flag = _FLAG_OF_FIELD.get(error.field or "", "a spec file and --detector")
        raise MissingFieldError(f"{str(error).removesuffix('.')}, with {flag}.", error.field) from None


@contextmanager
def collecting_warnings() -> Iterator[list[CallWarning]]:
    """Give a list to which the block's `BoxwrightWarning`s are added when it ends."""
    notices: list[CallWarning] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", BoxwrightWarning)
        yield notices
    messages = (one.message for one in caught)
    notices += [CallWarning(one.code, str(one)) for one in messages if isinstance(one, BoxwrightWarning)]
