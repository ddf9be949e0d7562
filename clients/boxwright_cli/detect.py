"""`boxwright detect`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from boxwright import BadArgumentError, BoxwrightWarning, Detector
from boxwright.calls.selecting import DetectionsResponse
from boxwright.families.notices import Notice
from boxwright.fields import as_mapping
from boxwright.files import load_detectors, load_heads, load_spec, named
from boxwright.images import Resize
from boxwright.options import Options
from boxwright.startup import BackendName
from boxwright_cli.pictures import open_photo, save_drawing
from boxwright_cli.terminal import print_json, print_results, printable
from boxwright_client import Client


def detect(
    heads: Annotated[Path, Argument(help="The network's outputs, as saved by numpy.savez.", metavar="HEADS.npz")],
    detector: Annotated[str, Option(help="A .json or .toml spec, a preset or a name.", metavar="NAME_OR_FILE")],
    image: Annotated[Path | None, Option(help="The photo; boxes are then in its pixels.")] = None,
    draw: Annotated[Path | None, Option(help="Save the photo here with the boxes drawn on it.")] = None,
    font: Annotated[Path | None, Option(help="A font file to draw with, for labels outside ASCII.")] = None,
    url: Annotated[str | None, Option(help="Ask this server, and do not decode in process.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print what /v1/detect answers, not a table.")] = False,
    detectors: Annotated[Path | None, Option(envvar="BOXWRIGHT_DETECTORS", help="Where names are found.")] = None,
    resize: Annotated[Resize | None, Option(help="How the photo was fitted, if not as the spec says.")] = None,
    score_threshold: Annotated[float, Option(help="The lowest score to keep.")] = Options.score_threshold,
    iou_threshold: Annotated[float, Option(help="The most that rivals may overlap.")] = Options.iou_threshold,
    max_detections: Annotated[int, Option(help="The most boxes for an image.")] = Options.max_detections,
    multi_label: Annotated[bool, Option("--multi-label", help="Let a box have several classes.")] = False,
    class_agnostic: Annotated[bool, Option("--class-agnostic", help="Let all classes be rivals.")] = False,
    backend: Annotated[BackendName, Option(help="The back end, when in process.")] = "numpy",
) -> None:
    """Decode saved heads, and print the boxes or draw them."""
    if draw and not image:
        raise BadArgumentError("--draw needs --image, the photo to draw on.")
    spec = _find_spec(detector, detectors, url) | ({"resize": resize} if resize else {})
    tensors, photo = load_heads(heads), open_photo(image) if image else None
    images = None if photo is None else [{"height": photo.height, "width": photo.width}]
    options = {
        "score_threshold": score_threshold,
        "iou_threshold": iou_threshold,
        "max_detections": max_detections,
        "multi_label": multi_label,
        "class_agnostic": class_agnostic,
    }
    with _collecting_notices() as notices:
        if url:
            with Client(url) as client:
                results = client.detect(spec, tensors, images, options)
        else:
            results = Detector(**spec).detect(tensors, images, options, backend=backend)

    if as_json:
        print_json(DetectionsResponse(tuple(results), tuple(notices)))
    else:
        print_results(results)
    for notice in notices:
        print(f"boxwright: warning: {printable(notice.message)}", file=sys.stderr)
    if photo and draw:
        save_drawing(photo, results[0], draw, font)


@contextmanager
def _collecting_notices() -> Iterator[list[Notice]]:
    """The list is filled when the block ends."""
    notices: list[Notice] = []
    with warnings.catch_warnings(record=True, action="always", category=BoxwrightWarning) as caught:
        yield notices
    messages = (one.message for one in caught)
    notices += [Notice(one.code, str(one)) for one in messages if isinstance(one, BoxwrightWarning)]


def _find_spec(detector: str, detectors: Path | None, url: str | None) -> dict[str, Any]:
    if detector.lower().endswith((".json", ".toml")):
        return as_mapping(load_spec(detector))
    if url:
        with Client(url) as client:
            return client.detector(detector)
    return as_mapping(named(load_detectors(detectors) if detectors else {}, detector))
