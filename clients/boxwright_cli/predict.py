"""`boxwright predict`."""

import os
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

from PIL import Image
from typer import Argument, Exit, Option

from boxwright import Detections, Detector, InputError
from boxwright.core.errors import naming_source
from boxwright.core.image_files import Page, open_pages
from boxwright.core.tensors import Array
from boxwright.core.validation import as_mapping
from boxwright_cli import flags
from boxwright_cli.detectors import (
    ApiKey,
    DetectorsFile,
    InputSize,
    LocalBackend,
    ResizeChoice,
    ServerUrl,
    collecting_warnings,
    connect,
    open_model,
)
from boxwright_cli.drawings import DrawingFolder
from boxwright_cli.inference import detect_in_photos, run_batch
from boxwright_cli.inputs import list_detector_files
from boxwright_cli.pictures import ImagePath, Search, find_images
from boxwright_cli.terminal import (
    escape_controls,
    print_json,
    print_results,
    print_skipped,
    print_warnings,
    showing_progress,
)


def predict(
    model: Annotated[Path, Argument(help="The detector, as ONNX.", metavar="MODEL.onnx")],
    photos: Annotated[list[Path], Argument(help="Photos, or folders of them.", metavar="PHOTO_OR_FOLDER...")],
    detector: Annotated[
        str | None, Option(help="A spec, a preset or a name, if the model needs one.", metavar="NAME_OR_FILE")
    ] = None,
    draw: Annotated[Path | None, Option(help="Save each photo here with its boxes drawn.", metavar="DIR")] = None,
    font: flags.Font = None,
    tile: Annotated[int | None, Option(min=16, help="Cut photos into tiles of this side.", metavar="PIXELS")] = None,
    tile_overlap: Annotated[float, Option(min=0, max=0.9, help="The least that neighbouring tiles share.")] = 0.2,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each photo.")] = False,
    url: ServerUrl = None,
    api_key: ApiKey = None,
    detectors: DetectorsFile = None,
    input_size: InputSize = None,
    resize: ResizeChoice = None,
    score_threshold: flags.ScoreThreshold = None,
    iou_threshold: flags.IouThreshold = None,
    nms: flags.NmsChoice = None,
    overlap: flags.OverlapChoice = None,
    max_detections: flags.MaxDetections = None,
    multi_label: flags.MultiLabel = None,
    class_agnostic: flags.ClassAgnostic = None,
    classes: flags.Classes = None,
    merge_threshold: Annotated[float | None, Option(help="How far two tiles' boxes must agree to be one.")] = None,
    backend: LocalBackend = None,
) -> None:
    """Run an ONNX model on photos, and print the boxes or draw them."""
    options = flags.pick_options(locals())
    drawings = DrawingFolder(draw, photos) if draw else None
    search = find_images(photos, drawings.holds_drawing) if drawings else find_images(photos)
    if drawings:
        drawings.plan(search.photos, filter(None, [model, font, *list_detector_files(detector, detectors)]))
    broken: list[Path] = []
    heard: set[str] = set()
    with connect(url, api_key) as client:
        network, spec = open_model(model, detector, detectors, client, input_size=input_size, resize=resize)
        own = Detector(**as_mapping(spec))
        decode = partial(client.detect, own) if client else partial(own.detect, backend=backend)

        def run(pictures: list[Array]) -> list[Detections]:
            with collecting_warnings() as notices, naming_source(str(model)):
                results = decode(*run_batch(network, spec, pictures), options)
            print_warnings(notice for notice in notices if notice.code not in heard)
            heard.update(notice.code for notice in notices)
            return results

        _print_left_out(search)
        tiling = (tile, tile_overlap) if tile else None
        with showing_progress(search.photos, "Detecting") as tracked:
            pages = _open_all(tracked, broken)
            for (path, page), found in detect_in_photos(run, network.batch, spec, pages, options, tiling):
                _print_result(path, page.number, found, as_json)
                if drawings:
                    drawings.save(path, page.number, page.image, found, font)
    if broken:
        print(f"boxwright: {len(broken)} of {len(search.photos)} photos could not be read.", file=sys.stderr)
    if broken or search.failures:
        raise Exit(1)


def _print_left_out(search: Search) -> None:
    for failure in search.failures:
        print_skipped(failure)
    if search.other_files:
        example = escape_controls(str(search.other_files[0]))
        total = len(search.other_files)
        print(f"boxwright: files without an image's suffix were left out: {total}, such as {example}", file=sys.stderr)


def _open_all(files: Iterable[ImagePath], broken: list[Path]) -> Iterator[tuple[tuple[Path, Page], Image.Image]]:
    """Yield each page of each file. A file that cannot be read is named, and added to `broken`."""
    for path, _ in files:
        try:
            for page in open_pages(path):
                yield (path, page), page.image
        except InputError as error:
            print_skipped(str(error))
            broken.append(path)


def _print_result(path: Path, page: int | None, found: Detections, as_json: bool) -> None:
    name = os.fsencode(path).decode(errors="backslashreplace")  # a file's name need not be text
    if as_json:
        place = {"file": name} if page is None else {"file": name, "page": page}
        print_json(place | as_mapping(found))
    else:
        print(escape_controls(name if page is None else f"{name}, page {page}"), flush=True)
        print_results([found])
