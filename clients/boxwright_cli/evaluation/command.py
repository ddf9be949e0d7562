"""The command's arguments, and its steps."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from boxwright import BadArgumentError, Detector
from boxwright.base.fields import as_mapping
from boxwright.diagnosis.notices import Notice
from boxwright.errors import naming_source
from boxwright.evaluation.coco import import_library
from boxwright.specs.reading import read_spec
from boxwright_cli.detectors import (
    ApiKey,
    DetectorsFile,
    InputSize,
    LocalBackend,
    ResizeChoice,
    ServerUrl,
    connect,
    find_spec,
    open_model,
    read_size,
)
from boxwright_cli.evaluation.annotations import load_annotations
from boxwright_cli.evaluation.annotations.dataset import Wanted
from boxwright_cli.evaluation.comparison import compare_outcomes
from boxwright_cli.evaluation.printing import as_json, print_outcome, write_options
from boxwright_cli.evaluation.report import report as html_report
from boxwright_cli.evaluation.results_file import ResultsFile
from boxwright_cli.evaluation.run import run
from boxwright_cli.evaluation.sources import HeadsFolder, Model, Settings, Source
from boxwright_cli.terminal import print_json, print_notices

_SOURCE = "An ONNX model, a COCO results file, or a folder with a .npz of heads for each image."
_LABELS = "COCO's JSON, YOLO's data.yaml or labels folder, or a folder of VOC XML."
_SPEC = "A spec file, a preset or a name. Heads need one."


def evaluate(
    source: Annotated[Path, Argument(help=_SOURCE, metavar="SOURCE")],
    annotations: Annotated[Path, Option(help=_LABELS)],
    detector: Annotated[str | None, Option(help=_SPEC, metavar="NAME_OR_FILE")] = None,
    images: Annotated[Path | None, Option(help="The photos' folder, if it is not beside the labels.")] = None,
    split: Annotated[str, Option(help="Which photos of a data.yaml.")] = "val",
    baseline: Annotated[Path | None, Option(help="Another source, to compare with.", metavar="SOURCE")] = None,
    baseline_detector: Annotated[
        str | None, Option(help="Its spec, if not --detector.", metavar="NAME_OR_FILE")
    ] = None,
    min_precision: Annotated[float | None, Option(min=0, max=1, help="Choose thresholds by this, and not F1.")] = None,
    json: Annotated[bool, Option("--json", help="Print the figures as JSON, not as tables.")] = False,
    report: Annotated[Path | None, Option(help="Also write an HTML page here.")] = None,
    worst: Annotated[int, Option(min=0, help="How many of the worst images to show.")] = 12,
    skip_absent: Annotated[bool, Option("--skip-absent", help="Leave out images that a results file lacks.")] = False,
    url: ServerUrl = None,
    api_key: ApiKey = None,
    detectors: DetectorsFile = None,
    input_size: InputSize = None,
    resize: ResizeChoice = None,
    score_threshold: Annotated[float, Option(help="The lowest score to keep.")] = 0.001,
    iou_threshold: Annotated[float, Option(help="For AP, the most that rivals may overlap.")] = 0.6,
    max_detections: Annotated[int, Option(min=1, help="For AP, the most boxes for an image.")] = 100,
    multi_label: Annotated[bool, Option(help="For AP, let a box have several classes.")] = True,
    match_iou: Annotated[float, Option(min=0, max=1, help="The least IoU of a match, for F1 and the counts.")] = 0.5,
    loss: Annotated[bool, Option(help="Compute each image's loss, if the family has one.")] = True,
    backend: LocalBackend = None,
) -> None:
    """Score a detector against labels: AP, the thresholds to deploy, and the worst images."""
    import_library()
    for folder in filter(None, (images, report and report.parent)):  # before the work, and not after
        if not folder.is_dir():
            raise BadArgumentError(f"{folder}: it is not a folder.")
    settings = Settings(score_threshold, iou_threshold, max_detections, multi_label, match_iou)
    with connect(url, api_key) as client:

        def open_source(path: Path, name: str | None) -> Source:
            if path.is_file() and path.suffix.lower() != ".json":
                network, spec = open_model(path, name, detectors, client, input_size=input_size, resize=resize)
                kind: Callable[..., Source] = partial(Model, network)
            else:
                size = {"input_size": read_size(input_size)} if input_size else {}
                given = read_spec(find_spec(name, detectors, client, resize) | size) if name else None
                if not path.is_dir():
                    return ResultsFile(path, given, settings, skip_absent)
                if not given:
                    raise BadArgumentError(f"{path}: heads need --detector, to say what they mean.")
                spec, kind = given, partial(HeadsFolder)
            own = Detector(**as_mapping(spec))  # a spec, and not a name, keeps this run out of that detector's metrics
            ask = partial(client.evaluate, own) if client else partial(own.evaluate, backend=backend)
            return kind(path, own.spec, ask, settings, loss)

        sources = [
            open_source(source, detector),
            *([open_source(baseline, baseline_detector or detector)] if baseline else []),
        ]
        layouts = [one.spec.head_layout for one in sources if one.spec]
        has_shapes = any(isinstance(one, ResultsFile) for one in sources) or any(
            one.heads_with_extras for one in layouts
        )
        points = layouts[0].keypoint_shape if layouts else None
        dataset = load_annotations(annotations, Wanted(images, split, has_shapes, points))
        for one in sources:
            one.attach(dataset)
        if not (shared := [image for image in sources[0].places if image in sources[-1].places]):
            raise BadArgumentError(f"{source}: it has no annotated image{' that the baseline has' * bool(baseline)}.")
        outcome, *others = (run(one, dataset, shared, settings, worst, min_precision) for one in sources)

    comparison = compare_outcomes(outcome, others[0], worst) if others else None
    options = write_options(outcome.advice.options, as_toml=(detector or "").lower().endswith(".toml"))
    if json:
        print_json(as_json(outcome, comparison))
    else:
        print_outcome(outcome, comparison, options)
    its_own = (one for other in others for one in other.notices if one not in outcome.notices)
    print_notices([*outcome.notices, *(Notice(one.code, f"In the baseline: {one.message}") for one in its_own)])
    if report:
        paths = {"source": source, "baseline": baseline, "detector": detector, "annotations": annotations}
        names = {key: Path(path).name for key, path in paths.items() if path}
        has_photos = bool(images) or any(image.photo and image.photo.is_file() for image in shared[:10])
        page = html_report(outcome, comparison, options, names | vars(settings), has_photos=has_photos)
        with naming_source(str(report)):
            report.write_text(page, "utf-8", "backslashreplace")
