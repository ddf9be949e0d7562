"""`boxwright detect`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from boxwright import BadArgumentError, Detector
from boxwright.base.overlaps import Overlap
from boxwright.operators.selecting import DetectionsResponse
from boxwright.specs.files import load_heads
from boxwright.specs.options import NmsKind, Options
from boxwright_cli.detectors import (
    ApiKey,
    DetectorName,
    DetectorsFile,
    LocalBackend,
    ResizeChoice,
    ServerUrl,
    collecting_notices,
    connect,
    find_spec,
)
from boxwright_cli.pictures import open_photo, save_drawing
from boxwright_cli.terminal import print_json, print_notices, print_results


def _option(meaning: str, usual: object) -> Any:
    return Option(help=meaning, show_default=f"the spec's, or {usual}")


def detect(
    heads: Annotated[Path, Argument(help="The network's outputs, as saved by numpy.savez.", metavar="HEADS.npz")],
    detector: DetectorName,
    image: Annotated[Path | None, Option(help="The photo; boxes are then in its pixels.")] = None,
    draw: Annotated[Path | None, Option(help="Save the photo here with the boxes drawn on it.")] = None,
    font: Annotated[Path | None, Option(help="A font file to draw with, for labels outside ASCII.")] = None,
    url: ServerUrl = None,
    api_key: ApiKey = None,
    as_json: Annotated[bool, Option("--json", help="Print what /v1/detect answers, not a table.")] = False,
    detectors: DetectorsFile = None,
    resize: ResizeChoice = None,
    score_threshold: Annotated[float | None, _option("The lowest score to keep.", Options.score_threshold)] = None,
    iou_threshold: Annotated[float | None, _option("The most that rivals may overlap.", Options.iou_threshold)] = None,
    nms: Annotated[NmsKind | None, _option("How rivals are suppressed.", Options.nms)] = None,
    overlap: Annotated[Overlap | None, _option("How their overlap is measured.", Options.overlap)] = None,
    max_detections: Annotated[int | None, _option("The most boxes for an image.", Options.max_detections)] = None,
    multi_label: Annotated[bool | None, _option("Let a box have several classes.", "no")] = None,
    class_agnostic: Annotated[bool | None, _option("Let all classes be rivals.", "no")] = None,
    classes: Annotated[
        list[str] | None, Option("--class", help="A label or an id to keep. Repeat it for more.")
    ] = None,
    backend: LocalBackend = None,
) -> None:
    """Decode saved heads, and print the boxes or draw them."""
    if draw and not image:
        raise BadArgumentError("--draw needs --image, the photo to draw on.")
    tensors, photo = load_heads(heads), open_photo(image) if image else None
    images = None if photo is None else [{"height": photo.height, "width": photo.width}]
    flags = {
        "score_threshold": score_threshold,
        "iou_threshold": iou_threshold,
        "nms": nms,
        "overlap": overlap,
        "max_detections": max_detections,
        "multi_label": multi_label,
        "class_agnostic": class_agnostic,
        "classes": classes,
    }
    options = {name: value for name, value in flags.items() if value is not None}
    with connect(url, api_key) as client, collecting_notices() as notices:
        spec = find_spec(detector, detectors, client, resize)
        if client:
            results = client.detect(spec, tensors, images, options)
        else:
            results = Detector(**spec).detect(tensors, images, options, backend=backend)

    if as_json:
        print_json(DetectionsResponse(tuple(results), tuple(notices)))
    else:
        print_results(results)
    print_notices(notices)
    if photo and draw:
        save_drawing(photo, results[0], draw, font)
