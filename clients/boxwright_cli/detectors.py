"""What the commands that run a detector share: finding its spec, and hearing its warnings."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from boxwright import BoxwrightWarning
from boxwright.backends.startup import BackendName
from boxwright.base.fields import as_mapping
from boxwright.diagnosis.notices import Notice
from boxwright.results.images import Resize
from boxwright.specs.files import find_detector, load_detectors, load_spec
from boxwright_client import Client

DetectorName = Annotated[str, Option(help="A .json or .toml spec, a preset or a name.", metavar="NAME_OR_FILE")]
DetectorsFile = Annotated[Path | None, Option(envvar="BOXWRIGHT_DETECTORS", help="Where names are found.")]
ServerUrl = Annotated[str | None, Option(help="Ask this server, and do not decode in process.")]
ApiKey = Annotated[str | None, Option(envvar="BOXWRIGHT_API_KEY", help="That server's key, if it has one.")]
LocalBackend = Annotated[BackendName | None, Option(help="The back end, when in process.", show_default="native")]
ResizeChoice = Annotated[Resize | None, Option(help="How a photo was fitted, if not as the spec says.")]


def connect(url: str | None, api_key: str | None) -> AbstractContextManager[Client | None]:
    return Client(url, api_key=api_key) if url else nullcontext()


def find_spec(detector: str, detectors: Path | None, client: Client | None, resize: Resize | None) -> dict[str, Any]:
    if detector.lower().endswith((".json", ".toml")):
        spec = as_mapping(load_spec(detector))
    elif client:
        spec = client.detector(detector)
    else:
        spec = as_mapping(find_detector(load_detectors(detectors) if detectors else {}, detector))
    return spec | {"resize": resize} if resize else spec


@contextmanager
def collecting_notices() -> Iterator[list[Notice]]:
    """Give a list to which the block's `BoxwrightWarning`s are added when it ends."""
    notices: list[Notice] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", BoxwrightWarning)
        yield notices
    messages = (one.message for one in caught)
    notices += [Notice(one.code, str(one)) for one in messages if isinstance(one, BoxwrightWarning)]
