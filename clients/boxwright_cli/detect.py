"""`boxwright detect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from boxwright import BadArgumentError, Detector
from boxwright.core.image_files import open_image
from boxwright.datasets.files import load_heads
from boxwright.postprocess.calls import DetectionsResponse
from boxwright_cli import flags
from boxwright_cli.detectors import (
    ApiKey,
    DetectorName,
    DetectorsFile,
    LocalBackend,
    ResizeChoice,
    ServerUrl,
    collecting_warnings,
    connect,
    find_spec,
)
from boxwright_cli.drawings import check_drawing_path, save_drawing
from boxwright_cli.inputs import list_detector_files
from boxwright_cli.terminal import print_json, print_results, print_warnings


def detect(
    heads: Annotated[Path, Argument(help="The network's outputs, as saved by numpy.savez.", metavar="HEADS.npz")],
    detector: DetectorName,
    image: Annotated[Path | None, Option(help="The photo; boxes are then in its pixels.")] = None,
    draw: Annotated[Path | None, Option(help="Save the photo here with the boxes drawn on it.")] = None,
    font: flags.Font = None,
    url: ServerUrl = None,
    api_key: ApiKey = None,
    as_json: Annotated[bool, Option("--json", help="Print what /v1/detect answers, not a table.")] = False,
    detectors: DetectorsFile = None,
    resize: ResizeChoice = None,
    score_threshold: flags.ScoreThreshold = None,
    iou_threshold: flags.IouThreshold = None,
    nms: flags.NmsChoice = None,
    overlap: flags.OverlapChoice = None,
    max_detections: flags.MaxDetections = None,
    multi_label: flags.MultiLabel = None,
    class_agnostic: flags.ClassAgnostic = None,
    classes: flags.Classes = None,
    backend: LocalBackend = None,
) -> None:
    """Decode saved heads, and print the boxes or draw them."""
    options = flags.pick_options(locals())
    if draw:
        if not image:
            raise BadArgumentError("--draw needs --image, the photo to draw on.")
        check_drawing_path(draw, filter(None, [heads, image, font, *list_detector_files(detector, detectors)]))
    tensors = load_heads(heads)
    with connect(url, api_key) as client, collecting_warnings() as notices:
        photo = open_image(image) if image else None
        spec = find_spec(detector, detectors, client, resize)
        if client:
            results = client.detect(spec, tensors, photo, options)
        else:
            results = Detector(**spec).detect(tensors, photo, options, backend=backend)

    if as_json:
        print_json(DetectionsResponse(tuple(results), tuple(notices)))
    else:
        print_results(results)
    print_warnings(notices)
    if photo and draw:
        save_drawing(photo, results[0], draw, font)
