"""What the commands that run a detector share: finding its spec, and hearing its warnings."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from boxwright import BoxwrightWarning
from boxwright.families.notices import Notice
from boxwright.fields import as_mapping
from boxwright.files import load_detectors, load_spec, named
from boxwright.images import Resize
from boxwright_client import Client

DetectorName = Annotated[str, Option(help="A .json or .toml spec, a preset or a name.", metavar="NAME_OR_FILE")]
DetectorsFile = Annotated[Path | None, Option(envvar="BOXWRIGHT_DETECTORS", help="Where names are found.")]
ServerUrl = Annotated[str | None, Option(help="Ask this server, and do not decode in process.")]
ApiKey = Annotated[str | None, Option(envvar="BOXWRIGHT_API_KEY", help="That server's key, if it has one.")]
ResizeChoice = Annotated[Resize | None, Option(help="How a photo was fitted, if not as the spec says.")]


def connected(url: str | None, api_key: str | None) -> AbstractContextManager[Client | None]:
    return Client(url, api_key=api_key) if url else nullcontext()


def find_spec(detector: str, detectors: Path | None, client: Client | None, resize: Resize | None) -> dict[str, Any]:
    if detector.lower().endswith((".json", ".toml")):
        spec = as_mapping(load_spec(detector))
    elif client:
        spec = client.detector(detector)
    else:
        spec = as_mapping(named(load_detectors(detectors) if detectors else {}, detector))
    return spec | {"resize": resize} if resize else spec


@contextmanager
def collecting_notices() -> Iterator[list[Notice]]:
    """The warnings are added to the list when the block ends."""
    notices: list[Notice] = []
    with warnings.catch_warnings(record=True, action="always", category=BoxwrightWarning) as caught:
        yield notices
    messages = (one.message for one in caught)
    notices += [Notice(one.code, str(one)) for one in messages if isinstance(one, BoxwrightWarning)]
