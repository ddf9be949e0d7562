"""`boxwright predict`."""

import os
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import Image
from typer import Argument, Exit, Option

from boxwright import Detections, Detector, InputError
from boxwright.base.arrays import Array
from boxwright.base.fields import as_mapping
from boxwright.errors import naming_source
from boxwright.results.photos import open_photo
from boxwright_cli import flags
from boxwright_cli.detectors import (
    ApiKey,
    DetectorsFile,
    InputSize,
    LocalBackend,
    ResizeChoice,
    ServerUrl,
    collecting_notices,
    connect,
    open_model,
)
from boxwright_cli.inference import detect_in_photos, run_batch
from boxwright_cli.pictures import PhotoFile, find_photos, name_drawings, save_drawing
from boxwright_cli.terminal import escape_controls, print_json, print_notices, print_results, showing_progress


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
    options, files, broken, heard = flags.pick_options(locals()), find_photos(photos, draw), list[Path](), set[str]()
    drawings = name_drawings(files, draw) if draw else {}
    with connect(url, api_key) as client:
        network, spec = open_model(model, detector, detectors, client, input_size=input_size, resize=resize)
        own = Detector(**as_mapping(spec))
        decode = partial(client.detect, own) if client else partial(own.detect, backend=backend)

        def run(pictures: list[Array]) -> list[Detections]:
            with collecting_notices() as notices, naming_source(str(model)):
                results = decode(*run_batch(network, spec, pictures), options)
            print_notices(notice for notice in notices if notice.code not in heard)
            heard.update(notice.code for notice in notices)
            return results

        with showing_progress(files, "Detecting") as tracked:
            opened, tiling = _open_all(tracked, broken), (tile, tile_overlap) if tile else None
            for (path, photo), found in detect_in_photos(run, network.batch, spec, opened, options, tiling):
                _print_result(path, found, as_json)
                if draw:
                    with naming_source(str(draw)):
                        drawings[path].parent.mkdir(parents=True, exist_ok=True)
                    save_drawing(photo, found, drawings[path], font)
    if broken:
        print(f"boxwright: {len(broken)} of {len(files)} photos could not be read.", file=sys.stderr)
        raise Exit(1)


def _open_all(files: Iterable[PhotoFile], broken: list[Path]) -> Iterator[tuple[tuple[Path, Image.Image], Array]]:
    for path, _ in files:
        try:
            photo = open_photo(path)
        except InputError as error:
            print(f"boxwright: skipped {escape_controls(str(error))}", file=sys.stderr)
            broken.append(path)
        else:
            yield (path, photo), np.asarray(photo)


def _print_result(path: Path, found: Detections, as_json: bool) -> None:
    name = os.fsencode(path).decode(errors="backslashreplace")  # a file's name need not be text
    if as_json:
        print_json({"file": name, **as_mapping(found)})
    else:
        print(escape_controls(name), flush=True)
        print_results([found])
